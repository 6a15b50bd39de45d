"""Rows as the inputs of an ONNX graph, in the types that it declares."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from patching_jax.core import validation
from patching_jax.core.errors import InputError


class Inputs:
    """One input `[rows, ...]`, or one for each column of a table.

    Attributes:
        columns: The names of the inputs, if there is one for each column.
        shape: The shape of one row, with None for free sizes; `()` for one text.
        dtypes: The type of each input, by name.
        rows: The number of rows, if the graph fixes it.
        known: The categories of each input, if an encoder lists them.
        empty: What stands for an empty cell, in each input of text.
    """

    def __init__(self, declared: Mapping[str, Any], known: Mapping[str, list[Any]]) -> None:
        self.dtypes = {name: dtype for name, (dtype, _) in declared.items()}
        self._shapes = {name: shape for name, (_, shape) in declared.items()}
        shapes = list(self._shapes.values())
        narrow = bool(shapes) and all(shape and shape[1:] in ([], [1]) for shape in shapes)
        if not narrow and not (len(shapes) == 1 and shapes[0]):
            raise InputError(
                "The model must take one input [rows, ...], or an input [rows, 1] for each column, "
                f"not {self._shapes}. Use from_function for it."
            )
        self.columns = tuple(declared) if len(shapes) > 1 else None
        self.rows, self.known = shapes[0][0], known
        self.empty = {
            name: next((text for text in ("", "nan", "None") if text in known[name]), "")
            for name, dtype in self.dtypes.items()
            if dtype.hasobject
        }
        self.shape = (len(shapes),) if narrow else tuple(shapes[0][1:])
        self.shape = () if self.empty and self.shape == (1,) else self.shape

    def feed(self, x: Any) -> dict[str, np.ndarray]:
        """An array `[n, ...]` for each input."""
        if self.shape == ():
            x = np.array(validation.as_texts(x), object)
        elif not (self.columns and isinstance(x, pd.DataFrame)):
            texts = self.empty or (self.columns and x.dtype == object)
            x = np.asarray(x) if texts else validation.as_dense(x)
            if all(self.shape) and x.shape[1:] == (math.prod(self.shape),):
                x = x.reshape(len(x), *self.shape)
        sizes = zip(self.shape, x.shape[1:], strict=False)
        if x.ndim != 1 + len(self.shape) or any(size not in (None, got) for size, got in sizes):
            raise InputError(
                f"The model takes rows of the shape {list(self.shape)}, not {list(x.shape[1:])}."
            )
        if isinstance(x, pd.DataFrame):
            parts = [column.to_numpy() for _, column in x.items()]
        else:
            parts = list(x.T) if self.columns else [x]
        return {name: self._cast(name, part) for name, part in zip(self.dtypes, parts, strict=True)}

    def _cast(self, name: str, cells: np.ndarray) -> np.ndarray:
        dtype, rank = self.dtypes[name], len(self._shapes[name])
        if cells.ndim != rank:
            cells = cells.reshape(len(cells), *[1] * (rank - 1))
        if dtype.hasobject:
            return np.where(pd.isna(cells), self.empty[name], cells.astype(object))
        if cells.dtype == object:
            cells = validation.as_dense(pd.DataFrame({name: cells.ravel()})).reshape(cells.shape)
        if dtype.kind not in "biu" or cells.dtype == dtype:
            return cells.astype(dtype, copy=False)
        with np.errstate(invalid="ignore"):
            whole = cells.astype(dtype)
        if (changed := whole != cells).any():
            raise InputError(
                f"The model's input {name!r} takes {dtype} values, which cannot hold "
                f"{cells[changed][0]}."
            )
        return whole
