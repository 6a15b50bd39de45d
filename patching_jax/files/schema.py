"""What each column of a table means. It is settled once, and kept with the state."""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from patching_jax.core import times
from patching_jax.core.errors import InputError
from patching_jax.files import cells, limits, one_hot
from patching_jax.files.options import Options
from patching_jax.files.table import LABEL_NAMES, Table

SAMPLE_ROWS = 10_000
MAX_CATEGORIES = 256
FEW_VALUES = 16

_SAMPLE_CELLS = 2**20
_FRACTION = re.compile(r"\d[.,]\d\d")
_QUANTITY = re.compile(r"[^\w\s]{0,2}\s?\d[\d.,\s]*[^\d]{0,8}")
_WHOLE = re.compile(r"\s*[-+]?\d+\s*")

# "filled": float32 and tidied categories, with each empty number filled, as in format 1.
# "gaps": the same with NaN for an empty number. "exact": types, precision and text unchanged.
Reading: TypeAlias = Literal["filled", "gaps", "exact"]


class Column(NamedTuple):
    """A feature: numbers of `dtype` with the median `fill`, or else text among `categories`."""

    name: str
    fill: float = 0.0
    categories: tuple[str, ...] | None = None
    dtype: str = "float64"


@dataclasses.dataclass(frozen=True)
class Schema:
    """How rows of cells become rows of features. Fields without a word are the first `Table`'s.

    Attributes:
        columns: The features, in the order in which the model takes them.
        label: The column of labels, if there is one.
        layout: Every column of the first file, for later files that are matched by position.
        left_out: The reason for each column that was found to be of no use.
        reading: What is done to the cells.
    """

    columns: tuple[Column, ...]
    label: str | None
    layout: tuple[str, ...]
    named: bool
    left_out: Mapping[str, str]
    row_shape: tuple[int, ...] | None = None
    base_classes: tuple[str, ...] = ()
    reading: Reading = "filled"

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the features."""
        return tuple(column.name for column in self.columns)

    @property
    def categories(self) -> tuple[tuple[str, ...] | None, ...]:
        """The known categories of each feature, or None where it is a number."""
        return tuple(column.categories for column in self.columns)

    def to_json(self) -> dict[str, Any]:
        """JSON values for `from_json`."""
        return vars(self) | {"columns": [column._asdict() for column in self.columns]}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Schema":
        """The schema that `to_json` gave `values` for."""

        def frozen(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}

        columns = [Column(**frozen(column)) for column in values["columns"]]
        return cls(**frozen({**values, "columns": columns}))


def infer(
    table: Table,
    options: Options,
    takes: Sequence[str] | int | None = None,
    reading: Reading = "filled",
    dtypes: Sequence[np.dtype | None] = (None,),
    whole: bool = False,
) -> Schema:
    """Settles the meaning of each column of a first file.

    Args:
        takes: The names or the number of the features, if a model exists already.
        reading: What is to be done to the cells. A base's stored outputs are always filled.
        dtypes: The type that a model needs, where that is known: one for all features, or for each.
        whole: Whether to look at all rows rather than the first `SAMPLE_ROWS`.
    """
    reading = "filled" if table.base_classes else reading
    sample = _sample(table, whole)
    forced = {table.find(name, "--categorical_columns") for name in options.categorical_columns}
    label, features = _roles(table, options, takes, forced)
    # An existing model decides what is of use, and may take a declared category as a number.
    keep_all = bool(table.row_shape) or isinstance(takes, Sequence) or takes == len(features)
    keep_all |= reading == "exact" and takes is None and dtypes[0] is None
    declared = table.categorical if takes is None and reading != "exact" else ()
    used = {table.names[index] for index in (*features, label) if index is not None}
    columns, left_out = [], {name: why for name, why in table.aside.items() if name not in used}
    for index, needed in zip(features, itertools.cycle(dtypes)):
        name, own = table.names[index], sample[:, index]
        column, useless = _column(table, name, own, index in forced or name in declared)
        if name == "Unnamed: 0" and (takes is None or not keep_all):
            left_out[name] = "row numbers"
        elif useless and not keep_all:
            left_out[name] = useless
        elif reading == "exact":
            columns.append(_exact(table, column, own, needed))
        else:
            columns.append(column)
    if not columns:
        raise InputError(
            f"{table.path} has no column to learn from, beside the label. Its columns were read "
            f"as {cells.listed(table.names)}; if that is wrong, give --separator."
        )
    width = one_hot.width([column.categories for column in columns])
    limits.check_width(table.path, width - len(table.base_classes))
    called = None if label is None else table.names[label]
    shape, classes = table.row_shape, table.base_classes
    return Schema((*columns,), called, table.names, table.named, left_out, shape, classes, reading)


def _sample(table: Table, whole: bool) -> np.ndarray:
    limit = math.inf if whole else min(SAMPLE_ROWS, _SAMPLE_CELLS // len(table.names))
    blocks, count = [], 0
    for chunk in table.chunks():
        blocks.append(chunk.cells)
        if (count := count + len(chunk.cells)) >= limit:
            break
    if not blocks:
        raise InputError(f"{table.path} has no rows.")
    return np.concatenate(blocks)[: int(min(count, limit))]


def _roles(
    table: Table, options: Options, takes: Sequence[str] | int | None, forced: set[int]
) -> tuple[int | None, list[int]]:
    """The positions of the label and of the features."""
    unused = set(map(table.seek, (options.time_column, options.weight_column, options.id_column)))
    unused |= {table.find(name, "--ignore_columns") for name in options.ignore_columns}
    unused |= {index for index, name in enumerate(table.names) if name in table.aside} - forced
    free = [index for index in range(len(table.names)) if index not in unused]
    if table.row_shape:
        return None, free
    fixed = []
    if isinstance(takes, Sequence) and (table.named or len(table.matching(takes)) == len(takes)):
        fixed = table.locate(takes)
    count = len(takes) if isinstance(takes, Sequence) else takes
    segments = set(table.matching(options.segment_columns).values())
    if count and len(set(free) - segments) > count:  # The model has no room for them.
        free = sorted(set(free) - segments)
    others = sorted(set(free) - set(fixed) - segments)
    usual = [index for index in table.matching(LABEL_NAMES).values() if index in others]
    label = table.label
    if label is None and options.label_column:
        label = table.find(options.label_column, "--label_column")
    if label is None and (usual or (others and (fixed or len(free) != count))):
        label = usual[0] if usual else others[-1]
    return label, fixed or [index for index in free if index != label]


def _column(table: Table, name: str, sample: np.ndarray, categorical: bool) -> tuple[Column, str]:
    """The column that `sample` `[n]` is from, and why it is of no use, if so."""
    numbers, words = cells.numbers(sample, table.decimal)
    if not (categorical or words.any()):
        if len(finite := numbers[np.isfinite(numbers)]):
            return Column(name, float(np.median(finite))), ""
        return Column(name), "empty"
    names = cells.names(sample)
    counts = collections.Counter(names)
    column = Column(name, categories=tuple(sorted(dict(counts.most_common(MAX_CATEGORIES)))))
    if categorical:
        return column, ""
    texts, present = names[words], np.sum(words | ~np.isnan(numbers))
    declared = name in table.dtypes and not table.dtypes[name].hasobject
    if declared or _are_numbers(texts, len(counts), present):
        return Column(name), ""  # Encoding will name the first cell that is no number.
    if sum(map(times.is_date, texts)) > present / 2:
        return column, "dates"
    return column, "ids or free text" if len(counts) > max(FEW_VALUES, 0.8 * present) else ""


def _are_numbers(texts: np.ndarray, distinct: int, present: int) -> bool:
    """Whether a column is numbers with faults, given its `texts` among `present` cells."""
    quantities = [text for text in texts if _QUANTITY.fullmatch(text) and not times.is_date(text)]
    # Doors: 2, 3, 4, "more". A stray word in a column of numbers is rarer than that.
    few = distinct <= min(FEW_VALUES, present / 2) and len(texts) >= max(2, present / 20)
    if few and not any(_FRACTION.search(text) for text in quantities):
        return False
    return present - len(texts) + len(quantities) > present / 2


def _exact(table: Table, column: Column, sample: np.ndarray, needed: np.dtype | None) -> Column:
    """`column` as a model needs it, or as the file declares it, or as pandas reads `sample`."""
    name, is_text = column.name, column.categories is not None
    if (declared := table.dtypes.get(name)) is not None and declared.hasobject:
        is_text, declared = is_text or needed is None, None
    if needed is None:  # A stray word among numbers is a fault, which encoding will name.
        is_text |= cells.numbers(sample, table.decimal)[1].sum() > max(1, len(sample) / 20)
    elif is_text and not needed.hasobject:
        raise InputError(
            f"{table.path}, column {name!r} holds text, and the model takes numbers. "
            "Encode it as in training, or name it in --ignore_columns."
        )
    if is_text or (needed is not None and needed.hasobject):
        return Column(name, categories=())  # The model knows its own categories.
    if not (dtype := sample.dtype if declared is None else declared).hasobject:
        return Column(name, dtype=dtype.name)
    if all(_WHOLE.fullmatch(str(cell)) for cell in sample):
        return Column(name, dtype="int64")
    truths = all(str(cell).strip().lower() in ("true", "false") for cell in sample)
    return Column(name, dtype="bool" if truths else "float64")
