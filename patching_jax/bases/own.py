"""The bases that `repair` trains for a user who brings none. A state file can hold them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import numpy as np

from patching_jax.bases import flax_taps, outputs, resnet, table_features
from patching_jax.bases.flax_base import FlaxBase
from patching_jax.bases.protocol import Base, Reading
from patching_jax.core import backend
from patching_jax.core.errors import InputError
from patching_jax.core.learner import role_key
from patching_jax.files import one_hot
from patching_jax.files.gaps import Gaps
from patching_jax.networks import architectures, training
from patching_jax.storage import trees

Stored = tuple[dict[str, Any], dict[str, np.ndarray]]

_HIDDEN = 64
_DROPOUT = (0.0, 0.2)
_MINIBATCH = 64
_RECIPE = training.Recipe("adam", 3e-3, _MINIBATCH)
_LEAST_STEPS = 600
_LEAST_EPOCHS = 10


class Scaling(NamedTuple):
    """Puts columns in `order` `[d]`, and measures them from `centre` in units of `scale`."""

    order: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    def apply(self, x: Any) -> Any:
        """NumPy or JAX rows `[n, d]`, scaled."""
        z = (x[:, self.order].astype("float64") - self.centre) / self.scale
        return table_features.tamed(z).astype("float32")


@dataclasses.dataclass
class SmallBase(Base):
    """A perceptron with one hidden layer. Its engagement layer is its scaled input.

    It runs in NumPy: one call costs less than a dispatch, and no batch size compiles anything.
    """

    categories: one_hot.Categories
    scaling: Scaling
    weights: Mapping[str, np.ndarray]
    gaps: Gaps | None = None

    def __post_init__(self) -> None:
        self.fingerprint = trees.digest(self.stored()[1])

    def tabular(self, layer: str) -> bool:
        return True

    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        features, probs = self.forward(_expand(x, self.categories, self.gaps))
        return [features] * len(layers), probs, None

    def forward(self, expanded: Any) -> tuple[Any, Any]:
        """The features and the probabilities for NumPy or JAX rows of numbers and one-hot slots."""
        inputs, w = self.scaling.apply(expanded), self.weights
        hidden = inputs.__array_namespace__().maximum(inputs @ w["fc1/kernel"] + w["fc1/bias"], 0)
        return inputs, outputs.to_probabilities(hidden @ w["kernel"] + w["bias"], "logits")

    def stored(self) -> Stored:
        meta = {"kind": "small", "categories": self.categories, "gaps": self.gaps}
        return meta, {**self.scaling._asdict(), **self.weights}


class BackboneBase(FlaxBase):
    """A linear head on the pretrained ResNet-18. Only the head is stored."""

    input_dtypes = MappingProxyType({"images": np.dtype(np.uint8)})

    def __init__(self, kernel: np.ndarray, bias: np.ndarray, layer: str | None) -> None:
        run = functools.partial(flax_taps.run_linen, resnet.ResNet18(len(bias)), {})
        super().__init__(run, resnet.pretrained((kernel, bias)), layer, "logits")
        self._head, self._weights = {"kernel": kernel, "bias": bias}, self.fingerprint
        self.fingerprint = trees.digest(self._head)

    def stored(self) -> Stored:
        return {"kind": "resnet18", "layer": self.layer, "weights": self._weights}, self._head


def train_small(
    x: np.ndarray,
    categories: one_hot.Categories,
    labels: np.ndarray,
    classes: int,
    seed: int,
    mask: np.ndarray | None = None,
    gaps: Gaps | None = None,
) -> SmallBase:
    """Trains on rows `x` `[n, ...]`, whose columns `categories` describes, and `labels` `[n]`.

    Only the labels under `mask` `[n]` are used; a new mask compiles nothing. Rows may have
    empty cells if `gaps` says what becomes of them.
    """
    x = _expand(x, categories, gaps)
    scaling = _scaling(x, numbers=sum(known is None for known in categories))
    inputs = scaling.apply(x)
    mask = np.ones(len(x), bool) if mask is None else mask
    params = jax.device_get(_training((_HIDDEN,), classes)(seed, inputs, labels, mask))
    # A column that never varied keeps its random weights, which would be noise once it does.
    varied = np.ptp(inputs, axis=0)[:, None] > 0
    hidden = params["fc1_pre"]
    weights = {"fc1/kernel": hidden["kernel"] * varied, "fc1/bias": hidden["bias"]}
    return SmallBase(categories, scaling, weights | params["output"], gaps)


def train_head(
    features: np.ndarray, labels: np.ndarray, classes: int, seed: int, layer: str | None
) -> BackboneBase:
    """Trains on the backbone's pooled `features` `[n, 512]` and `labels` `[n]`."""
    params = _training((), classes)(seed, features, labels, np.ones(len(labels), bool))
    return BackboneBase(**jax.device_get(params["output"]), layer=layer)


def restore(meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Base:
    """The base whose `stored` gave `meta` and `arrays`."""
    if meta["kind"] == "small":
        weights = dict(arrays)
        scaling = Scaling(*map(weights.pop, Scaling._fields))
        gaps = Gaps(*meta["gaps"]) if meta.get("gaps") else None
        return SmallBase(meta["categories"], scaling, weights, gaps)
    base = BackboneBase(arrays["kernel"], arrays["bias"], meta["layer"])
    if base.stored()[0]["weights"] != meta["weights"]:
        raise InputError(f"The state was made with other weights of {resnet.REPOSITORY}.")
    return base


def _expand(x: Any, categories: one_hot.Categories, gaps: Gaps | None) -> np.ndarray:
    return (gaps.expand if gaps else one_hot.expand)(np.asarray(x), categories)


def _scaling(x: np.ndarray, numbers: int) -> Scaling:
    """For rows `[n, d]` whose first `numbers` columns are measurements and the rest one-hot."""
    centre, scale = x.mean(axis=0, dtype=np.float64), x.std(axis=0, dtype=np.float64)
    scale = np.where(np.ptp(x, axis=0) > 0, scale, np.where(centre != 0, np.abs(centre), 1))
    scale[numbers:] = 0.5
    # Sorted by their content, columns give the same base in any order and under any names.
    order = np.lexsort((np.arange(len(x)) @ x.astype(np.float64), scale, centre))
    return Scaling(order.astype(np.int32), centre[order], scale[order])


@functools.cache
def _training(hidden: tuple[int, ...], classes: int) -> Callable[..., Any]:
    network = architectures.perceptron(hidden, classes, _DROPOUT)

    def run(seed: jax.Array, x: jax.Array, labels: jax.Array, mask: jax.Array) -> Any:
        key = role_key(jax.random.key(seed), "base")

        def one_epoch(epoch: jax.Array, state: training.TrainState) -> training.TrainState:
            epoch_key = jax.random.fold_in(key, epoch)
            return training.fit(network, _RECIPE, state, x, labels, mask, epoch_key)[0]

        epochs = max(_LEAST_EPOCHS, _LEAST_STEPS // math.ceil(len(x) / _MINIBATCH))
        start = training.start(_RECIPE, network.init(role_key(key, "weights"), x[:1]))
        return jax.lax.fori_loop(0, epochs, one_epoch, start).variables["params"]

    return backend.jit(run)
