"""Checks of what a user passes to the Python interface. They raise before any state changes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from patching_jax.errors import InputError, repeats

_LARGEST = float(np.finfo(np.float32).max)

Rows: TypeAlias = np.ndarray | pd.DataFrame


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
    """`x` as finite rows `[n, ...]` that fit `layout`, and `layout` with what `x` adds to it.

    A data frame stays one, so that it can hold text. Its columns are picked by name.
    """
    if isinstance(x, pd.DataFrame):
        layout = layout._replace(columns=layout.columns or check_columns(x.columns))
        rows = _pick_columns(x, layout.columns or ())
    else:
        rows = _as_array(x)
    if rows.ndim > 0 and len(rows) == 0:
        return rows, layout
    if rows.ndim < 2 or rows.size == 0:
        raise InputError(
            f"x must have the shape [rows, ...], not {list(rows.shape)}. "
            "Use x[None] for a single row, or x[:, None] for a single feature."
        )
    if layout.shape not in (None, rows.shape[1:]):
        raise InputError(
            f"Rows of x have the shape {list(rows.shape[1:])}, not {list(layout.shape or ())}."
        )
    _check_cells(rows)
    return rows, layout._replace(shape=rows.shape[1:])


def check_columns(names: Any) -> tuple[str, ...]:
    """Column names as text. None may occur twice."""
    columns = tuple(str(name) for name in names)
    if repeated := repeats(columns):
        raise InputError(f"The column {repeated[0]!r} occurs more than once.")
    return columns


def as_numbers(rows: Rows) -> np.ndarray:
    """Checked rows as a float32 array, for whatever cannot take text."""
    if isinstance(rows, pd.DataFrame):
        for name, dtype in rows.dtypes.items():
            if not pd.api.types.is_numeric_dtype(dtype):
                raise InputError(f"The column {name!r} holds {dtype} values, not numbers.")
    return np.asarray(rows, np.float32)


def check_budget(budget: Any, rows: int) -> int:
    """`budget` as a number of rows that can be picked from `rows`."""
    if isinstance(budget, bool) or not isinstance(budget, int | np.integer) or budget < 0:
        raise InputError(f"The budget must be a whole number, 0 or more, not {budget!r}.")
    if budget > rows:
        raise InputError(f"The budget is {budget:,}, but there are only {rows:,} rows.")
    return int(budget)


def _as_array(x: Any) -> np.ndarray:
    if np.ma.is_masked(x):
        raise InputError("x has masked values. Fill them, or drop their rows.")
    try:
        rows = np.asarray(x)
        if rows.dtype.kind in "OV":  # Python objects, or JAX's narrow floats.
            rows = rows.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"x must be an array of numbers or a data frame ({error}).") from error
    if rows.dtype.kind not in "biuf":
        raise InputError(f"x holds {rows.dtype} values, not numbers. Pass text in a data frame.")
    return rows


def _pick_columns(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    positions = {name: i for i, name in enumerate(check_columns(frame.columns))}
    missing = [name for name in columns if name not in positions]
    if missing and len(frame):
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise InputError(f"Columns missing from x: {', '.join(map(repr, missing[:5]))}{more}.")
    if missing or list(positions) == list(columns):
        return frame
    return frame.iloc[:, [positions[name] for name in columns]]


def _check_cells(rows: Rows) -> None:
    if isinstance(rows, pd.DataFrame):
        good = rows.notna().to_numpy(copy=True)
        numeric = np.array([pd.api.types.is_numeric_dtype(dtype) for dtype in rows.dtypes])
        numbers = rows if numeric.all() else rows.iloc[:, numeric]
        good[:, numeric] = np.abs(numbers.to_numpy(np.float64, na_value=np.nan)) <= _LARGEST
    elif float(rows.min()) >= -_LARGEST and float(rows.max()) <= _LARGEST:  # False for NaN.
        return
    else:
        good = np.abs(rows.reshape(len(rows), -1), dtype=np.float64) <= _LARGEST
    if not good.all():
        row, column = np.argwhere(~good)[0]
        name = repr(rows.columns[column]) if isinstance(rows, pd.DataFrame) else column
        raise InputError(
            f"x holds NaN, infinity or a number too large for float32 in row {row}, column {name}."
        )
