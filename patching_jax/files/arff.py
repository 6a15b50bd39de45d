"""Weka's ARFF, dense and sparse. SciPy's reader takes neither sparse rows nor chunks."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from patching_jax.core.errors import InputError
from patching_jax.files import cells, limits, text
from patching_jax.files.options import Options
from patching_jax.files.table import Record, Table, gather

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*")
_VALUE = re.compile(rf"""((?:[^,'"]+|{_QUOTED}|[^,])*),""")
_WORD = re.compile(rf"{_QUOTED}|[^\s,]+")
_WEIGHT = re.compile(r",\s*\{([^{}]*)\}$")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_TYPES = {"numeric": float, "real": float, "integer": np.int64, "string": object, "date": object}


def open_arff(path: Path, options: Options) -> Table:
    """Reads the declarations at the top of the file, and the rows' weights."""
    encoding = text.inspect(path, options.encoding)

    def statements(after: int = 0) -> Iterator[tuple[int, str]]:
        for line, content in enumerate(text.lines(path, encoding), 1):
            content = _BEFORE_COMMENT.findall(content)[0] if "%" in content else content
            if line > after and content.strip().strip(","):
                yield line, content.strip()

    names: list[str] = []
    omitted = []  # What a sparse row means by leaving each out.
    nominal, dtypes, aside = {}, {}, {}
    for start, content in statements():
        if content.lower().startswith("@data"):
            break
        if not content.lower().startswith("@attribute"):
            continue
        if not (match := _ATTRIBUTE.fullmatch(content)):
            raise InputError(f"{path}, line {start}: an @attribute needs a name and a type.")
        name, kind = cells.tidy(_unquote(match[1])), match[2]
        if kind.startswith("{") and kind.endswith("}"):
            # Weka parts values by spaces as well, where other programs leave "New York" unquoted.
            parts, words = _VALUE.findall(kind[1:-1] + ","), _WORD.findall(kind[1:-1])
            values = list(map(_unquote, parts + words if len(parts) > 1 else words + parts))
            nominal[len(names)] = {*map(cells.name, values), ""}
            omitted.append(values[0])
        elif known := re.match("|".join(_TYPES), kind.lower()):
            dtypes[name] = np.dtype(_TYPES[known[0]])
            if known[0] == "date":
                aside[name] = "dates"
            omitted.append("" if dtypes[name].hasobject else "0")
        else:
            raise InputError(f"{path}, line {start}, column {name!r}: {kind!r} is not supported.")
        names.append(name)
        limits.check_width(path, len(names))
    else:
        raise InputError(f"{path} has no @data line, so it is not an ARFF file.")
    if not names:
        raise InputError(f"{path} declares no @attribute.")

    def records() -> Iterator[Record]:
        for line, content in statements(start):
            where, content = f"{path}, line {line}", _WEIGHT.sub("", content)
            sparse = content.startswith("{")
            row = _sparse(where, content, omitted) if sparse else _dense(where, content, names)
            for column, values in nominal.items():
                if row[column] not in values and cells.name(row[column]) not in values:
                    if row[column] != "?":
                        fault = "is not among the values that its @attribute line declares."
                        raise table.refuse(line, column, f"{row[column]!r} {fault}")
                    row[column] = ""
            yield line, row

    def weight(line: int, content: str) -> float:
        value = cells.number(found[1]) if (found := _WEIGHT.search(content)) else 1.0
        if value is None or not 0 <= value < np.inf:
            raise InputError(f"{path}, line {line}: a weight is a number, 0 or more.")
        return value

    weights = np.fromiter((weight(*statement) for statement in statements(start)), float)
    table = Table(
        path,
        tuple(names),
        lambda: gather(records(), len(names)),
        categorical=frozenset(names[column] for column in nominal),
        dtypes=dtypes,
        aside=aside,
        weights=weights if (weights != 1).any() else None,
    )
    return table


def _dense(where: str, content: str, names: Sequence[str]) -> list[str]:
    values, width = _VALUE.findall(content + ","), len(names)
    if len(values) < width and (len(words := _WORD.findall(content)) == width or len(values) == 1):
        values = words
    if len(row := list(map(_unquote, values))) < width or any(row[width:]):
        fault = "ends before" if len(row) < width else "goes on after"
        raise InputError(
            f"{where} has {len(row)} values for {width} attributes: it {fault} column "
            f"{names[min(len(row), width - 1)]!r}."
        )
    return row[:width]


def _sparse(where: str, content: str, omitted: Sequence[str]) -> list[str]:
    if not (content := content.rstrip(", ")).endswith("}"):
        raise InputError(f"{where}: the sparse row has no closing brace.")
    row, inner = list(omitted), content[1:-1]
    pairs, words = _VALUE.findall(inner + ","), _WORD.findall(inner)
    if len(pairs) == 1 and len(words) % 2 == 0 and all(map(str.isdecimal, words[::2])):
        pairs = [f"{index} {value}" for index, value in zip(words[::2], words[1::2], strict=True)]
    for pair in filter(None, map(str.strip, pairs)):
        if not (match := re.fullmatch(r"(\d{1,9})\s+(.+)", pair)) or int(match[1]) >= len(row):
            fault = f"is not a column from 0 to {len(row) - 1} and its value."
            raise InputError(f"{where}: {pair!r} {fault}")
        row[int(match[1])] = _unquote(match[2])
    return row


def _unquote(value: str) -> str:
    """The text of `value`. A question mark is an empty cell unless it is quoted."""
    if (value := value.strip()) in ("?", "'?'", '"?"'):
        return "" if value == "?" else cells.Literal("?")
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), value[1:-1])
    return value
