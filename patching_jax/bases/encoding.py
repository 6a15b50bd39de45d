"""Runs any base on checked rows, and checks what comes out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patching_jax.bases import outputs
from patching_jax.bases.pooling import MAX_FEATURES
from patching_jax.bases.protocol import Base
from patching_jax.bases.table_features import LARGEST
from patching_jax.core import validation
from patching_jax.core.classes import MAX_CLASSES
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Rows
from patching_jax.core.validation import take as take


class Encoded(NamedTuple):
    """Features `[n, d]` by layer and probabilities `[n, c]`, in float32, and any `own_labels`."""

    features: dict[str, np.ndarray]
    probs: np.ndarray
    own_labels: np.ndarray | None = None

    @property
    def labels(self) -> np.ndarray:
        """The slot `[n]` of the model's answer: the likeliest class, unless it has another rule."""
        return self.probs.argmax(1) if self.own_labels is None else self.own_labels

    def part(self, rows: slice | np.ndarray) -> "Encoded":
        """The same for some of the rows."""
        features = {name: values[rows] for name, values in self.features.items()}
        labels = None if self.own_labels is None else self.own_labels[rows]
        return Encoded(features, self.probs[rows], labels)


def candidates(base: Base, rows: Rows) -> tuple[str, ...]:
    """The layers of `base` to try on rows like these."""
    return base.candidates(take(rows, slice(1)))


def encode(base: Base, rows: Rows, layers: Sequence[str], first: int = 0) -> Encoded:
    """What `base` makes of one or more rows, which messages count from `first`.

    With no `layers`, it may skip the features.
    """
    features, probs, labels = base.read_all(rows, layers)
    _check_probabilities(probs, rows, first)
    for values in features:
        _check_features(values)
    return Encoded(dict(zip(layers, features, strict=True)), probs, labels)


def _check_probabilities(probs: np.ndarray, rows: Rows, first: int) -> None:
    count = rows.shape[0]
    if probs.ndim != 2 or len(probs) != count:
        raise InputError(f"The base gives {list(probs.shape)} probabilities for {count} rows.")
    if not 2 <= probs.shape[1] <= MAX_CLASSES:
        raise InputError(
            f"The base has {probs.shape[1]:,} outputs; it needs two, "
            f"and the limit is {MAX_CLASSES:,}."
        )
    if outputs.are_distributions(probs, outputs.SUM_TOLERANCE):
        return
    if not (finite := np.isfinite(probs).all(1)).all():
        row = finite.argmin()
        _, empty = validation.gaps(take(rows, slice(row, row + 1))).nonzero()
        cause = " That row has empty cells, which this model cannot take." if len(empty) else ""
        raise InputError(f"The base's output holds NaN or infinity in row {first + row}.{cause}")
    bad = probs[((probs.min(1) < 0) | (abs(probs.sum(1) - 1) > outputs.SUM_TOLERANCE)).argmax()]
    raise InputError(
        f"The base's outputs are not probabilities: a row runs from {bad.min():.3g} to "
        f"{bad.max():.3g} and sums to {bad.sum():.3g}. If they are logits, apply a softmax. "
        "A function must return (probabilities, features), in that order."
    )


def _check_features(features: np.ndarray) -> None:
    if features.shape[1] > MAX_FEATURES:
        raise InputError(
            f"The base gives {features.shape[1]:,} features a row; the limit is {MAX_FEATURES:,}. "
            "Choose a narrower layer."
        )
    if not (features.min() >= -LARGEST and features.max() <= LARGEST):
        raise InputError(f"The base's features hold NaN, infinity or a number beyond {LARGEST:g}.")
