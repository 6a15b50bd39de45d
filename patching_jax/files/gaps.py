"""Empty cells for a base that cannot take them: each is filled, and a flag says that it was."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from patching_jax.core.errors import InputError
from patching_jax.files import cells, one_hot
from patching_jax.files.schema import Column


class Gaps(NamedTuple):
    """What becomes of empty cells.

    Attributes:
        fills: For each column, the number or the category that an empty cell stands for.
        flagged: The numeric columns that have a flag of their own. The others share one more.
            None means no flags at all, as in format 1.
    """

    fills: Sequence[float | str]
    flagged: Sequence[int] | None

    @classmethod
    def of(cls, columns: Sequence[Column], with_gaps: np.ndarray) -> Self:
        """For `columns`, of which those in the mask `with_gaps` are known to have empty cells."""
        fills = [c.fill if c.categories is None else _empty_category(c.categories) for c in columns]
        return cls(fills, np.flatnonzero(with_gaps).tolist())

    def expand(self, x: np.ndarray, categories: one_hot.Categories) -> np.ndarray:
        """Rows `[n, ...]` as `one_hot.expand` gives them once filled, followed by the flags."""
        x = x.reshape(len(x), len(categories))
        numeric = [index for index, known in enumerate(categories) if known is None]
        # In a data frame, a "?" among numbers turns them all into text.
        numbers, words = cells.numbers(np.where(pd.isna(x[:, numeric]), np.nan, x[:, numeric]))
        for text in x[:, numeric][words]:
            raise InputError(f"x holds {text!r:.60} in a column that the base knows as numbers.")
        empty = np.zeros(x.shape, bool)
        empty[:, numeric] = np.isnan(numbers)
        filled = np.empty(x.shape, float if len(numeric) == len(categories) else object)
        filled[:, numeric] = np.where(empty[:, numeric], [self.fills[i] for i in numeric], numbers)
        for index in set(range(len(categories))) - set(numeric):
            names = cells.names(np.where(pd.isna(x[:, index]), "", x[:, index].astype(object)))
            filled[:, index] = np.where(names == "", self.fills[index], names)
        expanded = one_hot.expand(filled, categories)
        if self.flagged is None:
            return expanded
        shared = np.delete(empty, self.flagged, axis=1).any(axis=1, keepdims=True)
        return np.hstack([expanded, empty[:, self.flagged], shared])


def _empty_category(categories: Sequence[str]) -> str:
    """In a data frame, a category such as "None" has often been read as an empty cell."""
    return next((name for name in categories if name.lower() in cells.MISSING), "")
