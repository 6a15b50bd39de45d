"""Images in a folder or a zip. The folder that holds an image names its class."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from patching_jax.errors import InputError
from patching_jax.files import archive, cells, limits
from patching_jax.files.rows import UNLABELLED, Records

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
# Only these decoders run, whatever a file's first bytes claim.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")
_CHUNK_ROWS = 32


def list_images(path: Path) -> dict[str, str]:
    """The label of each image under `path`, by its relative path, in sorted order."""
    if path.is_dir():
        found = [
            (Path(folder) / name).relative_to(path).as_posix()
            for folder, _, names in os.walk(path, followlinks=True)
            for name in names
        ]
    else:
        with archive.reading(path) as zipped:
            found = zipped.namelist()
    parts = {name: PurePosixPath(name.replace("\\", "/")).parts for name in sorted(found)}
    parts = {name: steps for name, steps in parts.items() if _is_image(steps)}
    if not parts:
        raise InputError(f"{path} holds no images ({', '.join(_SUFFIXES)}).")
    depth = _wrappers(list(parts.values()), zipped=not path.is_dir())
    return {name: _label(steps[depth:]) for name, steps in parts.items()}


def read_images(
    path: Path, labels: dict[str, str], shape: tuple[int, int, int]
) -> Iterator[Records]:
    """The images that `labels` lists, in its order, as uint8 of `shape` (height, width, 1 or 3)."""
    names = list(labels)
    with _opener(path) as open_file:
        for start in range(0, len(names), _CHUNK_ROWS):
            some = names[start : start + _CHUNK_ROWS]
            yield Records(
                np.stack(
                    [_decode(f"{path}, image {name}", open_file(name), shape) for name in some]
                ),
                np.array([labels[name] for name in some], dtype=object),
                np.array(some, dtype=object),
                np.zeros(len(some), int),
            )


def _is_image(steps: Sequence[str]) -> bool:
    hidden = any(step.startswith(".") or step == "__MACOSX" for step in steps)
    return bool(steps) and not hidden and steps[-1].lower().endswith(_SUFFIXES)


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


@contextlib.contextmanager
def _opener(path: Path) -> Iterator[Callable[[str], IO[bytes]]]:
    if path.is_dir():
        yield lambda name: (path / name).open("rb")
        return
    with archive.reading(path) as zipped:
        yield zipped.open


def _decode(where: str, file: IO[bytes], shape: tuple[int, int, int]) -> np.ndarray:
    height, width, channels = shape
    too_large = InputError(f"{where} is past the limit of {limits.MAX_IMAGE_PIXELS:,} pixels.")
    try:
        with file, warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image: Image.Image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            image = _opaque(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{where} is damaged, or is no image.") from error
    image = image.convert("RGB" if channels == 3 else "L")
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)


def _opaque(image: Image.Image) -> Image.Image:
    """`image` with 8 bits a channel, on white where it is transparent."""
    if image.mode.startswith("I"):  # `convert` would clip 16 bits rather than scale them.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA"))
    return image
