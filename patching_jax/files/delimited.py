"""Tables as people save them, with titles above and blank rows within: CSV, TSV and workbooks."""

import csv
import itertools
import re
import statistics
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from patching_jax.core.errors import InputError
from patching_jax.files import cells, header, limits, text
from patching_jax.files.options import Options
from patching_jax.files.table import LABEL_NAMES, Record, Table, gather, positions

# Priors for CleverCSV's score: the commoner a character is inside cells, the less it counts.
_ODDS = {"\t": 1.4, ";": 1, "|": 1, ",": 0.7, " ": 0.3}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_TOTALS = frozenset(["Total", "TOTAL", "Totals", "Grand Total", "Sum"])
_HEAD_LINES = 1000
_HEAD_CHARACTERS = 2**19
_VOTING_CELLS, _CLEAR_LEAD = 20_000, 200


def open_delimited(path: Path, options: Options, expected: Collection[str] = ()) -> Table:
    """Works out the dialect of the file from its first lines. `expected` names help to."""
    encoding = text.inspect(path, options.encoding)
    head = list(_head(text.lines(path, encoding)))
    separator = _separator(head, options.separator, expected)
    quoted = separator != "\t" or not _has_stray_quotes(text.lines(path, encoding))
    dialect = {"delimiter": separator, "quoting": csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE}
    notes = []
    if not quoted:
        notes.append(f"{path.name} has stray quotes, so all its quotes were kept as text.")
    if encoding == "Windows-1252" and not options.encoding:
        notes.append(f"{path.name} is not UTF-8, and was read as Windows-1252 (see --encoding).")

    def read() -> Iterator[Record]:
        return _records(path, text.lines(path, encoding), dialect, strict=True)

    sample = list(_records(path, head, dialect, strict=False))
    return _table(path, sample, read, separator, options, expected, notes)


def open_workbook(path: Path, options: Options, expected: Collection[str] = ()) -> Table:
    """The longest sheet of an XLSX file, with the values that its formulas had when saved."""
    import openpyxl  # Slow to import.

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Many programs state them wrongly.
                sheets[sheet.title] = list(sheet.values)
        title, rows = max(sheets.items(), key=lambda item: sum(map(any, item[1])))
    except Exception as error:  # openpyxl lets through whatever its parsers raise.
        raise InputError(f"{path} cannot be read as a workbook ({error}).") from error
    limits.check_width(path, (width := max(map(len, rows), default=0)) - 1)
    texts = (["" if v is None else str(v) for v in row] + [""] * (width - len(row)) for row in rows)
    held = [(line, row) for line, row in enumerate(texts, 1) if "".join(row).strip()]
    notes = [f"Read only the longest sheet of {path.name}, {title!r}."] * (len(sheets) > 1)
    return _table(path, held[:_HEAD_LINES], lambda: held, "", options, expected, notes)


def _table(
    path: Path,
    sample: Sequence[Record],
    read: Callable[[], Iterable[Record]],
    separator: str,
    options: Options,
    expected: Collection[str],
    notes: list[str],
) -> Table:
    """The table among the records that `read` gives, of which `sample` are the first."""
    if not sample:
        raise InputError(f"{path} is empty.")
    rows = [row for _, row in sample]
    width = max(statistics.multimode(map(len, rows)))
    limits.check_width(path, width - 1)
    start, named = header.find(rows, width, options.header, expected)
    first_line, first_row = sample[start]
    body = sample[start + named :]
    width = len(first_row) if named else width
    # A separator at the end of each line makes a column with no name and no values.
    while width > 1 and not any("".join(row[width - 1 : width]).strip() for row in rows[start:]):
        width -= 1
    # numpy.savetxt writes its header as a comment.
    given = [cells.tidy(first_row[0]).removeprefix("# "), *map(cells.tidy, first_row[1:width])]
    names = (*(n or f"Unnamed: {i}" for i, n in enumerate(given)),) if named else positions(width)
    labels = {n.casefold() for n in (*LABEL_NAMES, options.label_column, options.known_label) if n}
    ends_in_label = named and bool(labels & {names[-1].casefold(), "-1"})
    # A short line that ends in one of these has its label, and lacks another cell.
    full = [row[:width] for _, row in body if len(row) >= width > 1]
    classes = {row[-1] for row in full} - {row[-2] for row in full}

    def records() -> Iterator[Record]:
        totals, row = 0, [""]
        for line, row in read():
            # Files that were joined repeat their header.
            if line < first_line or (named and row == first_row):
                continue
            if len(row) == width - 1 and ends_in_label and row[-1] not in classes:
                row = [*row, ""]
            if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                fault = f"it goes on after column {names[-1]!r}."
                fault += f" A cell that holds {separator!r} needs quotes." * bool(separator)
                raise InputError(
                    f"{path}, line {line} has {len(row)} cells for {width} columns: "
                    + (f"it ends before column {names[len(row)]!r}." if len(row) < width else fault)
                )
            totals += row[0] in _TOTALS
            yield line, row[:width]
        if totals == 1 and row[0] in _TOTALS:
            raise InputError(
                f"{path}, line {line}, column {names[0]!r}: the file ends in a row of totals "
                f"({row[0]!r}). Delete it."
            )

    decimal = options.decimal or _decimal_mark(path, body, names, separator)
    notes += [f"Skipped what stands above line {first_line} of {path.name}."] * bool(start)
    return Table(path, names, lambda: gather(records(), width), named, decimal=decimal, notes=notes)


def _head(lines: Iterable[str]) -> Iterator[str]:
    size = 0
    for count, line in enumerate(lines, 1):
        yield line
        size += len(line)
        enough = count >= _HEAD_LINES and line.strip()
        if enough or size > _HEAD_CHARACTERS * (1 if count > 20 else 16):
            return


def _records(
    path: Path, lines: Iterable[str], dialect: dict[str, Any], strict: bool
) -> Iterator[Record]:
    """The rows that are not blank, each with the line on which it starts."""
    reader = csv.reader(lines, skipinitialspace=True, strict=strict, **dialect)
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


def _has_stray_quotes(lines: Iterable[str]) -> bool:
    """Whether a file with tabs has quotes that are mere text, as the TSV standard has it.

    Excel and pandas do quote their cells, but where they leave a quote open, that line or a
    neighbour is short of tabs.
    """
    filled = itertools.chain([""], filter(str.strip, lines), [""])
    most = 1
    for (before, line), (_, after) in itertools.pairwise(itertools.pairwise(filled)):
        most = max(most, line.count("\t"))
        if '"' in line and all(s.count("\t") == most for s in (before, line, after) if s):
            try:
                next(csv.reader([line], delimiter="\t", skipinitialspace=True, strict=True))
            except csv.Error:
                return True
    return False


def _separator(head: Sequence[str], given: str | None, expected: Collection[str]) -> str:
    if given:
        separator = _SEPARATOR_NAMES.get(given, given)
        if len(separator) != 1 or separator in '"\r\n':
            raise InputError(f"--separator is one character, 'tab' or 'space', not {given!r}.")
        return separator
    if head and (declared := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', head[0])):
        return declared[1]
    for separator in _ODDS if head and len(expected) > 1 else ():
        if {cell.strip('"\r\n') for cell in head[0].split(separator)}.issuperset(expected):
            return separator
    from clevercsv.detect_pattern import SimpleDialect, pattern_score  # Slow to import.

    sample = "".join(filter(str.strip, head))
    dialects = [("\t", ""), *((separator, '"') for separator in _ODDS)]
    scores = {d: _ODDS[d[0]] * pattern_score(sample, SimpleDialect(*d, "")) for d in dialects}
    return max(dialects, key=scores.__getitem__)[0]


def _decimal_mark(path: Path, body: Sequence[Record], names: Sequence[str], separator: str) -> str:
    """The mark that more cells need. Raises if none needs one, and some would change with it."""
    lead, doubtful = 0, []
    placed = ((line, *pair) for line, row in body for pair in zip(names, row, strict=False))
    for line, name, cell in itertools.islice(placed, _VOTING_CELLS):
        if "." in cell or "," in cell:
            as_point, as_comma = (cells.number(cell, mark) is not None for mark in ".,")
            if abs(lead := lead + as_point - as_comma) >= _CLEAR_LEAD:
                break
            # Where semicolons separate, a point may well group thousands.
            if as_point and as_comma and ("," in cell or separator == ";"):
                doubtful.append(f"{path}, line {line}, column {name!r}: {cell!r}")
    if doubtful and not lead:
        raise InputError(
            f"{doubtful[0]} may hold a decimal mark or group thousands. Give the file's decimal "
            "mark: --decimal=. or --decimal=,"
        )
    return "," if lead < 0 else "."
