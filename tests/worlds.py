"""A tiny image problem and a tiny base with BatchNorm, for tests that need a whole pipeline."""

import functools

import jax
import numpy as np

from patching_jax.datasets.images import ImageSet
from patching_jax.networks import layers, pretraining
from patching_jax.networks.network import FrozenBase, Layer, Network

CLASSES, SIDE = 4, 6
NETWORK = Network(
    (
        Layer("conv1_raw", layers.Conv, (3, 3, 1, "VALID", False)),
        Layer("conv1_pre", layers.BatchNorm),
        Layer("conv1", layers.Relu),
        Layer("pool1", layers.MaxPool, (2,)),
        Layer("output_dropout", layers.Dropout, (0.1,)),
        Layer("output", layers.Dense, (CLASSES,)),
    )
)


def images(rows, classes=CLASSES, seed=0, side=SIDE, family="mnist"):
    """Noisy copies of one random picture per class."""
    pictures = np.random.default_rng(0).uniform(40, 215, (classes, side, side, 1))
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(rows) % classes).astype(np.int32)
    pixels = pictures[labels] + rng.uniform(-40, 40, (rows, side, side, 1))
    return ImageSet("noisy pictures", pixels.astype(np.uint8), labels, family)


@functools.cache
def base():
    data = images(256)
    variables = pretraining.train(NETWORK, data.images, data.labels, epochs=30, seed=0)
    return FrozenBase(jax.device_get(variables), NETWORK, "pool1", (SIDE, SIDE, 1))
