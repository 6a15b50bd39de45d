"""The lines of a text file, in whichever encoding it was saved, gzipped or not."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from patching_jax.errors import InputError
from patching_jax.files import limits

_HEAD_BYTES = 2**20
# UTF-32's little-endian mark starts with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
FALLBACK_ENCODING = "cp1252"


def inspect(path: Path, encoding: str | None) -> str:
    """Checks the unpacked size, and gives `encoding` or else the one that the file's start fits."""
    try:
        with _open(path) as file:
            head = file.read(_HEAD_BYTES)
            # Gzip does not reliably state the size, but unpacking is far faster than parsing.
            while isinstance(file, gzip.GzipFile) and file.read(_HEAD_BYTES):
                limits.check_unpacked(path, file.tell())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}).") from error
    return encoding or _encoding(path, head)


def _encoding(path: Path, head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 40:
        return "utf-16-be" if even > odd else "utf-16-le"
    controls = sum(map(head.count, [*range(9), *range(14, 27)]))
    if controls > 4 + len(head) / 50:
        raise InputError(
            f"{path} is not a text file. The formats are CSV, TSV, ARFF, Parquet, NPZ, and "
            "folders or zips of images."
        )
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return FALLBACK_ENCODING
    return "utf-8-sig"


def lines(path: Path, encoding: str) -> Iterator[str]:
    """The lines of the file, with their ends."""
    count = 0
    try:
        with _open(path) as raw, io.TextIOWrapper(raw, encoding, newline="") as file:
            while line := file.readline(limits.MAX_LINE_CHARACTERS + 1):
                count += 1
                if len(line) > limits.MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {count} is past the limit of "
                        f"{limits.MAX_LINE_CHARACTERS:,} characters."
                    )
                yield line
    except LookupError as error:
        raise InputError(f"Unknown --encoding {encoding!r}.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text, on or soon after line "
            f"{count + 1}. Name its encoding with --encoding, or save it as UTF-8."
        ) from error


def _open(path: Path) -> io.BufferedReader | gzip.GzipFile:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(path) if packed else path.open("rb")
