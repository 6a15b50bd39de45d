"""Brings grey images of more than 8 bits down to 8.

Their type does not say which value is white: cameras put 12 bits into 16, and floats run to 1 or
to 255. So the values of a whole folder decide, and a dark image stays darker than a light one.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from PIL import Image, TiffImagePlugin

# For each type of pixel, such as "uint16", the values that stand for black and for white.
Levels = Mapping[str, Sequence[float]]

_USUAL_BITS = (8, 12, 16)


def is_deep(image: Image.Image) -> bool:
    """Whether `image` has more than 8 bits, which Pillow's `convert` would clip."""
    return image.mode.startswith(("I", "F"))


def levels(images: Iterable[Image.Image]) -> Levels:
    """The narrowest usual range that holds all the pixels of each type among `images`."""
    found: dict[str, tuple[float, float]] = {}
    for pixels in map(_pixels, images):
        black, white = _range(pixels[np.isfinite(pixels)])
        known = found.get(pixels.dtype.name, (black, white))
        found[pixels.dtype.name] = min(black, known[0]), max(white, known[1])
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


def _range(values: np.ndarray) -> tuple[float, float]:
    low, high = float(values.min(initial=0)), float(values.max(initial=1))
    black = -(2.0 ** math.ceil(math.log2(-low))) if low else 0.0
    if values.dtype.kind == "f":
        return black, 2.0 ** math.ceil(math.log2(high))
    needed = int(high).bit_length()
    return black, 2.0 ** next((bits for bits in _USUAL_BITS if bits >= needed), needed)
