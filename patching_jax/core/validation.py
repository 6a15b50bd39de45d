"""Checks of what a user passes to the Python interface. They raise before any state changes."""

import re
from collections.abc import Callable, Collection, Sequence
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse

from patching_jax.core.errors import InputError, repeats

_LARGEST = float(np.finfo(np.float32).max)
IMAGES = (0, 0, 3)  # The shape of a row that is an image of any size.

# An array of numbers `[n, ...]`, of cells `[n, d]` or of texts `[n]`; a frame; or sparse rows.
Rows: TypeAlias = np.ndarray | pd.DataFrame | scipy.sparse.csr_array | scipy.sparse.csr_matrix


class Layout(NamedTuple):
    """What rows look like: the shape of one, and the column names, each once it is known."""

    shape: tuple[int, ...] | None = None
    columns: tuple[str, ...] | None = None

    @classmethod
    def from_json(cls, values: Sequence[Sequence[Any] | None]) -> "Layout":
        """The layout that JSON has turned into lists."""
        shape, columns = (None if value is None else tuple(value) for value in values)
        return cls(shape, columns)


def check_rows(x: Any, layout: Layout) -> tuple[Rows, Layout]:
    """`x` as rows `[n, ...]` that fit `layout`, and `layout` with what `x` adds to it.

    No cell changes, and empty ones stay empty. A list of texts fits where a frame of one column
    does.
    """
    if layout.shape == IMAGES:
        return as_images(x), layout
    rows = as_rows(x, layout.columns)
    if layout.columns is None and isinstance(rows, pd.DataFrame):
        layout = layout._replace(columns=check_columns(rows.columns))
    if rows.shape[:1] == (0,):
        return rows, layout
    texts = rows.ndim == 1 and rows.dtype == object
    if (rows.ndim < 2 and not texts) or 0 in rows.shape:
        raise InputError(
            f"x must have the shape [rows, ...], not {list(rows.shape)}. "
            "Use x[None] for a single row, or x[:, None] for a single feature."
        )
    shape = rows.shape[1:] or (1,)
    if layout.shape not in (None, shape):
        raise InputError(
            f"Rows of x have the shape {list(rows.shape[1:])}, not {list(layout.shape or ())}."
        )
    if not _within_float32(rows):
        _refuse(rows, _too_large(rows), "infinity or a number too large for float32")
    return rows, Layout(shape, layout.columns)


def as_rows(x: Any, columns: Sequence[str] | None = None) -> Rows:
    """`x` as one of the kinds of `Rows`. Of any library's data frame, `columns` are picked."""
    if isinstance(x, pd.DataFrame):
        return _pick_columns(x, columns) if columns else x
    if isinstance(x, np.ndarray | list | tuple | pd.Series):
        return _as_array(x)
    if scipy.sparse.issparse(x):
        return x.tocsr()
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(x, arrow.RecordBatch):
        x = arrow.table(x)
    frame = nw.from_native(x, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputError("x is a lazy frame. Collect it first.")
    if not isinstance(frame, nw.DataFrame):
        return _as_array(x)
    texts = [name for name, dtype in frame.schema.items() if dtype == nw.String]
    return as_rows(with_plain_numbers(frame.to_pandas(), texts), columns)


def as_images(x: Any) -> np.ndarray:
    """An array of images `[n, height, width, ...]` as it is, or a list of any as objects `[n]`."""
    if isinstance(x, list | tuple | pd.Series):
        return np.fromiter(x, object, len(x))
    rows = np.asarray(x)
    if rows.ndim != (1 if rows.dtype == object else 4):
        raise InputError(
            "x must be a list of images or an array [rows, height, width, 3]. "
            "Use [image] for a single one."
        )
    return rows


def with_plain_numbers(frame: pd.DataFrame, keep: Collection[str] = ()) -> pd.DataFrame:
    """`frame` with NumPy's types for nullable numbers, flags with gaps, decimals and empty columns.

    The columns to `keep` stay as they are.
    """
    plain = frame
    for index, (name, dtype) in enumerate(zip(frame.columns, frame.dtypes.tolist(), strict=True)):
        boxed = dtype == np.object_ or not isinstance(dtype, np.dtype | pd.CategoricalDtype)
        if boxed and name not in keep and not isinstance(dtype, pd.StringDtype):
            cells = frame.iloc[:, index].to_numpy(object)
            if not _holds_text(cells):
                plain = frame.copy(deep=False) if plain is frame else plain
                exact = pd.api.types.infer_dtype(cells, skipna=False) in ("integer", "boolean")
                exact = exact and pd.notna(cells).all()
                plain.isetitem(index, np.array(cells.tolist()) if exact else _as_floats(cells))
    return plain


def check_columns(names: Any) -> tuple[str, ...]:
    """Column names as text. None may occur twice."""
    columns = tuple(map(str, names.tolist() if isinstance(names, pd.Index) else names))
    if len(set(columns)) < len(columns):
        raise InputError(f"The column {repeats(columns)[0]!r} occurs more than once.")
    return columns


def match_columns(wanted: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The position among `names` of each `wanted` column that is there.

    A model may know "net income" as "net_income": LightGBM replaces spaces, and skl2onnx makes
    identifiers.
    """
    exact = {name: position for position, name in enumerate(names)}
    found = {name: exact.pop(name) for name in wanted if name in exact}
    for name in (name for name in wanted if name not in found):
        alike = [other for other in exact if name in _renamings(other)]
        if len(alike) > 1:
            raise InputError(
                f"The model's column {name!r} could be {alike[0]!r} or {alike[1]!r}. Rename one."
            )
        if alike:
            found[name] = exact.pop(alike[0])
    return {name: found[name] for name in wanted if name in found}


def as_dense(rows: Rows) -> np.ndarray:
    """Rows as an array of numbers with NaN in empty cells, for whatever cannot take text."""
    if isinstance(rows, pd.DataFrame):
        rows = rows.infer_objects()
        for name, dtype in rows.dtypes.items():
            if dtype.kind not in "biuf" and _holds_text(rows[name].dropna().to_numpy(object)):
                raise InputError(f"The column {name!r} holds {dtype} values, not numbers.")
        if (array := rows.to_numpy()).dtype != object:
            return array
        exact = all(dtype.kind in "biu" for dtype in rows.dtypes) and rows.notna().all(axis=None)
        return array.astype(np.int64) if exact else _as_floats(array)
    if scipy.sparse.issparse(rows):
        return rows.toarray()  # type: ignore[union-attr]
    if rows.dtype == object:
        raise InputError("x holds text, not numbers.")
    return rows


def as_numbers(rows: Rows) -> np.ndarray:
    """Checked rows as a float32 array, for whatever can take neither text nor empty cells."""
    if scipy.sparse.issparse(rows):
        raise InputError("x is sparse. Pass x.toarray().")
    numbers = as_dense(rows).astype(np.float32)
    _refuse(rows, np.isnan(numbers), "NaN")
    return numbers


def as_texts(rows: Rows) -> list[str]:
    """Rows of one text each as a list. An empty cell is an empty text."""
    if rows.shape[1:] not in ((), (1,)):
        raise InputError(
            f"The model takes one text a row, not {list(rows.shape[1:])} cells. "
            "Pass a list of texts, or name the column: Patcher(base, columns=[...])."
        )
    cells = np.asarray(rows, object).ravel()
    texts = np.where(pd.isna(cells), "", cells)
    if pd.api.types.infer_dtype(texts) != "string":
        row = next(row for row, text in enumerate(texts) if not isinstance(text, str))
        raise InputError(f"The model takes text, but row {row} holds {texts[row]!r}.")
    return texts.tolist()


def take(rows: Rows, which: slice | np.ndarray) -> Rows:
    """Rows by position."""
    return rows.iloc[which] if isinstance(rows, pd.DataFrame) else rows[which]


def gaps(rows: Rows) -> np.ndarray | scipy.sparse.csr_array:
    """Whether each cell is empty, `[n, cells]`; sparse if the rows are."""
    if scipy.sparse.issparse(rows):
        return _on_stored(rows, np.isnan)
    return np.asarray(pd.isna(rows)).reshape(len(rows), -1)


def whole(name: str, value: Any, least: int) -> int:
    """The argument `name`, which must be a whole number."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def check_budget(budget: Any, rows: int) -> int:
    """`budget` as a number of rows that can be picked from `rows`."""
    if whole("The budget", budget, 0) > rows:
        raise InputError(f"The budget is {budget:,}, but there are only {rows:,} rows.")
    return int(budget)


def _as_array(x: Any) -> np.ndarray:
    if np.ma.is_masked(x):
        raise InputError("x has masked values. Fill them with NaN, or drop their rows.")
    try:
        # NumPy would pad each text to the longest, and turn the numbers beside it into text.
        listed = isinstance(x, list | tuple) and any(isinstance(cell, str) for cell in x[:1])
        rows = np.asarray(x, object if listed else None)
        if rows.dtype.kind in "OUT":
            rows = np.asarray(x, object)
            return rows if _holds_text(rows) else _as_floats(rows)
        if rows.dtype.kind == "V":  # JAX's narrow floats.
            rows = rows.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"x must be an array of numbers, a list of texts or a data frame ({error})."
        ) from error
    if rows.dtype.kind not in "biuf":
        raise InputError(f"x holds {rows.dtype} values, not numbers or text.")
    return rows


def _holds_text(cells: np.ndarray) -> bool:
    """Whether some object is neither a number nor empty."""
    kinds = ("empty", "boolean", "integer", "floating", "mixed-integer-float", "decimal")
    if pd.api.types.infer_dtype(cells.ravel()) in kinds:
        return False
    return any(not isinstance(cell, Number | np.bool_) for cell in cells[pd.notna(cells)])


def _as_floats(cells: np.ndarray) -> np.ndarray:
    return np.where(pd.isna(cells), np.nan, cells).astype(np.float64)


def _renamings(name: str) -> tuple[str, ...]:
    identifier = re.sub(r"^(?=[0-9])|[^\w+]", "_", name)
    return name.replace(" ", "_"), identifier, re.sub(r"[^\w]", "_", identifier, flags=re.ASCII)


def _pick_columns(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    names = check_columns(frame.columns)
    if names == tuple(columns):
        return frame
    positions = match_columns(columns, names)
    if missing := [name for name in columns if name not in positions]:
        if not len(frame):
            return frame
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise InputError(f"Columns missing from x: {', '.join(map(repr, missing[:5]))}{more}.")
    picked = frame.take(list(positions.values()), axis=1)
    return picked if set(columns) <= set(names) else picked.set_axis(list(columns), axis=1)


def _within_float32(rows: Rows) -> bool:
    """A quick test, which may fail where `_too_large` finds nothing."""
    if isinstance(rows, pd.DataFrame):
        dtypes = rows.dtypes.tolist()
        if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(dtypes)):
            return _within_float32(rows.to_numpy())
        suspect = [i for i, dtype in enumerate(dtypes) if dtype.kind == "f" or dtype == np.object_]
        return not suspect or _within_float32(rows.take(suspect, axis=1).to_numpy())
    values = rows if isinstance(rows, np.ndarray) else rows.data
    if values.dtype == object:
        return pd.api.types.infer_dtype(values.ravel()) == "string"
    if values.dtype.kind != "f" or not values.size:
        return True
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return float(low) >= -_LARGEST and float(high) <= _LARGEST


def _too_large(rows: Rows) -> Any:
    def beyond(cell: Any) -> bool:
        return isinstance(cell, float | np.floating) and abs(float(cell)) > _LARGEST

    def test(cells: np.ndarray) -> np.ndarray:
        if cells.dtype == object:
            with np.errstate(invalid="ignore"):  # Comparing NaN sets the processor's flag.
                return np.vectorize(beyond, [bool])(cells)
        return np.abs(cells, dtype=np.float64) > _LARGEST

    return _on_stored(rows, test) if scipy.sparse.issparse(rows) else test(np.asarray(rows))


def _on_stored(rows: Any, test: Callable[[np.ndarray], np.ndarray]) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((test(rows.data), rows.indices, rows.indptr), rows.shape)


def _refuse(rows: Rows, bad: Any, what: str) -> None:
    """Names the first cell that is `bad`, if there is one."""
    places = np.transpose(bad.reshape(rows.shape[0], -1).nonzero())
    if len(places):
        row, column = places[0]
        name = repr(rows.columns[column]) if isinstance(rows, pd.DataFrame) else column
        raise InputError(f"x holds {what} in row {row}, column {name}.")
