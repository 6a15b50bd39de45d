"""The lines of a text file, in whichever encoding it was saved, gzipped or not."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from patching_jax.errors import InputError
from patching_jax.streams.files import limits

_HEAD_BYTES = 2**20
_DAMAGED = (gzip.BadGzipFile, EOFError, zlib.error)
# UTF-32's little-endian mark starts with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
FALLBACK_ENCODING = "cp1252"


def find_encoding(path: Path) -> str:
    """The encoding that the start of the file declares or fits."""
    try:
        with _open(path) as file:
            head = file.read(_HEAD_BYTES)
    except _DAMAGED as error:
        raise _damaged(path, error) from error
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
    count, size, size_limit = 0, 0, limits.unpacked_limit(path)
    try:
        with _open(path) as raw, io.TextIOWrapper(raw, encoding, newline="") as file:
            while line := file.readline(limits.MAX_LINE_CHARACTERS + 1):
                count, size = count + 1, size + len(line)
                if len(line) > limits.MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {count} is past the limit of "
                        f"{limits.MAX_LINE_CHARACTERS:,} characters."
                    )
                if size > size_limit:
                    limits.check_unpacked(path, size)
                yield line
    except LookupError as error:
        raise InputError(f"Unknown --encoding {encoding!r}.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text, on or soon after line "
            f"{count + 1}. Name its encoding with --encoding, or save it as UTF-8."
        ) from error
    except _DAMAGED as error:
        raise _damaged(path, error) from error


def _open(path: Path) -> io.BufferedReader | gzip.GzipFile:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(path) if packed else path.open("rb")


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is a damaged gzip file ({error}).")
