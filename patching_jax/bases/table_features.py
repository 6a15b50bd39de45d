"""The cells of a table as features for a patch: a fixed width, and no row depends on another.

The user's model never sees these. Empty cells are information, so they stay recognisable. What
takes arrays takes NumPy's and JAX's alike, so that an export traces the very same arithmetic.
"""

import collections
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from patching_jax.bases.pooling import MAX_FEATURES, POOLED_WIDTH, channels_last, to_features

LARGEST = 1e15  # Sums of squares stay within float32.
HASHED_WIDTH = 1024
BLOCK_ROWS = 1 << 14  # A call costs a forest or a pipeline as much as hundreds of rows do.
# Outside the bulk of standardised values, and of counts, shares and codes.
EMPTY = -3.0
CATEGORY_SLOTS = 16
GAP_FLAGS = 8
TREES = 100  # Enough to see where a column's values lie.
_FEW_SPLITS, _MANY_SPLITS = 4, 16
_REAL = (int, float, np.number, np.bool_)


class Number(NamedTuple):
    """A column that is measured from `centre` in units of `scale`; empty cells lie at the centre.

    If `tamed`, its tails are logarithmic, so that a spike does not drown the rest.
    """

    centre: float = 0.0
    scale: float = 1.0
    tamed: bool = False

    @classmethod
    def split_at(cls, thresholds: Any) -> "Number":
        """The column that trees split at `thresholds`, which lie where its values do."""
        points = np.unique(np.asarray(thresholds, float))
        points = points[np.abs(points) < LARGEST]  # Others part empty cells from full ones.
        if len(points) < _FEW_SPLITS:
            return cls(float(np.median(points)) if len(points) else 0.0)
        low, centre, high = np.quantile(points, [0.1, 0.5, 0.9]).tolist()
        return cls(centre, high - low, len(points) >= _MANY_SPLITS)


class Category(NamedTuple):
    """A column of categories, of which the model has seen those `known`, if it says."""

    known: tuple[Any, ...] = ()

    @property
    def one_hot(self) -> bool:
        """Whether each has a slot of its own. Too many share two hashed slots each."""
        return 0 < len(self.known) <= CATEGORY_SLOTS

    def code(self, value: Any) -> int:
        """The slot of a value, or -1; or else its digest."""
        if not self.one_hot:
            return _digest(value)
        return self.known.index(value) if value in self.known else -1

    def features(self, codes: Any) -> Any:
        """`[n]` to `[n, k]`. An empty cell has the code -1."""
        if self.one_hot:
            return (codes[:, None] == np.arange(len(self.known))).astype("float64")
        return two_hot(codes)


Column = Number | Category


def split_columns(splits: Iterable[tuple[Any, Any]]) -> dict[int, Column]:
    """The columns, by position, of trees with these pairs of a position and a threshold."""
    thresholds = collections.defaultdict(list)
    for column, threshold in splits:
        thresholds[int(column)].append(float(threshold))
    return {column: Number.split_at(at) for column, at in thresholds.items() if column >= 0}


def of_table(table: Any, columns: Mapping[int, Column]) -> Any:
    """A frame, an array or sparse rows `[n, d]` as features. `columns` may describe some."""
    if is_wide(table):
        return hashed(table)
    table = table.toarray() if scipy.sparse.issparse(table) else table
    return of_cells(*read_cells(table, columns), columns)


def is_wide(table: Any) -> bool:
    """Whether it is hashed as it is: a matrix of numbers, such as the counts of many words."""
    return table.shape[1] > HASHED_WIDTH and _all_numbers(table)


def read_cells(
    table: Any, columns: Mapping[int, Column], blank: bool = False
) -> tuple[Any, dict[int, Any]]:
    """The numbers `[n, d]` of a `table`, NaN elsewhere, and codes `[n]` for its other columns.

    The code of a text is its digest, unless its `Category` has another. That of an empty cell is
    -1, and with `blank` that of "" too.
    """
    categories = {i: column for i, column in columns.items() if isinstance(column, Category)}
    if not categories and _all_numbers(table):
        return table.astype("float64"), {}
    numbers, codes = np.full(table.shape, np.nan), {}
    every = [cells for _, cells in table.items()] if isinstance(table, pd.DataFrame) else table.T
    for index, cells in enumerate(every):
        if index in categories:
            places, values = pd.factorize(cells)
            codes[index] = np.array([*map(categories[index].code, values), -1])[places]
        elif isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
            numbers[:, index] = cells
        else:
            places, values = pd.factorize(cells)
            real = [v if isinstance(v, _REAL) else np.nan for v in values]
            text = [
                -1 if isinstance(v, _REAL) or (blank and v == "") else _digest(v) for v in values
            ]
            numbers[:, index] = np.array([*real, np.nan])[places]
            codes[index] = np.array([*text, -1])[places]
    return numbers, codes


def of_cells(numbers: Any, codes: Mapping[int, Any], columns: Mapping[int, Column]) -> Any:
    """The features for what `read_cells` gives. Text that nothing announced counts as a number."""
    xp = numbers.__array_namespace__()
    described = [columns.get(index, Number()) for index in range(numbers.shape[1])]
    slots, texts = {}, {}
    for index, code in codes.items():
        if isinstance(column := described[index], Category):
            slots[index], described[index] = column.features(code), Number()
        else:
            texts[index] = xp.where(code < 0, numbers[:, index], code / 2**31 - 1)[:, None]
    centre, scale, tame = map(np.array, zip(*described, strict=True))
    z = (_spliced(numbers, texts) - centre) / scale
    z = xp.where(xp.isnan(z), 0, z)
    return narrowed(_spliced(xp.where(tame, tamed(z), z) if tame.any() else z, slots))


def tamed(z: Any) -> Any:
    """Standardised values with logarithmic tails, so that a spike does not drown its row."""
    return 2 * z.__array_namespace__().arcsinh(z / 2)


def narrowed(features: Any) -> Any:
    """`[n, d]` in float32, and no wider than `HASHED_WIDTH`."""
    features = features.clip(-LARGEST, LARGEST).astype("float32")
    return features if features.shape[1] <= HASHED_WIDTH else hashed(features)


def of_maps(values: Any, channels_first: bool) -> Any:
    """A layer's `values` `[n, ...]`, pooled, and hashed if still too wide for a learner."""
    features = to_features(channels_last(values, channels_first))
    return features if features.shape[1] <= MAX_FEATURES else hashed(features, POOLED_WIDTH)


def hashed(rows: Any, width: int = HASHED_WIDTH) -> Any:
    """Dense or sparse rows `[n, d]` as `[n, width]`, by signed feature hashing."""

    def signed(values: Any, columns: np.ndarray) -> Any:
        signs = 1 - 2 * (columns.astype(np.int64) * 2654435761 >> 20 & 1)
        return filled(values).astype("float64") * signs.astype(np.int8)

    if not scipy.sparse.issparse(rows):
        return _folded(signed(rows, np.arange(rows.shape[1])), width)
    rows = scipy.sparse.coo_array(rows)
    rows.data = signed(rows.data, rows.col)
    return _folded(rows, width)


def two_hot(digests: Any, width: int = CATEGORY_SLOTS) -> Any:
    """Two of `width` slots `[n, width]` for each of the `digests` `[n]` that is not negative."""
    first, second = (d[:, None] % width == np.arange(width) for d in (digests, digests // width))
    return (first.astype("float64") - second.astype("float64") / 2) * (digests[:, None] >= 0)


def with_gaps(features: Any, gaps: Any) -> Any:
    """`features` `[n, d]` and a flag for each column of `gaps` `[n, k]`; many share a few."""
    flags = _folded(gaps.astype("float32"), min(gaps.shape[1], GAP_FLAGS))
    return features.__array_namespace__().hstack([features, flags])


def filled(features: Any) -> Any:
    """`features` with `EMPTY` for NaN."""
    xp = features.__array_namespace__()
    return xp.where(xp.isnan(features), EMPTY, features) if features.dtype.kind == "f" else features


def _all_numbers(table: Any) -> bool:
    return not isinstance(table, pd.DataFrame) and table.dtype != object


def _spliced(rows: Any, blocks: Mapping[int, Any]) -> Any:
    """`rows` `[n, d]` with `blocks` `[n, k]` in the place of some columns."""
    parts, start = [], 0
    for index in sorted(blocks):
        parts += [rows[:, start:index], blocks[index]]
        start = index + 1
    return rows.__array_namespace__().hstack([*parts, rows[:, start:]]) if blocks else rows


def _folded(rows: Any, width: int) -> Any:
    """The float32 sums `[n, width]` of every `width`-th column of dense or sparse `rows`."""
    if scipy.sparse.issparse(rows):
        rows = rows.tocoo()
        folded = rows.data, (rows.row, rows.col % width)
        return scipy.sparse.coo_array(folded, (rows.shape[0], width)).toarray().astype("float32")
    padded = rows.__array_namespace__().pad(rows, ((0, 0), (0, -rows.shape[1] % width)))
    return padded.reshape(len(rows), -1, width).sum(1).astype("float32")


def _digest(value: Any) -> int:
    # A column of whole numbers turns into floats once a cell is empty.
    name = repr(float(value)) if isinstance(value, _REAL) else str(value)
    return zlib.crc32(name.encode(errors="replace"))
