"""Runs any base on checked rows, and checks what comes out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from patching_jax import padding, validation
from patching_jax.bases.protocol import FEATURES as FEATURES
from patching_jax.bases.protocol import Base, as_base
from patching_jax.classes import MAX_CLASSES
from patching_jax.errors import InputError
from patching_jax.validation import Rows

MAX_FEATURES = 32_768
_BLOCK_SIZES = (1, 16, 64, 128)
_LARGEST_FEATURE = 1e15  # Sums of squares stay within float32.
_SUM_TOLERANCE = 0.02  # What rounding to bfloat16 or to two decimals can do.


class Encoded(NamedTuple):
    """Features `[n, d]` by layer, and the base's probabilities `[n, c]`, all float32."""

    features: dict[str, np.ndarray]
    probs: np.ndarray

    def part(self, rows: slice | np.ndarray) -> "Encoded":
        """The same for some of the rows."""
        return Encoded({name: f[rows] for name, f in self.features.items()}, self.probs[rows])


def take(rows: Rows, which: slice | np.ndarray) -> Rows:
    """Rows by position."""
    return rows.iloc[which] if isinstance(rows, pd.DataFrame) else rows[which]


def candidates(base: Base, rows: Rows) -> tuple[str, ...]:
    """The layers of `base` to try on rows like these."""
    base = as_base(base)
    return base.candidates(_prepared(base, take(rows, slice(1))))


def encode(base: Base, rows: Rows, layers: Sequence[str]) -> Encoded:
    """What `base` makes of one or more rows. With no `layers`, it may skip the features."""
    base = as_base(base)
    pieces = padding.pieces(len(rows), _BLOCK_SIZES[-1])
    # Every block is dispatched before the first is awaited.
    blocks = [base.read(_prepared(base, take(rows, piece)), layers) for piece in pieces]
    *features, probs = (
        np.concatenate([np.asarray(part, np.float32) for part in parts])[: len(rows)]
        for parts in zip(*([*features, probs] for features, probs in blocks), strict=True)
    )
    _check_probabilities(probs, len(rows))
    for values in features:
        _check_features(values, len(rows))
    return Encoded(dict(zip(layers, features, strict=True)), probs)


def _prepared(base: Base, rows: Rows) -> Rows:
    if not base.compiled:
        return rows
    if isinstance(rows, pd.DataFrame):
        whole = all(dtype.kind in "iu" for dtype in rows.dtypes)  # Perhaps indices to embed.
        rows = rows.to_numpy(np.int64) if whole else validation.as_numbers(rows)
    return padding.pad_rows(rows, _BLOCK_SIZES)


def _check_probabilities(probs: np.ndarray, rows: int) -> None:
    if probs.ndim != 2 or len(probs) != rows:
        raise InputError(f"The base gives {list(probs.shape)} probabilities for {rows} rows.")
    if not 2 <= probs.shape[1] <= MAX_CLASSES:
        raise InputError(
            f"The base has {probs.shape[1]:,} outputs; it needs two, "
            f"and the limit is {MAX_CLASSES:,}."
        )
    if not np.isfinite(probs).all():
        raise InputError("The base's output holds NaN or infinity.")
    good = (probs.min(1) >= 0) & (np.abs(probs.sum(1) - 1) <= _SUM_TOLERANCE)
    if not good.all():
        bad = probs[good.argmin()]
        raise InputError(
            f"The base's outputs are not probabilities: a row runs from {bad.min():.3g} to "
            f"{bad.max():.3g} and sums to {bad.sum():.3g}. If they are logits, apply a softmax. "
            "A function must return (probabilities, features), in that order."
        )


def _check_features(features: np.ndarray, rows: int) -> None:
    if features.ndim != 2 or len(features) != rows or features.size == 0:
        raise InputError(f"The base gives {list(features.shape)} features for {rows} rows.")
    if features.shape[1] > MAX_FEATURES:
        raise InputError(
            f"The base gives {features.shape[1]:,} features a row; the limit is {MAX_FEATURES:,}. "
            "Choose a narrower layer."
        )
    if not (features.min() >= -_LARGEST_FEATURE and features.max() <= _LARGEST_FEATURE):
        raise InputError(
            f"The base's features hold NaN, infinity or a number beyond {_LARGEST_FEATURE:g}."
        )
