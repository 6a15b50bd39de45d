"""Parquet, through PyArrow."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from patching_jax.errors import InputError
from patching_jax.files import cells, limits
from patching_jax.files.table import Chunk, Table, chunk_rows


def open_parquet(path: Path) -> Table:
    """Reads the file's schema. A column of lists, such as an embedding, becomes many columns."""
    with _reading(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
        limits.check_width(path, len(schema))
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        encoded = sum(group.total_byte_size for group in groups)
        limits.check_unpacked(path, max(encoded, 4 * metadata.num_rows * len(schema)))
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        fields = [f for f in schema if not (f.name in index and f.name.startswith("__index_"))]
        first = next(file.iter_batches(1), None)
    if first is None or not fields:
        raise InputError(f"{path} has no rows.")
    lengths = {f.name: len(first[f.name][0].as_py() or ()) for f in fields if _is_list(f.type)}
    names: list[str] = []
    for field in fields:
        name = cells.tidy(field.name)
        limits.check_width(path, len(names) + lengths.get(field.name, 1))
        parts = range(lengths.get(field.name, 0))
        names += [f"{name}[{part}]" for part in parts] if field.name in lengths else [name]

    def chunks() -> Iterator[Chunk]:
        start = 0
        with _reading(path) as file:
            for batch in file.iter_batches(chunk_rows(len(names)), use_threads=False):
                blocks = [
                    _block(path, start, field.name, batch[field.name], lengths.get(field.name))
                    for field in fields
                ]
                yield Chunk(np.hstack(blocks), np.arange(start, start + len(batch)))
                start += len(batch)

    categorical = [cells.tidy(f.name) for f in fields if pa.types.is_dictionary(f.type)]
    return Table(path, tuple(names), chunks, unit="row", categorical=frozenset(categorical))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}).") from error


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _block(path: Path, start: int, name: str, column: pa.Array, length: int | None) -> np.ndarray:
    """The cells `[n, length or 1]` of a column whose first row is row `start` of the file."""
    if length is None:
        return _cells(column)[:, None]
    found = pc.list_value_length(column).fill_null(0).to_numpy()
    for row in np.flatnonzero(found != length)[:1]:
        raise InputError(
            f"{path}, row {start + row}, column {name!r}: a list of {found[row]} values, where "
            f"the first row has {length}."
        )
    return _cells(column.flatten()).reshape(len(column), length)


def _cells(column: pa.Array) -> np.ndarray:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        values = column.to_numpy(zero_copy_only=False).astype(np.float64)
        # Larger integers, such as ids used as classes, would be rounded.
        if pa.types.is_floating(column.type) or not (np.abs(values) >= 2**53).any():
            return values
    return np.array(["" if v is None else cells.name(v) for v in column.to_pylist()], dtype=object)
