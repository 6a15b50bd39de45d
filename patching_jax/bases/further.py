"""Columns that the model does not use, as further features for the patch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from patching_jax.bases import table_features
from patching_jax.bases.protocol import Base, Reading, as_base
from patching_jax.core import validation
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Layout

_MOST_SLOTS = 64


class Further(Base):
    """A base whose rows have more `columns` than its `model` takes; by default, all of a frame's.

    Attributes:
        own: The columns that go to the model, in its order.
    """

    holds_text: dict[str, bool]

    def __init__(self, model: Base, own: Sequence[str], columns: Sequence[str] | None) -> None:
        self.model, self.own = model, tuple(own)
        self.columns = None if columns is None else tuple(columns)
        self.input_shape = None if columns is None else (len(columns),)
        self.layer, self.fingerprint, self.classes = model.layer, model.fingerprint, model.classes
        self.rule = model.rule
        self.holds_text = {} if model.holds_text is None else model.holds_text
        dtypes = [model.input_dtypes.get(name) for name in model.columns or model.input_dtypes]
        dtypes = [np.dtype(object)] if model.input_shape == () else dtypes
        pairs = zip(own, dtypes if len(dtypes) > 1 else dtypes * len(own), strict=False)
        self.input_dtypes = {name: dtype for name, dtype in pairs if dtype is not None}

    def tabular(self, layer: str) -> bool:
        return self.model.tabular(layer)

    def block_rows(self, x: Any) -> int:
        return table_features.BLOCK_ROWS  # The model cuts blocks of its own.

    def candidates(self, x: Any) -> tuple[str, ...]:
        return self.model.candidates(split(x, self.own, self.columns)[0])

    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        own, others = split(x, self.own, self.columns)
        found, probs, labels = self.model.read_all(own, layers)
        if others.shape[1] and (layers or set(others) - self.holds_text.keys()):
            others = validation.with_plain_numbers(others)
            numbers, digests = table_features.read_cells(others, {}, blank=True)
            for index, (name, cells) in enumerate(others.items()):
                if np.any(digests.get(index, -1) >= 0):
                    self.holds_text[str(name)] = True
                elif cells.dtype.kind != "O" and cells.notna().any():
                    self.holds_text[str(name)] = False
            found = joined(found, numbers, digests)
        return found, probs, labels


def model_of(base: Base) -> Base:
    """`base` without any further columns."""
    return base.model if isinstance(base, Further) else base


def split(x: Any, own: Sequence[str], columns: Sequence[str] | None) -> tuple[Any, pd.DataFrame]:
    """The model's `own` columns of the rows `x`, and the others in the order of their names."""
    if not isinstance(x, pd.DataFrame):
        if not (columns and isinstance(x, np.ndarray) and x.ndim == 2):
            raise InputError(f"x must be a data frame with the column {own[0]!r}.")
        x = pd.DataFrame(x, columns=list(columns)).infer_objects()
    x = x.set_axis(validation.check_columns(x.columns), axis=1)
    return validation.as_rows(x, own), x[sorted(set(x.columns) - set(own))]


def joined(layers: Sequence[Any], numbers: Any, digests: Mapping[int, Any]) -> list[Any]:
    """Each layer's features `[n, d]`, and then those of further cells; in NumPy or JAX.

    These are the `numbers` `[n, k]`, a few slots that the `digests` `[n]` of all texts share, and
    flags for gaps. Their width does not depend on which columns hold text, as an empty column does
    not tell.
    """
    xp, count = numbers.__array_namespace__(), numbers.shape[1]
    slots = min(table_features.CATEGORY_SLOTS * count, _MOST_SLOTS)
    texts, gaps = xp.zeros((len(numbers), slots)), xp.isnan(numbers)
    for index, digest in digests.items():
        texts = texts + table_features.two_hot(digest * (2 * index + 1) + index, slots)
        gaps = gaps & ~((digest[:, None] >= 0) & (np.arange(count) == index))
    numbers = table_features.narrowed(xp.where(xp.isnan(numbers), 0, numbers))
    added = table_features.with_gaps(xp.hstack([numbers, texts.astype("float32")]), gaps)
    return [xp.hstack([values, added]) for values in layers]


def attach(base: Any, columns: Sequence[str] | None) -> tuple[Base, Layout]:
    """The base for rows with these `columns`, by default its own, and the layout of such rows.

    A model that names its columns gets them by name, whether or not `columns` lists them. One that
    does not gets the first. As many other names as it has columns stand for its own, in order.
    """
    base = as_base(base)
    if columns is None:
        columns = base.columns
    if columns is None:
        return base, Layout(validation.IMAGES if base.takes_images else None)
    names = validation.check_columns(columns)
    model = model_of(base)
    own = base.own if isinstance(base, Further) else model.columns
    if own is None and model.input_shape is not None and len(model.input_shape) <= 1:
        own = names[: model.input_shape[0] if model.input_shape else 1]
    elif own is not None:
        found = validation.match_columns(own, names)
        if base is model and len(found) < len(own) == len(names):
            own = names
        else:
            own = tuple(names[found[name]] if name in found else name for name in own)
            names = (*(name for name in own if name not in names), *names)
    if own not in (None, names) or base is not model:
        base = Further(model, own or (), names)
    return base, Layout((len(names),), names)
