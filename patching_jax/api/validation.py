"""Checks of what a user passes to the Python interface. They raise before any state changes."""

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from patching_jax.errors import InputError

MAX_CLASSES = 1024
_LARGEST = float(np.finfo(np.float32).max)

Label: TypeAlias = str | int | bool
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
    if repeated := _repeated(columns):
        raise InputError(f"The column {repeated[0]!r} occurs more than once.")
    return columns


def as_numbers(rows: Rows) -> np.ndarray:
    """Checked rows as a float32 array, for whatever cannot take text."""
    if isinstance(rows, pd.DataFrame):
        for name, dtype in rows.dtypes.items():
            if not pd.api.types.is_numeric_dtype(dtype):
                raise InputError(f"The column {name!r} holds {dtype} values, not numbers.")
    return np.asarray(rows, np.float32)


def check_labels(y: Any, rows: int, what: str = "y") -> list[Label]:
    """`y`, one label for each of `rows` rows, as plain strings or whole numbers."""
    return check_some_labels(y, None, rows, what)[1]


def check_some_labels(
    y: Any, labelled: Any, rows: int, what: str = "y"
) -> tuple[np.ndarray, list[Label]]:
    """The bool mask `labelled` `[rows]`, all true if it is None, and the labels under it."""
    values = np.asarray(y, dtype=object)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{what} must be a list of labels, not of the shape {list(values.shape)}.")
    if len(values) != rows:
        raise InputError(f"x has {rows} rows, but {what} has {len(values)} labels.")
    mask = np.ones(rows, bool) if labelled is None or rows == 0 else np.asarray(labelled)
    if mask.dtype != bool or mask.shape != (rows,):
        raise InputError(f"labelled must be {rows} booleans, not {mask.dtype}{list(mask.shape)}.")
    return mask, [_as_label(values[row], f"{what}[{row}]") for row in np.flatnonzero(mask)]


def check_classes(classes: Any) -> tuple[Label, ...]:
    """A user's list of class names, in the given order."""
    if isinstance(classes, str | set | frozenset) or not hasattr(classes, "__len__"):
        raise InputError(f"classes must be a list of names, in order, not {classes!r}.")
    names = check_labels(list(classes), len(classes), "classes")
    if repeated := _repeated(names):
        raise InputError(f"The class {repeated[0]!r} occurs more than once in classes.")
    return to_slots(names, ())[1]


def to_slots(
    labels: Sequence[Label], classes: Sequence[Label], limit: int = MAX_CLASSES
) -> tuple[np.ndarray, tuple[Label, ...]]:
    """The int32 slot `[n]` of each label, and `classes` with new labels appended as they came."""
    slots = {name: slot for slot, name in enumerate(dict.fromkeys([*classes, *labels]))}
    if len(slots) > limit:
        raise InputError(f"The labels make {len(slots):,} classes; the limit is {limit:,}.")
    examples = {isinstance(name, str): name for name in reversed(slots)}
    if len(examples) > 1:
        raise InputError(
            f"Class names mix text ({examples[True]!r}) and numbers ({examples[False]!r}). "
            "Give the labels and the classes the same type."
        )
    return np.array([slots[label] for label in labels], np.int32), tuple(slots)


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


def _as_label(value: Any, where: str) -> Label:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, str | int):
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        raise InputError(f"{where} is missing ({value!r}). Leave out rows without a label.")
    raise InputError(f"{where} is {value!r}, but a label must be text or a whole number.")


def _repeated(names: Sequence[Any]) -> list[Any]:
    return [name for name, count in collections.Counter(names).items() if count > 1]
