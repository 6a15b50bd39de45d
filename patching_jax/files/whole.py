"""A whole labelled table in memory, for experiments that draw from it at random."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from patching_jax.core.errors import InputError
from patching_jax.files import one_hot, rows
from patching_jax.files.options import Options
from patching_jax.files.schema import Schema
from patching_jax.files.stream import open_rows


class LabelledTable(NamedTuple):
    """Features `x` `[n, d]` float32, and labels `y` `[n]` int32 that index `classes`."""

    x: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]


def read_labelled_table(path: str | Path, label_column: str | None = None) -> LabelledTable:
    """Reads the labelled rows of a CSV, TSV, ARFF, Parquet or NPZ file.

    Numbers come first and categories follow, one-hot. An empty number takes its column's median.
    Columns of dates or ids are left out. `classes` are sorted as text.
    """
    stream = open_rows(Path(path), Options(label_column=label_column), whole=True)
    meaning = stream.layout
    assert isinstance(meaning, Schema)
    everything = rows.join(list(stream.rows()))
    x, names, *_ = everything.take(everything.labelled)
    classes, y = np.unique(names, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"{path} has fewer than 2 classes in column {meaning.label or 'y'!r}.")
    x = one_hot.expand(x, meaning.categories)
    used = x.max(axis=0) > 0  # Spare slots are of no use once every row is known.
    used[: meaning.categories.count(None)] = True
    return LabelledTable(x[:, used], y.astype(np.int32), tuple(classes))
