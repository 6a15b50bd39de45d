"""Brings grey images of more than 8 bits down to 8.

Their type does not say which value is white: cameras put 12 bits into 16, and floats run to 1 or
to 255. So the values of a whole folder decide, and a dark image stays darker than a light one.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, TiffImagePlugin

from patching_jax.files.rows import Levels

_USUAL_BITS = (8, 12, 16)


def is_deep(image: Image.Image) -> bool:
    """Whether `image` has more than 8 bits, which Pillow's `convert` would clip."""
    return image.mode.startswith(("I", "F"))


def levels(image: Image.Image) -> Levels:
    """The narrowest usual range that holds all pixels of `image`, if it is deep."""
    if not is_deep(image):
        return {}
    pixels = _pixels(image)
    finite = pixels[np.isfinite(pixels)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=1))
    bits = math.ceil(math.log2(high)) if pixels.dtype.kind == "f" else int(high).bit_length()
    if pixels.dtype.kind != "f":
        bits = next((usual for usual in _USUAL_BITS if usual >= bits), bits)
    return {pixels.dtype.name: (-(2.0 ** math.ceil(math.log2(-low))) if low else 0.0, 2.0**bits)}


def widest(several: Iterable[Levels]) -> Levels:
    """The range of each type that holds all of its ranges in `several`."""
    found: dict[str, Sequence[float]] = {}
    for kind, own in (pair for one in several for pair in one.items()):
        both = [*own, *found.get(kind, ())]
        found[kind] = min(both), max(both)
    return found


def to_bytes(image: Image.Image, known: Levels) -> Image.Image:
    """`image` with 8 bits. NaN is black, and values beyond the `known` levels are clipped."""
    pixels = _pixels(image)
    black, white = known[pixels.dtype.name]
    scaled = (pixels.astype(np.float64) - black) * (256 / (white - black))
    return Image.fromarray(np.nan_to_num(scaled).clip(0, 255).astype(np.uint8))


def _pixels(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image)
    if image.mode != "I":
        return pixels
    # Pillow holds a 16-bit PGM and an unsigned 32-bit TIFF as signed 32 bits.
    if image.format == "PPM":
        return pixels.astype(np.uint16)
    signed = getattr(image, "tag_v2", {}).get(TiffImagePlugin.SAMPLEFORMAT) == (2,)
    return pixels if signed else pixels.view(np.uint32)
