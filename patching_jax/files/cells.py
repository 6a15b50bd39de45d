"""The meaning of one cell: a number, a name, or nothing."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from numbers import Number

import numpy as np

MISSING = frozenset(["", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"])
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(MISSING, math.nan)
# "None" and "NA" are common names of classes, so fewer spellings mean "no name".
NAMELESS = frozenset(["?", "nan", "NaN"])
INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_EXPONENT = re.compile(r"-?\d\.\d+[eE][-+]\d\d")
_FORMULA = re.compile(r"'*[=+\-@\t\r\n]")


class Literal(str):
    """Text that its file marks as a value, although it is spelled like an empty cell."""


def _grammar(decimal: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping} '\u2019]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:(?:{digits})(?:e[-+]?\d+)?|inf|infinity)")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def number(cell: object, decimal: str = ".") -> float | None:
    """The value of `cell`: NaN if it is empty, and None if it is text."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, Number | np.bool_) else None  # type: ignore[arg-type]
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    text = text.strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    if not _GRAMMARS[decimal].fullmatch(text):
        return None
    grouping = "," if decimal == "." else "."
    return float(re.sub(f"[{grouping} '\u2019]", "", text).replace(",", "."))


def numbers(block: np.ndarray, decimal: str = ".") -> tuple[np.ndarray, np.ndarray]:
    """Cells `[n]` or `[n, k]` as float64, NaN where they are empty or text, and which are text."""
    # `float` is fast, but reads 1_2 as twelve, and 1.234 as a fraction whatever the decimal mark.
    text = "".join(c for c in block.flat if type(c) is str) if block.dtype == object else ""
    if "_" not in text and (decimal == "." or "." not in text):
        with contextlib.suppress(TypeError, ValueError):
            return block.astype(np.float64), np.zeros(block.shape, bool)
    if block.ndim == 2:
        values, words = zip(*(numbers(column, decimal) for column in block.T), strict=True)
        return np.stack(values, 1), np.stack(words, 1)
    parsed = [number(cell, decimal) for cell in block]
    return np.array(parsed, np.float64), np.array([value is None for value in parsed])


def tidy(text: str) -> str:
    """`text` without the differences that nobody can see, and without the guard of `guarded`."""
    return unguarded(unicodedata.normalize("NFC", text.translate(INVISIBLE)).strip())


def unguarded(text: str) -> str:
    """`text` without the guard of `guarded`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def name(cell: object, nameless: Collection[str] = NAMELESS) -> str:
    """`cell` as the name of a class or category, or "" if it has none. 3.0 is "3"; 03 is "03"."""
    if isinstance(cell, Literal):
        return cell
    if isinstance(cell, float | np.floating):
        return "" if math.isnan(cell) else str(int(cell) if cell.is_integer() else cell)
    text = tidy(cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell))
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _EXPONENT.fullmatch(text):  # As numpy.savetxt writes integers.
        return name(float(text))
    return "" if text in nameless else text


def names(cells: np.ndarray, nameless: Collection[str] = NAMELESS) -> np.ndarray:
    """The `name` of each of `cells` `[n]`, as objects."""
    values = cells.tolist()
    known = {value: name(value, nameless) for value in set(values)}
    return np.array([known[value] for value in values], dtype=object)


def text(cell: object) -> str:
    """`cell` as text, exactly as it is, or "" if it is empty."""
    return unguarded(cell) if isinstance(cell, str) else name(cell)


def guarded(text: str) -> str:
    """`text` for a CSV file, with an apostrophe if a spreadsheet would run it as a formula."""
    is_formula = _FORMULA.match(text) and number(text, ".") is None and number(text, ",") is None
    return f"'{text}" if is_formula else text


def listed(names: Sequence[str]) -> str:
    """The first few of `names`, for a message."""
    more = f" and {len(names) - 8:,} more" * (len(names) > 8)
    return ", ".join(repr(name[:80]) for name in names[:8]) + more
