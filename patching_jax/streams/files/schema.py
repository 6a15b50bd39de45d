"""What each column of a table means. It is settled once, and kept with the state."""

import collections
import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from patching_jax.errors import InputError, check_choice
from patching_jax.streams.files import cells, limits
from patching_jax.streams.files.table import Options, Table

SAMPLE_ROWS = 10_000
MAX_CATEGORIES = 256
# Categories without a slot of their own are hashed into these, so that new ones can be learned.
SPARE_SLOTS = 32

_SAMPLE_CELLS = 2**20
_FEW_VALUES = 16
_LABEL_NAMES = ("label", "class", "target")
_DATE = re.compile(r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[ -][^\W\d]{3,9}[ -]\d{2,4})([ T].*)?")
_QUANTITY = re.compile(r"[^\w\s]{0,2}\s?\d[\d.,\s]*[^\d]{0,8}")


class Column(NamedTuple):
    """A feature: numbers, whose gaps take `fill`, or else `categories`, which are one-hot."""

    name: str
    fill: float = 0.0
    categories: tuple[str, ...] | None = None


@dataclasses.dataclass(frozen=True)
class Schema:
    """How rows of cells become rows of numbers.

    Attributes:
        columns: The features, in the order in which the model takes them.
        label: The column of labels, if there is one.
        layout: Every column of the first file, for later files that are matched by position.
        named: Whether the first file named its columns.
        left_out: The reason for each column that was found to be of no use.
        row_shape: The shape of a row, if it is an array's.
        base_classes: If the last features are a base's probabilities, the class of each.
    """

    columns: tuple[Column, ...]
    label: str | None
    layout: tuple[str, ...]
    named: bool
    left_out: Mapping[str, str]
    row_shape: tuple[int, ...] | None = None
    base_classes: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        """The numbers in an encoded row."""
        slots = [len(column.categories) for column in self.columns if column.categories is not None]
        return len(self.columns) - len(slots) + sum(slots) + SPARE_SLOTS * bool(slots)

    def to_json(self) -> dict[str, Any]:
        """JSON values for `from_json`."""
        return {**vars(self), "columns": [column._asdict() for column in self.columns]}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """The schema that `to_json` gave `values` for."""

        def frozen(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}

        columns = tuple(Column(**frozen(column)) for column in values["columns"])
        return cls(**frozen(values) | {"columns": columns})


def infer(table: Table, options: Options, whole: bool = False, prune: bool = True) -> Schema:
    """Settles the meaning of each column.

    Args:
        table: The first file.
        options: What the user has said about it.
        whole: Whether to look at all rows rather than the first `SAMPLE_ROWS`.
        prune: Whether to leave out columns of dates, of ids and of nothing.
    """
    sample = _sample(table, whole)
    label = None if table.row_shape else _label(table, options.label_column)
    ignored = {find(table, name, "--ignore_columns") for name in options.ignore_columns}
    if ignored and table.row_shape:
        raise InputError(f"--ignore_columns is for tables, and {table.path} holds arrays.")
    forced = {find(table, name, "--categorical_columns") for name in options.categorical_columns}
    columns, left_out = [], {}
    for index, name in enumerate(table.names):
        if index == label or index in ignored:
            continue
        if index == 0 and name == "Unnamed: 0":
            left_out[name] = "row numbers"
            continue
        categorical = index in forced or name in table.categorical
        column, useless = _column(name, sample[:, index], table.decimal, categorical)
        if useless and prune and not table.row_shape:
            left_out[name] = useless
        else:
            columns.append(column)
    if not columns:
        raise InputError(
            f"{table.path} has no column to learn from, beside the label. Its columns were read "
            f"as {_some(table.names)}; if that is wrong, give --separator."
        )
    label_name = None if label is None else table.names[label]
    schema = Schema(
        tuple(columns),
        label_name,
        table.names,
        table.named,
        left_out,
        table.row_shape,
        table.base_classes,
    )
    limits.check_width(table.path, schema.width - len(table.base_classes))
    return schema


def find(table: Table, wanted: str, flag: str) -> int:
    """The position of the column that the value `wanted` of `flag` names or counts."""
    index = by_name(table).get(
        cells.tidy(wanted), by_name(table).get(cells.tidy(wanted).casefold())
    )
    if index is not None:
        return index
    width = len(table.names)
    if re.fullmatch(r"-?\d{1,9}", wanted) and -width <= int(wanted) < width:
        return int(wanted) % width
    if not table.named:
        raise InputError(
            f"{table.path} has no header, so {flag}={wanted} must be a position from 0 to "
            f"{width - 1}, or -1 for the last column. If it does have a header, give --header."
        )
    if width <= 30:
        check_choice(f"column of {table.path} in {flag}:", wanted, table.names)
    raise InputError(f"{table.path} has no column {wanted!r} ({flag}), only {_some(table.names)}.")


def by_name(table: Table) -> dict[str, int]:
    """The position of each column by its name, and by its folded name where that is its own."""
    counts = collections.Counter(name.casefold() for name in table.names)
    exact = {name: index for index, name in enumerate(table.names)}
    return {n.casefold(): i for n, i in exact.items() if counts[n.casefold()] == 1} | exact


def _some(names: tuple[str, ...]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:8]) + (" and more" * (len(names) > 8))


def _sample(table: Table, whole: bool) -> np.ndarray:
    limit = math.inf if whole else min(SAMPLE_ROWS, _SAMPLE_CELLS // len(table.names))
    blocks, count = [], 0
    for chunk in table.chunks():
        blocks.append(chunk.cells)
        count += len(chunk.cells)
        if count >= limit:
            break
    if not blocks:
        raise InputError(f"{table.path} has no rows.")
    return np.concatenate(blocks)[: int(min(count, limit))]


def _label(table: Table, wanted: str | None) -> int:
    if wanted:
        return find(table, wanted, "--label_column")
    known = by_name(table)
    return next((known[name] for name in _LABEL_NAMES if name in known), len(table.names) - 1)


def _column(name: str, sample: np.ndarray, decimal: str, categorical: bool) -> tuple[Column, str]:
    """The column that `sample` `[n]` is from, and why it is of no use, if so."""
    if categorical:
        return _categories(name, collections.Counter(cells.names(sample))), ""
    numbers = cells.plain_numbers(sample, decimal)
    if numbers is None:
        parsed = [cells.number(cell, decimal) for cell in sample]
        numbers = np.array([value for value in parsed if value is not None])
        texts = cells.names(sample[[value is None for value in parsed]])
        counts = collections.Counter(cells.names(sample))
        present = len(texts) + np.count_nonzero(~np.isnan(numbers))
        if len(texts) and not _are_numbers(texts, len(counts), present):
            return _categories(name, counts), _uselessness(texts, len(counts), present)
        if len(texts):  # Encoding will name the first cell that is no number.
            return Column(name), ""
    numbers = numbers[np.isfinite(numbers)]
    return (
        (Column(name, float(np.median(numbers))), "") if len(numbers) else (Column(name), "empty")
    )


def _are_numbers(texts: np.ndarray, distinct: int, present: int) -> bool:
    """Whether a column is numbers with faults, given its `texts` among `present` cells."""
    # Doors: 2, 3, 4, "more". A stray word in a column of numbers is rarer than that.
    if distinct <= min(_FEW_VALUES, present / 2) and len(texts) >= max(2, present / 20):
        return False
    quantities = sum(bool(_QUANTITY.fullmatch(t)) and not _DATE.fullmatch(t) for t in texts)
    return present - len(texts) + quantities > present / 2


def _uselessness(texts: np.ndarray, distinct: int, present: int) -> str:
    if sum(bool(_DATE.fullmatch(text)) for text in texts) > present / 2:
        return "dates"
    return "ids or free text" if distinct > max(_FEW_VALUES, 0.8 * present) else ""


def _categories(name: str, counts: collections.Counter[str]) -> Column:
    return Column(name, categories=tuple(sorted(dict(counts.most_common(MAX_CATEGORIES)))))
