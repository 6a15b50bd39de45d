"""CSV, TSV and their relatives, as people save them."""

import collections
import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from patching_jax.errors import InputError
from patching_jax.files import cells, header, limits, text
from patching_jax.files.table import Chunk, Options, Table, gather, positions

Record = tuple[int, list[str]]

# In a tie the comma loses, because it may be a decimal mark.
_SEPARATORS = "\t;|,"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_TOTALS = frozenset(["Total", "TOTAL", "Totals", "Grand Total", "Sum"])
_HEAD_LINES = 1000
_HEAD_CHARACTERS = 2**19
_VOTING_CELLS = 20_000


def open_delimited(path: Path, options: Options, expected: Collection[str] = ()) -> Table:
    """Works out the dialect of the file from its first lines. `expected` names help to."""
    encoding = text.inspect(path, options.encoding)
    head = _head(text.lines(path, encoding))
    separator = _separator(head, options.separator)
    sample = list(_records(path, head, separator, strict=False))
    if not sample:
        raise InputError(f"{path} is empty.")
    rows = [row for _, row in sample]
    width, _ = _usual_width(rows)
    limits.check_width(path, width - 1)
    start, named = header.find(rows, width, options.header, expected)
    first_line, first_row = sample[start]
    body = sample[start + named :]
    width = len(first_row) if named else width
    # A separator at the end of each line makes a column with no name and no values.
    while width > 1 and not any("".join(row[width - 1 : width]).strip() for row in rows[start:]):
        width -= 1

    def records() -> Iterator[Record]:
        totals, row = 0, [""]
        for line, row in _records(path, text.lines(path, encoding), separator, strict=True):
            # Files that were joined repeat their header.
            if line < first_line or (named and row == first_row):
                continue
            if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                raise _ragged(path, line, row, names, separator)
            totals += row[0] in _TOTALS
            yield line, row[:width]
        if totals == 1 and row[0] in _TOTALS:
            raise InputError(
                f"{path}, line {line}, column {names[0]!r}: the file ends in a row of totals "
                f"({row[0]!r}). Delete it."
            )

    def chunks() -> Iterator[Chunk]:
        return gather(records(), width)

    names = _column_names(first_row[:width]) if named else positions(width)
    decimal = options.decimal or _decimal_mark(path, body, names, separator)
    notes = []
    if start:
        notes.append(f"Skipped what stands above line {first_line} of {path.name}.")
    if encoding == text.FALLBACK_ENCODING and not options.encoding:
        notes.append(f"{path.name} is not UTF-8, and was read as Windows-1252 (see --encoding).")
    return Table(path, names, chunks, named=named, decimal=decimal, notes=tuple(notes))


def _head(lines: Iterable[str]) -> list[str]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if size > _HEAD_CHARACTERS * (1 if len(head) > 20 else 16):
            break
        if len(head) >= _HEAD_LINES and line.strip():
            break
    return head


def _records(path: Path, lines: Iterable[str], separator: str, strict: bool) -> Iterator[Record]:
    """The rows that are not blank, each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)) and not (len(row) == 1 and row[0].startswith("```")):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{path}, line {line}: a quote is left open or misplaced, or a cell is too long "
                f"({error})."
            ) from error


def _usual_width(rows: Sequence[list[str]]) -> tuple[int, int]:
    """The most common number of cells, the larger in a tie, and how many rows have it."""
    counts = collections.Counter(map(len, rows))
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _separator(head: Sequence[str], given: str | None) -> str:
    if given:
        separator = _SEPARATOR_NAMES.get(given, given)
        if len(separator) != 1 or separator in '"\r\n':
            raise InputError(f"--separator is one character, 'tab' or 'space', not {given!r}.")
        return separator
    if head and (declared := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', head[0])):
        return declared[1]

    def agreement(separator: str) -> int:
        rows = [row for _, row in _records(Path(), head, separator, strict=False)]
        _, count = _usual_width([row for row in rows if len(row) > 1])
        return count if 3 * count >= len(rows) else 0

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else max(", ", key=agreement)


def _column_names(row: list[str]) -> tuple[str, ...]:
    names = [cells.tidy(cell) for cell in row]
    names[0] = names[0].removeprefix("# ")  # numpy.savetxt writes its header as a comment.
    return tuple(name or f"Unnamed: {index}" for index, name in enumerate(names))


def _decimal_mark(path: Path, body: Sequence[Record], names: Sequence[str], separator: str) -> str:
    sample = itertools.islice((cell for _, row in body for cell in row), _VOTING_CELLS)
    points, commas, ambiguous = cells.decimal_votes(sample)
    if points or commas:
        return "," if commas > points else "."
    # Where semicolons separate, a point may well group thousands.
    doubtful = next((cell for cell in ambiguous if "," in cell or separator == ";"), None)
    if doubtful is None:
        return "."
    line, row = next(record for record in body if doubtful in record[1])
    column = names[min(row.index(doubtful), len(names) - 1)]
    raise InputError(
        f"{path}, line {line}, column {column!r}: {doubtful!r} may hold a decimal mark or group "
        "thousands. Give the file's decimal mark: --decimal=. or --decimal=,"
    )


def _ragged(
    path: Path, line: int, row: list[str], names: Sequence[str], separator: str
) -> InputError:
    counts = f"{path}, line {line} has {len(row)} cells where the table has {len(names)} columns"
    if len(row) < len(names):
        return InputError(f"{counts}: it ends before column {names[len(row)]!r}.")
    return InputError(
        f"{counts}: it goes on after column {names[-1]!r}. A cell that holds {separator!r} "
        "needs quotes."
    )
