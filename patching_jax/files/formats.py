"""Tells the format of a file by its content, and by its name where that says nothing."""

import re
from collections.abc import Collection
from pathlib import Path

from patching_jax.core.errors import InputError
from patching_jax.files import archive, arff, delimited, jsonl, npz
from patching_jax.files.options import Options
from patching_jax.files.table import Table

# Only these decoders run, whatever a file's first bytes claim.
IMAGE_FORMATS = {
    "AVIF": (".avif",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "JPEG": (".jfif", ".jpe", ".jpeg", ".jpg"),
    "PNG": (".png",),
    "PPM": (".pbm", ".pgm", ".pnm", ".ppm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}
IMAGE_SUFFIXES = sum(IMAGE_FORMATS.values(), ())
_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers", ".npy")


def is_image(name: str) -> bool:
    """Whether a file of that `name` is read as an image."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def holds_images(path: Path) -> bool:
    """Whether `path` is a folder that is not one of Parquet files, or a zip with images."""
    if path.is_dir():
        return not _parquet_parts(path)
    is_zip = _magic(path).startswith(b"PK") and path.suffix.lower() not in (".xlsx", ".xlsm")
    return is_zip and any(map(is_image, archive.members(path)))


def open_table(path: Path, options: Options, expected: Collection[str] = ()) -> Table:
    """Opens a file of rows, or a Parquet folder. `expected` are columns that it should have."""
    parts = _parquet_parts(path) if path.is_dir() else []
    magic, name = b"" if parts else _magic(path), path.name.lower().removesuffix(".gz")
    if parts or magic == b"PAR1" or name.endswith(".parquet"):
        from patching_jax.files import parquet  # PyArrow is slow to import.

        asked = [*expected, *options.categorical_columns]
        return parquet.open_parquet(path, parts or [path], asked)
    held = list(archive.members(path)) if magic.startswith(b"PK") else []
    if "xl/workbook.xml" in held or name.endswith(".xlsx"):
        return delimited.open_workbook(path, options, expected)
    if name.endswith(".npz") or any(member.endswith(".npy") for member in held):
        return npz.open_npz(path, options)
    if held and not (name := (archive.table_in(path) or "").lower()):
        raise InputError(f"{path} holds no images, and no CSV, TSV, ARFF or JSON Lines file.")
    if name.endswith(".arff") or magic.lower() == b"@rel":
        return arff.open_arff(path, options)
    if name.endswith((".jsonl", ".ndjson", ".json")):
        return jsonl.open_jsonl(path, options)
    return delimited.open_delimited(path, options, expected)


def _parquet_parts(folder: Path) -> list[Path]:
    """The Parquet files under `folder`, part-2 before part-10, or none if it holds images."""
    names = []
    for name in archive.members(folder):
        if is_image(name):
            return []
        # Spark keeps its own records in _SUCCESS, _metadata and _temporary. Hive adds no suffix.
        own = any(step.startswith("_") and "=" not in step for step in name.split("/"))
        if not own and Path(name).suffix.lower() in (".parquet", ".parq", ".pq", ""):
            names.append(name)
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(24), name))
    parts = [folder / name for name in names]
    parts = [part for part in parts if part.suffix or (part.is_file() and _magic(part) == b"PAR1")]
    if parts and (folder / "_delta_log").is_dir():
        raise InputError(
            f"{folder} is a Delta table, whose files hold deleted rows too. Export it."
        )
    return parts


def _magic(path: Path) -> bytes:
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. A pipe will not do: files are read twice.")
    if path.suffix.lower() in _UNSUPPORTED:
        raise InputError(f"{path} is not read. Save it as CSV, XLSX, JSON Lines, Parquet or NPZ.")
    with path.open("rb") as file:
        magic = file.read(4)
    # A CSV file may start with a column named PK or PAR1.
    is_text = magic.startswith(b"PK") and magic[2:3] >= b"\t"
    return b"" if is_text or path.suffix.lower() in (".csv", ".tsv") else magic
