"""Logged scores as a base, for a model that is out of reach."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from patching_jax.bases import outputs
from patching_jax.bases.further import Further
from patching_jax.bases.protocol import Base, Reading
from patching_jax.core import validation
from patching_jax.core.classes import check_classes
from patching_jax.core.errors import InputError

_LEAST = 1e-4  # Logs often round a score to 0.


class Scores(Base):
    """Its rows are the scores. Their logarithms are its features."""

    columns: tuple[str, ...]

    def __init__(self, columns: tuple[str, ...], classes: Sequence[Any] | None) -> None:
        self.columns, self.input_shape = columns, (len(columns),)
        self.fingerprint = f"scores {json.dumps(columns)}"
        self.classes = None if classes is None else check_classes(classes)
        if self.classes is not None and len(self.classes) != max(len(columns), 2):
            raise InputError(
                f"There are {len(self.classes)} classes and {len(columns)} columns of scores. "
                "Name a column for each class, or the second one's alone if there are two."
            )

    def tabular(self, layer: str) -> bool:
        return True

    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        scores = validation.as_dense(x).astype(np.float64)
        if len(bad := np.argwhere(~((scores >= 0) & (scores <= 1)))):
            row, column = bad[0]
            held = "an empty cell" if np.isnan(scores[row, column]) else f"{scores[row, column]:g}"
            raise InputError(
                f"The column {self.columns[column]!r} holds {held}, but every row needs a score "
                "from 0 to 1."
            )
        features, probs = of_scores(scores)
        if not outputs.are_distributions(probs, outputs.SUM_TOLERANCE):
            total = probs.sum(1)[abs(probs.sum(1) - 1).argmax()]
            raise InputError(
                f"The scores of a row sum to {total:.3g}, not 1. Name a column for each class."
            )
        return [features] * len(layers), outputs.narrowed(probs), None


def of_scores(scores: Any) -> tuple[Any, Any]:
    """The features and the probabilities, each `[n, c]`, for NumPy or JAX `scores`."""
    xp = scores.__array_namespace__()
    probs = xp.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
    return xp.log(xp.maximum(probs, _LEAST)).astype("float32"), probs


def from_scores(columns: str | Sequence[str], classes: Sequence[Any] | None = None) -> Further:
    """A base from scores that are logged in each row, as a vendor's are. Rows are data frames.

    The other columns are the patch's features: all of them, or those in the Patcher's `columns`.

    Args:
        columns: The column with each class's probability. A single one is the second class's.
        classes: The classes, in that order. By default 0, 1, 2 and so on.
    """
    names = validation.check_columns([columns] if isinstance(columns, str) else columns)
    if not names:
        raise InputError("from_scores needs the names of the columns that hold the scores.")
    return Further(Scores(names, classes), names, None)
