"""Tells the format of a file by its content, and by its name where that says nothing."""

from collections.abc import Collection
from pathlib import Path

from patching_jax.errors import InputError
from patching_jax.files import archive, arff, delimited, npz
from patching_jax.files.table import Options, Table

_UNSUPPORTED = {
    ".xls": "a spreadsheet",
    ".xlsx": "a spreadsheet",
    ".ods": "a spreadsheet",
    ".json": "JSON",
    ".jsonl": "JSON",
    ".npy": "a single array",
}


def holds_images(path: Path) -> bool:
    """Whether `path` is a folder, or a zip that is no NPZ."""
    if path.is_dir():
        return True
    if not _magic(path).startswith(b"PK"):
        return False
    with archive.reading(path) as zipped:
        return not any(name.endswith(".npy") for name in zipped.namelist())


def open_table(path: Path, options: Options, expected: Collection[str] = ()) -> Table:
    """Opens a file of rows. `expected` are names of columns that it should have."""
    magic, suffixes = _magic(path), [suffix.lower() for suffix in path.suffixes]
    if magic == b"PAR1" or suffixes[-1:] == [".parquet"]:
        from patching_jax.files import parquet  # PyArrow is slow to import.

        return parquet.open_parquet(path)
    if magic.startswith(b"PK") or suffixes[-1:] == [".npz"]:
        return npz.open_npz(path, options)
    if ".arff" in suffixes[-2:] or magic.lower() == b"@rel":
        return arff.open_arff(path, options)
    return delimited.open_delimited(path, options, expected)


def _magic(path: Path) -> bytes:
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. A pipe will not do: files are read twice.")
    if kind := _UNSUPPORTED.get(path.suffix.lower()):
        raise InputError(f"{path} is {kind}. Save it as CSV, TSV, ARFF, Parquet or NPZ.")
    with path.open("rb") as file:
        magic = file.read(4)
    # A CSV file may start with a column named PK or PAR1.
    is_text = magic.startswith(b"PK") and magic[2:3] >= b"\t"
    return b"" if is_text or path.suffix.lower() in (".csv", ".tsv") else magic
