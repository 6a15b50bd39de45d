"""Finds where a table starts in the first rows of a file, and whether it names its columns."""

import collections
import math
from collections.abc import Collection, Sequence

from patching_jax.streams.files import cells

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
    wanted = {name.casefold() for name in expected}
    # Bare positions also occur as data. `query` writes them after a column named "row".
    if all(map(_is_number, wanted)):
        wanted.add("row")
    if header is not False and expected:
        for index, row in enumerate(top):
            if wanted <= _names(row) and len(row) > width / 2:
                return index, True
    body = [row for row in rows[len(top) // 2 :] if len(row) >= width][-_VOTING_ROWS:]
    first_data = next((i for i, row in enumerate(top) if _is_data(row, body, width)), len(top))
    # Titles and rows of group names hold fewer different words than the header does.
    sizes = [len(_names(row)) for row in top[:first_data]]
    if header is not False and sizes and max(sizes) > _filled_width(body, width) / 2:
        return sizes.index(max(sizes)), True
    return min(first_data, len(rows) - 1), bool(header)


def _names(row: list[str]) -> set[str]:
    return {cells.tidy(cell).casefold() for cell in row} - {""}


def _filled_width(body: Sequence[list[str]], width: int) -> int:
    return sum(any(row[column].strip() for row in body) for column in range(width))


def _is_data(row: list[str], body: Sequence[list[str]], width: int) -> bool:
    """Whether most cells of `row` are like the cells below them."""
    if len(row) <= width / 2 or _counts_up(row):
        return False
    others = [other for other in body if other is not row]
    votes = 0
    for column, cell in enumerate(row[: min(width, _VOTING_COLUMNS)]):
        below = collections.Counter(other[column].strip() for other in others)
        del below[""]
        if _is_missing(cell):
            continue
        usual = [value for value, _ in below.most_common(5)]
        if _is_number(cell):
            votes += 1
        elif 2 * sum(map(_is_number, usual)) > len(usual):
            votes -= 1
        elif cell.strip() in below or below.total() >= 2 * len(below):
            votes += 1 if cell.strip() in below else -1
    return votes > 0


def _counts_up(row: list[str]) -> bool:
    """Whether `row` is 0, 1, 2, ..., as pandas names columns, and at most two other names."""
    numbers = [cell.strip() for cell in row if _is_number(cell)]
    counted = numbers == [str(index) for index in range(len(numbers))]
    return counted and len(numbers) >= max(4, len(row) - 2)


def _is_missing(cell: str) -> bool:
    return math.isnan(cells.number(cell) or 0)


def _is_number(cell: str) -> bool:
    return not _is_missing(cell) and any(cells.number(cell, mark) is not None for mark in ".,")
