"""Names the columns of a table that have moved most. The base's features need not be columns."""

import zlib
from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd
import scipy.sparse

from patching_jax.core.validation import Rows

_MOST_COLUMNS = 500  # More are likely to be pixels or an embedding.
_TOLD = 3
_EMPTY = -float(np.finfo(np.float32).max)


def cells(rows: Rows) -> np.ndarray:
    """`[n, columns]` float32, with a hash for each text; no columns if the rows are no table."""
    if rows.ndim != 2 or not 1 < rows.shape[1] <= _MOST_COLUMNS:
        return np.zeros((rows.shape[0], 0), np.float32)
    values = rows.toarray() if scipy.sparse.issparse(rows) else np.asarray(rows)  # type: ignore[union-attr]
    if values.dtype.kind in "biuf":
        return np.nan_to_num(values.astype(np.float32), nan=_EMPTY)
    codes, distinct = pd.factorize(values.ravel())
    numbers = [one if isinstance(one, Real) else _hashed(one) for one in distinct]
    return np.array([*numbers, _EMPTY], np.float32)[codes].reshape(values.shape)


def most(reference: np.ndarray, recent: np.ndarray, names: Sequence[str] | None) -> list[str | int]:
    """The columns of `recent` `[n, k]` that are clearly unlike the `reference` `[m, k]`."""
    from scipy import stats

    if not reference.size:
        return []
    gaps = stats.ks_2samp(reference, recent, method="asymp").statistic
    # Chance takes a column this far once in 1,500 times.
    clear = 2 * np.sqrt(1 / len(reference) + 1 / len(recent))
    moved = [column for column in np.argsort(-gaps, kind="stable")[:_TOLD] if gaps[column] > clear]
    return [names[column] if names else int(column) for column in moved]


def _hashed(cell: object) -> int:
    return zlib.crc32(str(cell).encode(errors="replace")) >> 8  # 24 bits, which float32 holds.
