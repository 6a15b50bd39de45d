"""What every tabular format is read into, before any column has a meaning."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patching_jax.core import validation
from patching_jax.core.errors import InputError, check_choice, repeats
from patching_jax.files import cells, limits

LABEL_NAMES = ("label", "class", "target")

Record = tuple[int, list[str]]  # A line's number, and its cells.

_CHUNK_CELLS = 2**18
_CHUNK_ROWS = 4096


class Chunk(NamedTuple):
    """Consecutive rows of a table.

    Attributes:
        cells: `[n, columns]`, numbers, or objects that are each a string or a number. Text is as
            the file has it. An empty cell is NaN or "".
        places: `[n]`, where the user finds each row: its line, or its position from 0.
        labels: `[n]`, if they are kept apart from the columns.
    """

    cells: np.ndarray
    places: np.ndarray
    labels: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Table:
    """An open file of rows, which can be read any number of times.

    Attributes:
        names: Its columns; "0", "1" and so on unless it is `named`.
        chunks: Reads the rows from the start.
        unit: What `Chunk.places` counts.
        decimal: The decimal mark of numbers written as text.
        categorical: The columns that the file declares to hold categories.
        dtypes: The type that it declares for a column's values: object for text. Cells hold
            integers as floats where that is exact, and truth values as "True" and "False".
        aside: Why a column is neither a feature nor the label, unless it is asked for by name.
        row_shape: The shape of a row, in a format of arrays. Its labels are not among the columns.
        base_classes: If the last columns are a base's probabilities, the class of each.
        notes: What the user should know about how the file was read.
        label: The position of the labels, if they were joined to it.
        weights: `[n]`, in a format that gives its rows weights.
    """

    path: Path
    names: tuple[str, ...]
    chunks: Callable[[], Iterator[Chunk]]
    named: bool = True
    unit: str = "line"
    decimal: str = "."
    categorical: frozenset[str] = frozenset()
    dtypes: Mapping[str, np.dtype] = dataclasses.field(default_factory=dict)
    aside: Mapping[str, str] = dataclasses.field(default_factory=dict)
    row_shape: tuple[int, ...] | None = None
    base_classes: tuple[str, ...] = ()
    notes: Sequence[str] = ()
    label: int | None = None
    weights: np.ndarray | None = None

    def __post_init__(self) -> None:
        limits.check_width(self.path, len(self.names) - len(self.base_classes))
        for name in repeats(self.names):
            count = self.names.count(name)
            raise InputError(f"{self.path} has {count} columns named {name!r}. Rename them.")

    def refuse(self, place: int, column: int, fault: str) -> InputError:
        """The error for one cell."""
        where = f"{self.path}, {self.unit} {place}, column {self.names[column]!r}"
        return InputError(f"{where}: {fault}")

    def matching(self, names: Sequence[str]) -> dict[str, int]:
        """The position of each of `names` that is here, in any case or as an exporter renames."""
        counts = collections.Counter(map(str.casefold, self.names))
        folded = {n.casefold(): i for i, n in enumerate(self.names) if counts[n.casefold()] == 1}
        exact = validation.match_columns(names, self.names)
        found = {name: exact.get(name, folded.get(cells.tidy(name).casefold())) for name in names}
        return {name: index for name, index in found.items() if index is not None}

    def first(self, *names: str | None) -> int | None:
        """The position of the first of `names` that is here."""
        return next(iter(self.matching(list(filter(None, names))).values()), None)

    def locate(self, names: Sequence[str]) -> list[int]:
        """The positions of the columns `names`, all of which a model needs."""
        found = self.matching(names)
        if absent := cells.listed([name for name in names if name not in found]):
            raise InputError(f"{self.path} lacks columns that the model needs: {absent}.")
        return [found[name] for name in names]

    def seek(self, wanted: str | None) -> int | None:
        """The position of the column that the value of a flag names or counts, if it is here."""
        if wanted is None or self.row_shape:
            return None
        found, width = self.first(cells.tidy(wanted)), len(self.names)
        counts = re.fullmatch(r"-?\d{1,9}", wanted) and -width <= int(wanted) < width
        return int(wanted) % width if found is None and counts else found

    def find(self, wanted: str, flag: str) -> int:
        """As `seek`, for a column that must be here."""
        if (found := self.seek(wanted)) is not None:
            return found
        if self.row_shape:
            raise InputError(f"{flag} is for tables, and {self.path} holds arrays.")
        if not self.named:
            raise InputError(
                f"{self.path} has no header, so {flag}={wanted} must be a position from 0 to "
                f"{len(self.names) - 1}, or -1 for the last. If it has a header, give --header."
            )
        if len(self.names) <= 30:
            check_choice(f"column of {self.path} in {flag}:", wanted, self.names)
        raise InputError(
            f"{self.path} has no column {wanted!r} ({flag}), only {cells.listed(self.names)}."
        )

    def column(self, index: int) -> tuple[np.ndarray, ...]:
        """A whole column's cells and their places, each `[n]`."""
        parts = [(chunk.cells[:, index].copy(), chunk.places) for chunk in self.chunks()]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))


def positions(width: int) -> tuple[str, ...]:
    """The names of columns that have none."""
    return tuple(map(str, range(width)))


def chunk_rows(width: int) -> int:
    """How many rows of `width` cells to hold at a time."""
    return max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // max(width, 1)))


def gather(records: Iterable[Record], width: int) -> Iterator[Chunk]:
    """Chunks of `records`, each a line number and `width` strings."""
    records = iter(records)
    while some := list(itertools.islice(records, chunk_rows(width))):
        lines, rows = zip(*some, strict=True)
        yield Chunk(np.array(rows, dtype=object), np.array(lines))
