"""ResNet-18 (He et al. 2016) with the ImageNet weights of Wightman et al. (2021), as a base."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import linen as nn
from flax import traverse_util
from jax.typing import ArrayLike

from patching_jax.bases.flax_base import FlaxBase, from_flax
from patching_jax.core.errors import InputError

REPOSITORY = "timm/resnet18.a1_in1k"
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_STD = np.array([0.229, 0.224, 0.225], np.float32)
_WIDTHS = (64, 128, 256, 512)

_norm = functools.partial(nn.BatchNorm, use_running_average=True)


def _conv(width: int, size: int, stride: int, name: str) -> nn.Conv:
    # "SAME" pads unevenly at stride 2, which is not what the weights were trained with.
    return nn.Conv(width, (size, size), stride, padding=size // 2, use_bias=False, name=name)


class Block(nn.Module):
    """Two 3 x 3 convolutions around a shortcut."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = nn.relu(_norm(name="bn1")(_conv(self.width, 3, self.stride, "conv1")(x)))
        y = _norm(name="bn2")(_conv(self.width, 3, 1, "conv2")(y))
        if self.stride > 1:
            x = _norm(name="bn3")(_conv(self.width, 1, self.stride, "conv3")(x))
        return nn.relu(x + y)


class Stage(nn.Module):
    """Two blocks of one width."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return Block(self.width, 1, name="1")(Block(self.width, self.stride, name="0")(x))


class GlobalAverage(nn.Module):
    """A module, so that the pooled features have a name."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return x.mean((1, 2))


class ResNet18(nn.Module):
    """RGB images `[n, h, w, 3]`, as integers to 255 or floats to 1, to logits `[n, classes]`."""

    classes: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if x.ndim != 4 or x.shape[-1] not in (1, 3):
            raise ValueError("ResNet-18 takes images of the shape [height, width, 3].")
        x = x / 255 if jnp.issubdtype(x.dtype, jnp.integer) else x
        x = nn.relu(_norm(name="bn1")(_conv(64, 7, 2, "conv1")((x - _MEAN) / _STD)))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for index, width in enumerate(_WIDTHS, start=1):
            x = Stage(width, 1 if index == 1 else 2, name=f"layer{index}")(x)
        return nn.Dense(self.classes, name="fc")(GlobalAverage(name="pool")(x))


def resnet18(
    head: tuple[ArrayLike, ArrayLike] | None = None,
    layer: str | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
) -> FlaxBase:
    """A pretrained ResNet-18 on RGB images `[n, h, w, 3]`: integers to 255, or floats to 1.

    Args:
        head: The kernel `[512, c]` and bias `[c]` of a linear classifier on the layer `"pool"`,
            in place of the one for ImageNet's 1,000 classes.
        layer: `"layer1"` to `"layer4"` or `"pool"`. None leaves the choice to the `Patcher`.
        weights: A safetensors file with timm's names. By default `timm/resnet18.a1_in1k` is
            downloaded from Hugging Face, which needs the extra `hub`.
    """
    variables = pretrained(head, weights)
    module = ResNet18(len(variables["params"]["fc"]["bias"]))
    return from_flax(module, variables, layer, output="logits")


def pretrained(head: Any, weights: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """The network's variables, for the arguments of `resnet18`."""
    path = download() if weights is None else weights
    try:
        variables = _from_timm(safetensors.numpy.load_file(path))
        head = head or (variables["params"]["fc"]["kernel"], variables["params"]["fc"]["bias"])
    except (safetensors.SafetensorError, OSError, KeyError) as error:
        raise InputError(f"{path} does not hold the weights of a ResNet-18 ({error}).") from error
    kernel, bias = (np.asarray(part, np.float32) for part in head)
    if bias.ndim != 1 or kernel.shape != (_WIDTHS[-1], len(bias)):
        raise InputError(
            f"The head must be a kernel [512, c] and a bias [c], "
            f"not {list(kernel.shape)} and {list(bias.shape)}."
        )
    variables["params"]["fc"] = {"kernel": kernel, "bias": bias}
    return variables


def download() -> str:
    """The path of the pretrained weights in Hugging Face's cache."""
    try:
        import huggingface_hub
    except ImportError as error:
        raise InputError("Downloading ResNet-18 needs the extra: pip install '.[hub]'.") from error
    try:
        return huggingface_hub.hf_hub_download(REPOSITORY, "model.safetensors")
    except OSError as error:
        raise InputError(
            f"Could not download {REPOSITORY} ({error}). "
            "Get its model.safetensors another way and pass it as weights=."
        ) from error


def _from_timm(tensors: Mapping[str, np.ndarray]) -> dict[str, Any]:
    flat = {}
    for name, tensor in tensors.items():
        name = name.replace("downsample.0", "conv3").replace("downsample.1", "bn3")
        *path, leaf = name.split(".")
        if leaf in ("running_mean", "running_var"):
            flat["batch_stats", *path, leaf.removeprefix("running_")] = tensor
        elif leaf == "weight" and tensor.ndim > 1:  # [out, in, ...] to [..., in, out].
            flat["params", *path, "kernel"] = tensor.transpose(*range(2, tensor.ndim), 1, 0)
        elif leaf in ("weight", "bias"):
            flat["params", *path, "scale" if leaf == "weight" else leaf] = tensor
    return traverse_util.unflatten_dict(flat)
