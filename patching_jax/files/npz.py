"""NumPy's NPZ: rows and labels, or what a base has already made of the rows.

`numpy.load` would read each array whole, so the members are read here a few rows at a time.
"""

import itertools
import math
import tokenize
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from patching_jax.core.classes import MAX_CLASSES
from patching_jax.core.errors import InputError
from patching_jax.files import archive, cells, limits
from patching_jax.files.options import Options
from patching_jax.files.table import Chunk, Table, chunk_rows, positions

_ROWS = ("x", "features", "data", "images", "arr_0")
_LABELS = ("y", "labels", "label", "target", "arr_1")
_PROBABILITIES = ("probabilities", "probs", "proba", "base_probs")
_MAX_ITEM_BYTES = 4096


class _Array:
    """One member, whose values are of one of NumPy's `kinds`, and which may have to have `rows`."""

    def __init__(self, path: Path, name: str, kinds: str, rows: int | None = None) -> None:
        self._path, self._member, self.where = path, f"{name}.npy", f"{path}, array {name!r}"
        with archive.reading(path) as zipped, zipped.open(self._member) as file:
            try:
                old = npy.read_magic(file) == (1, 0)
                read = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
                self.shape, self._fortran, self._dtype = read(file)
            except (ValueError, tokenize.TokenError) as error:
                raise InputError(f"{self.where} is damaged ({error}).") from error
            self._start, size = file.tell(), zipped.getinfo(self._member).file_size
        if self._dtype.kind not in kinds or not 0 < self._dtype.itemsize <= _MAX_ITEM_BYTES:
            held = "pickled objects" if self._dtype.hasobject else self._dtype
            raise InputError(f"{self.where} holds {held}. Save numbers, or labels as short text.")
        if not self.shape or min(self.shape) < 1:
            raise InputError(f"{self.where} has shape {self.shape}, so it holds no rows.")
        if rows not in (None, self.shape[0]):
            raise InputError(f"{self.where} has {self.shape[0]} rows, not {rows}.")
        self.width = math.prod(self.shape[1:])
        limits.check_width(path, self.width)
        if size - self._start != self.shape[0] * self.width * self._dtype.itemsize:
            raise InputError(f"{self.where} is damaged: its size does not fit its shape.")

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        """Its rows, flattened to `[rows, width]` at a time."""
        with archive.reading(self._path) as zipped, zipped.open(self._member) as file:
            if self._fortran:  # Its rows are spread over the whole member.
                whole = npy.read_array(file).reshape(-1, self.width)
                yield from np.split(whole, range(rows, len(whole), rows))
            else:
                file.read(self._start)
                while data := file.read(rows * self.width * self._dtype.itemsize):
                    yield np.frombuffer(data, self._dtype).reshape(-1, self.width)


def open_npz(path: Path, options: Options) -> Table:
    """Finds the arrays by their names, and checks that their shapes agree."""
    held = [name.removesuffix(".npy") for name in archive.members(path) if name.endswith(".npy")]
    probs_name = _pick(held, _PROBABILITIES)
    rows_name = _pick(held, ("features", *_ROWS) if probs_name else _ROWS)
    labels_name = _pick(held, [options.label_column] if options.label_column else _LABELS)
    if not rows_name or (options.label_column and not labels_name):
        missing = repr(options.label_column) if rows_name else "'x' or 'features'"
        raise InputError(f"{path} has no array named {missing}. It holds: {', '.join(held)}.")
    rows = _Array(path, rows_name, "biuf")
    probs = _Array(path, probs_name, "biuf", rows.shape[0]) if probs_name else None
    labels = _Array(path, labels_name, "biufUS", rows.shape[0]) if labels_name else None
    if labels and labels.width != 1:
        raise InputError(f"{labels.where} has shape {labels.shape}, not one label for each row.")
    classes = _classes(path, probs, "classes" in held) if probs else ()
    names = positions(rows.width) + tuple(f"p_{name}" for name in classes)

    def chunks() -> Iterator[Chunk]:
        step = chunk_rows(len(names))
        blocks = (a.blocks(step) if a else itertools.repeat(None) for a in (rows, probs, labels))
        for start, x, p, y in zip(itertools.count(0, step), *blocks):
            if probs:
                _check_probabilities(probs.where, p, start)
                x = np.hstack([x, p])
            yield Chunk(x, start + np.arange(len(x)), y[:, 0] if labels else None)

    shape = (len(names),) if probs else rows.shape[1:] or (1,)
    return Table(path, names, chunks, False, "row", row_shape=shape, base_classes=classes)


def _pick(held: Collection[str], wanted: Sequence[str]) -> str | None:
    return next((name for want in wanted for name in held if name.lower() == want.lower()), None)


def _classes(path: Path, probs: _Array, named: bool) -> tuple[str, ...]:
    if len(probs.shape) != 2 or not 2 <= probs.width <= MAX_CLASSES:
        raise InputError(
            f"{probs.where} has shape {probs.shape}, not a column for each class, from 2 to the "
            f"limit of {MAX_CLASSES:,}."
        )
    if not named:
        return positions(probs.width)
    (names,) = _Array(path, "classes", "biufUS", probs.width).blocks(probs.width)
    if len(set(classes := cells.names(names.ravel())) - {""}) != probs.width:
        raise InputError(
            f"{path}, array 'classes' must name each of the {probs.width} classes once."
        )
    return tuple(classes)


def _check_probabilities(where: str, probs: np.ndarray, start: int) -> None:
    valid = (probs >= 0).all(axis=1) & (np.abs(probs.sum(axis=1, dtype=float) - 1) < 0.01)
    for row in np.flatnonzero(~valid)[:1]:
        raise InputError(
            f"{where}, row {start + row}: probabilities are at least 0 and sum to 1. "
            "If these are logits, apply a softmax."
        )
