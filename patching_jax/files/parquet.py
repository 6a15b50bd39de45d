"""Parquet files, and folders of them, through PyArrow."""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from patching_jax.core.errors import InputError
from patching_jax.files import cells, limits
from patching_jax.files.table import LABEL_NAMES, Chunk, Table, chunk_rows

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType


def open_parquet(path: Path, parts: Sequence[Path], expected: Collection[str] = ()) -> Table:
    """The file or folder `path`, whose rows are in `parts`.

    A column of equally long lists, such as an embedding, becomes many. Another nested one is read
    only if it is `expected`, as text.
    """
    schema = _schema(path, parts)
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    unnamed = [name for name in index if str(name).startswith("__index_")]
    if not (types := {field.name: field.type for field in schema if field.name not in unnamed}):
        raise InputError(f"{path} has no rows.")
    lengths = _list_lengths(parts, types)
    nested = [name for name in types if pa.types.is_nested(types[name]) and name not in lengths]
    keys = {part: _partition(path, part) for part in parts}
    # These come first, since the last column may be taken for the labels.
    partitions = list(dict.fromkeys(k for some in keys.values() for k in some if k not in types))
    names = [*map(cells.tidy, partitions)]
    dtypes: dict[str, np.dtype] = {}
    for field, kind in types.items():
        name, length = cells.tidy(field), lengths.get(field, 0)
        limits.check_width(path, len(names) + length)
        spread = [f"{name}[{place}]" for place in range(length)] or [name]
        names += spread
        if field not in nested and (dtype := _dtype(kind)) is not None:
            dtypes |= dict.fromkeys(spread, dtype)
    aside = {cells.tidy(name): "nested, or lists of differing lengths" for name in nested}
    indexes = [name for name in types if name in index and name.casefold() not in LABEL_NAMES]
    aside |= {cells.tidy(name): "pandas' index" for name in indexes}

    def chunks() -> Iterator[Chunk]:
        start, wanted = 0, [name for name in types if name in expected or name not in nested]
        for part, batch in _batches(parts, wanted, chunk_rows(len(names))):
            blocks = [np.full((len(batch), 1), keys[part].get(k, ""), object) for k in partitions]
            blocks += [_block(batch, name, lengths.get(name)) for name in types]
            yield Chunk(np.hstack(blocks), start + np.arange(len(batch)))
            start += len(batch)

    coded = frozenset(cells.tidy(name) for name in types if pa.types.is_dictionary(types[name]))
    notes = [f"Read the {len(parts):,} files of {path.name} in the order of their paths."]
    table = Table(path, tuple(names), chunks, unit="row", notes=notes if len(parts) > 1 else ())
    return dataclasses.replace(table, categorical=coded, dtypes=dtypes, aside=aside)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}).") from error


def _batches(
    parts: Sequence[Path], columns: Sequence[str], size: int
) -> Iterator[tuple[Path, pa.RecordBatch]]:
    for part in parts:
        with _reading(part) as file:
            for batch in file.iter_batches(size, columns=columns, use_threads=False):
                yield part, batch


def _schema(path: Path, parts: Sequence[Path]) -> pa.Schema:
    """The columns of all `parts`, each of which is checked against the limit on its size."""
    schemas = []
    for part in parts:
        with _reading(part) as file:
            schema, metadata = file.schema_arrow, file.metadata
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            encoded = sum(group.total_byte_size for group in groups)
        limits.check_unpacked(part, max(encoded, 4 * metadata.num_rows * len(schema)))
        schemas += [schema] if metadata.num_rows else []
    try:
        return pa.unify_schemas(schemas or [pa.schema([])], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The columns of {path} do not fit together ({error}).") from error


def _partition(path: Path, part: Path) -> dict[str, str]:
    """The cells that Hive's folder names, such as day=3, stand for. Arrow would make 7 of 007."""
    pairs = (step.split("=", 1) for step in part.relative_to(path).parent.parts if "=" in step)
    return {unquote(key): unquote(value) for key, value in pairs if value != _NULL_PARTITION}


def _list_lengths(parts: Sequence[Path], types: dict[str, pa.DataType]) -> dict[str, int]:
    """The length of the flat lists in those columns in which it never varies."""
    lists = {name: kind.value_type for name, kind in types.items() if isinstance(kind, _LISTS)}
    found: dict[str, set[int]] = {n: set() for n in lists if not pa.types.is_nested(lists[n])}
    for _, batch in _batches(parts, list(found), 256) if found else ():
        for name in batch.schema.names:
            if isinstance(batch[name].type, _LISTS):  # It has no type where it is wholly null.
                found[name].update(pc.list_value_length(batch[name]).drop_null().tolist())
    return {name: max(sizes) for name, sizes in found.items() if len(sizes) == 1 and max(sizes)}


def _dtype(kind: pa.DataType) -> np.dtype | None:
    """The type of a column's values, if they are text, numbers or truth values."""
    if isinstance(kind, _LISTS | pa.DictionaryType):
        return _dtype(kind.value_type)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return np.dtype(object)
    plain = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype()) if plain else None


def _block(batch: pa.RecordBatch, name: str, length: int | None) -> np.ndarray:
    """The cells `[n, length or 1]` of one column. They are empty if `batch` lacks it."""
    if batch.schema.get_field_index(name) < 0 or batch[name].null_count == len(batch):
        return np.full((len(batch), length or 1), math.nan)
    if length is None:
        return _cells(batch[name])[:, None]
    values = _cells(batch[name].flatten()).reshape(-1, length)
    block = np.full((len(batch), length), math.nan, values.dtype)
    block[batch[name].is_valid().to_numpy(zero_copy_only=False)] = values
    return block


def _cells(column: pa.Array) -> np.ndarray:
    """`[n]` float64 where that is exact, or else objects. A null is NaN."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        values = column.to_numpy(zero_copy_only=False).astype(np.float64)
        # Larger integers, such as ids, would be rounded.
        if pa.types.is_floating(column.type) or not (np.abs(values) >= 2**53).any():
            return values
    try:
        objects = column.to_pylist()
    except OverflowError:  # A date beyond the year 9999.
        objects = column.cast(pa.string()).to_pylist()
    objects = (math.nan if value is None else value for value in objects)
    return np.array([v if type(v) in (str, int, float) else cells.name(v) for v in objects], object)
