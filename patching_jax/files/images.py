"""Images in a folder or a zip. The folder that holds an image names its class."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from patching_jax.core.errors import InputError
from patching_jax.files import archive, cells, depth, limits
from patching_jax.files.formats import IMAGE_FORMATS, IMAGE_SUFFIXES, is_image
from patching_jax.files.rows import UNLABELLED, Levels, Records

_MAY_BE_DEEP = IMAGE_FORMATS["PNG"] + IMAGE_FORMATS["PPM"] + IMAGE_FORMATS["TIFF"]
_UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")
_CHUNK_ROWS = 32
_BOMB = Image.DecompressionBombWarning

T = TypeVar("T")


def survey(path: Path, known: Levels) -> tuple[dict[str, str], Levels, list[str]]:
    """The label of each image by its sorted relative path, the levels, and notes for the user.

    Levels that are `known` from earlier images hold for these too.
    """
    found = sorted(archive.members(path))
    parts = {name: archive.steps(name) for name in found if is_image(name)}
    if not parts:
        raise InputError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    wrappers = _wrappers(list(parts.values()), zipped=not path.is_dir())
    labels = {name: _label(steps[wrappers:]) for name, steps in parts.items()}
    levels, notes = dict(known), []
    deep = (name for name in labels if name.lower().endswith(_MAY_BE_DEEP))
    for kind, own in depth.widest(_each(path, deep, depth.levels)).items():
        black, white = levels.setdefault(kind, own)
        clipped = " Some pixels lie beyond that." * (own[0] < black or own[1] > white)
        notes.append(f"In images of {kind}, {black:.10g} is black and {white:.10g} white.{clipped}")
    if skipped := [name for name in found if name not in labels]:
        notes.append(
            f"Skipped {len(skipped):,} of the files in {path.name}, which are not images in a "
            f"known format: {cells.listed(skipped)}."
        )
    return labels, levels, notes


def read_images(
    path: Path,
    labelled: Sequence[tuple[str, str]],
    shape: tuple[int, int, int],
    levels: Levels,
) -> Iterator[Records]:
    """The images with these names and labels, as uint8 of `shape` (height, width, 1 or 3)."""

    def decode(image: Image.Image) -> np.ndarray:
        ImageOps.exif_transpose(image, in_place=True)
        if depth.is_deep(image):
            image = depth.to_bytes(image, levels)
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        plain = image.convert("RGB" if shape[2] == 3 else "L")
        return np.asarray(plain.resize(shape[1::-1], Image.Resampling.BILINEAR)).reshape(shape)

    decoded = _each(path, (name for name, _ in labelled), decode)
    for start in range(0, len(labelled), _CHUNK_ROWS):
        names, labels = np.array(labelled[start : start + _CHUNK_ROWS], object).T
        yield Records(np.stack(list(itertools.islice(decoded, len(names)))), labels, names, names)


def _wrappers(paths: Sequence[Sequence[str]], zipped: bool) -> int:
    """How many leading folders all `paths` share, and are there only to hold the others."""
    levels = zip(*(steps[:-1] for steps in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    if any(len(steps) > shared + 1 for steps in paths):
        return shared
    # All images lie in one folder. That is their class, unless it is the folder that was zipped.
    return shared if zipped and shared == 1 else max(shared - 1, 0)


def _label(steps: Sequence[str]) -> str:
    labelled = len(steps) > 1 and steps[0].lower() not in _UNLABELLED_FOLDERS
    return cells.name(steps[0]) if labelled else UNLABELLED


def _each(path: Path, names: Iterable[str], work: Callable[[Image.Image], T]) -> Iterator[T]:
    """The result of `work` on each image, which it gets undecoded. A fault names the image."""
    with contextlib.nullcontext() if path.is_dir() else archive.reading(path) as zipped:
        for name in names:
            with zipped.open(name) if zipped else (path / name).open("rb") as file:
                try:
                    with warnings.catch_warnings(action="ignore", category=_BOMB):
                        image = Image.open(file, formats=tuple(IMAGE_FORMATS))
                    if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                        raise Image.DecompressionBombError
                    yield work(image)
                except Image.DecompressionBombError as error:
                    limit = f"the limit of {limits.MAX_IMAGE_PIXELS:,} pixels"
                    raise InputError(f"{path}, image {name} is past {limit}.") from error
                except (OSError, RuntimeError, SyntaxError, ValueError) as error:
                    raise InputError(f"{path}, image {name} is damaged, or is no image.") from error
