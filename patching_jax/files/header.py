"""Finds where a table starts in the first rows of a file, and whether it names its columns.

The sniffers of DuckDB and CleverCSV take padded titles for headers, and know no expected names.
"""

import collections
import math
from collections.abc import Collection, Sequence

from patching_jax.files import cells
from patching_jax.files.table import LABEL_NAMES, positions

_MAX_TITLE_ROWS = 50
_VOTING_COLUMNS = 200
_VOTING_ROWS = 100


def find(
    rows: Sequence[list[str]], width: int, header: bool | None, expected: Collection[str]
) -> tuple[int, bool]:
    """The index of the table's first row, and whether that row is a header.

    Args:
        rows: The first rows of the file, without blank ones.
        width: The usual number of cells in a row.
        header: Whether there is a header, if the user has said.
        expected: Names that a header would hold.
    """
    top = rows[:_MAX_TITLE_ROWS]
    if header is not False and (known := _known_header(rows, width, expected)) is not None:
        return known, True
    body = [row for row in rows[len(top) // 2 :] if len(row) >= width][-_VOTING_ROWS:]
    first_data = next((i for i, row in enumerate(top) if _is_data(row, body, width)), len(top))
    # Titles and rows of group names hold fewer different words than the header does.
    sizes = [min(len(_names(row)), width) for row in top[:first_data]]
    if header is False or not sizes or max(sizes) <= _filled_width(body, width) / 2:
        return min(first_data, len(rows) - 1), bool(header)
    tied = [index for index, size in enumerate(sizes) if size == max(sizes)]
    # If the data has numbers, a later row of mere words is none of it, and the first was a title.
    if body and any(map(_is_number, body[-1])):
        tied = [index for index in tied if not any(map(_is_number, top[index]))][-1:] or tied
    return tied[0], True


def _known_header(rows: Sequence[list[str]], width: int, expected: Collection[str]) -> int | None:
    """The row that holds all `expected` names, or else a first row with a label's usual name."""
    top = [_names(row) if 2 * len(row) >= width else set() for row in rows[:_MAX_TITLE_ROWS]]
    wanted = {name.casefold() for name in expected}
    # Bare positions also occur as data. `query` writes them after a column named "row".
    if all(map(_is_number, wanted)):
        wanted.add("row")
    for index, names in enumerate(top):
        if expected and wanted <= names:
            return index
    usual = top[0].intersection(LABEL_NAMES)
    # A class may be named "target" too, but then the word recurs.
    recurs = any(usual & _names(row) for row in rows[1:_VOTING_ROWS])
    return 0 if usual and not recurs and len(top[0]) > width / 2 else None


def _names(row: list[str]) -> set[str]:
    return {cells.tidy(cell).casefold() for cell in row} - {""}


def _filled_width(body: Sequence[list[str]], width: int) -> int:
    return sum(any(row[column].strip() for row in body) for column in range(width))


def _is_data(row: list[str], body: Sequence[list[str]], width: int) -> bool:
    """Whether most cells of `row` are like the cells below them."""
    if len(row) <= width / 2:
        return False
    others = [other for other in body if other is not row]
    numbers = misplaced = votes = 0
    for column, cell in enumerate(row[: min(width, _VOTING_COLUMNS)]):
        below = collections.Counter(other[column].strip() for other in others)
        del below[""]
        usual = [value for value, _ in below.most_common(5)]
        if _is_number(cell):
            numbers += 1
        elif _is_missing(cell):
            continue
        elif 2 * sum(map(_is_number, usual)) > len(usual):
            misplaced += 1
        elif cell.strip() in below or below.total() >= 2 * len(below):
            votes += 1 if cell.strip() in below else -1
    if _counted(row) >= (2 if misplaced or votes < 0 else 4):
        return False
    # A row of rare categories is still data if its numbers stand where numbers belong.
    return (numbers > 0 and not misplaced) or numbers + votes > misplaced


def _counted(row: list[str]) -> int:
    """How far `row` counts 0, 1, 2, ..., as pandas names columns, with at most two other names."""
    numbers = [cell.strip() for cell in row if _is_number(cell)]
    counts_up = numbers == list(positions(len(numbers))) and len(numbers) >= len(row) - 2
    return len(numbers) if counts_up else 0


def _is_missing(cell: str) -> bool:
    return math.isnan(cells.number(cell) or 0)


def _is_number(cell: str) -> bool:
    return not _is_missing(cell) and any(cells.number(cell, mark) is not None for mark in ".,")
