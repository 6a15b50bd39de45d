"""Turns the cells of a table into numbers, by a schema that may stem from another file."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from patching_jax.errors import InputError
from patching_jax.streams.files import cells
from patching_jax.streams.files.rows import UNLABELLED, Rows
from patching_jax.streams.files.schema import SPARE_SLOTS, Schema, by_name, find
from patching_jax.streams.files.table import Chunk, Table


class Match(NamedTuple):
    """Where a table has each feature of a schema, and its labels."""

    features: list[int]
    label: int | None


def match(table: Table, schema: Schema, label_column: str | None = None) -> Match:
    """Finds the columns by name, or by position if either side has no names."""
    if table.base_classes != schema.base_classes:
        raise InputError(
            f"{table.path} holds probabilities for the classes {list(table.base_classes)}, but the "
            f"state was made from a file that held them for {list(schema.base_classes)}."
        )
    known = by_name(table) if table.named else {}
    label = (
        find(table, label_column, "--label_column")
        if label_column and not table.row_shape
        else None
    )

    def position(name: str) -> int | None:
        return known.get(name, known.get(name.casefold()))

    missing = [column.name for column in schema.columns if position(column.name) is None]
    if missing and table.named and schema.named:
        more = f" and {len(missing) - 10} more" * (len(missing) > 10)
        raise InputError(
            f"{table.path} lacks columns that the model needs: "
            f"{', '.join(map(repr, missing[:10]))}{more}."
        )
    if missing:
        known = _by_position(table, schema, label)
    if label is None and schema.label is not None:
        label = position(schema.label)
    features = [known.get(c.name, known.get(c.name.casefold(), -1)) for c in schema.columns]
    if label in features:
        raise InputError(f"--label_column={label_column} is one of the model's features.")
    return Match(features, label)


def encode(table: Table, schema: Schema, found: Match) -> Iterator[Rows]:
    """The rows of `table`: its numbers in the schema's order, then its one-hot categories."""
    pairs = list(zip(schema.columns, found.features, strict=True))
    numeric = [index for column, index in pairs if column.categories is None]
    fills = np.array([column.fill for column, _ in pairs if column.categories is None])
    categorical = [(c.categories, index) for c, index in pairs if c.categories is not None]
    start = 0
    for chunk in table.chunks():
        count = len(chunk.cells)
        values = _numbers(table, chunk, numeric)
        empty = np.isnan(values)
        x = np.zeros((count, schema.width), np.float32)
        x[:, : len(numeric)] = np.where(empty, fills, values)
        filled, offset = empty.sum(axis=1), len(numeric)
        for categories, index in categorical:
            names = cells.names(chunk.cells[:, index])
            x[np.arange(count), _slots(names, categories, offset, schema.width)] = 1
            filled += names == ""
            offset += len(categories)
        raw = chunk.labels if found.label is None else chunk.cells[:, found.label]
        labels = np.full(count, UNLABELLED, object) if raw is None else cells.names(raw)
        x = x.reshape(count, *schema.row_shape or (-1,))
        yield Rows(x, labels, np.arange(start, start + count), filled)
        start += count


def _by_position(table: Table, schema: Schema, label: int | None) -> dict[str, int]:
    """Takes the table to be laid out like the first file, with or without the unused columns."""
    free = [index for index in range(len(table.names)) if index != label]
    unlabelled = [name for name in schema.layout if name != schema.label]
    layouts = [unlabelled, [column.name for column in schema.columns]]
    if label is None and not table.row_shape:
        layouts.insert(0, list(schema.layout))
        if schema.label is None and len(free) == len(unlabelled) + 1:
            raise InputError(f"Say which column of {table.path} holds labels: --label_column.")
    for layout in layouts:
        if len(layout) == len(free):
            return dict(zip(layout, free, strict=True))
    raise InputError(
        f"{table.path} has {len(table.names)} columns, but the model takes "
        f"{len(schema.columns)} features. Without names on both sides, columns are matched by "
        "position."
    )


def _numbers(table: Table, chunk: Chunk, columns: Sequence[int]) -> np.ndarray:
    """`[n, len(columns)]` float64, NaN where a cell is empty."""
    block = chunk.cells[:, columns]
    values = cells.plain_numbers(block, table.decimal)
    if values is None:
        values = np.stack([_column(column, table.decimal) for column in block.T], axis=1)
    for row, column in np.argwhere(np.abs(values) > np.finfo(np.float32).max)[:1]:
        cell, name = block[row, column], table.names[columns[column]]
        where = table.where(chunk.places[row], columns[column])
        if cells.number(cell, table.decimal) is not None:
            raise InputError(f"{where}: {cell} is infinite, or too large for float32.")
        raise InputError(
            f"{where}: {cell[:60]!r} is not a number. Correct it or leave it empty; or, in a new "
            f"state, name {name!r} in --categorical_columns or --ignore_columns."
        )
    return values


def _column(column: np.ndarray, decimal: str) -> np.ndarray:
    """The numbers in `column` `[n]`, with infinity for text, so that one search finds any fault."""
    values = cells.plain_numbers(column, decimal)
    if values is not None:
        return values
    parsed = (cells.number(cell, decimal) for cell in column)
    return np.array([np.inf if value is None else value for value in parsed])


def _slots(names: np.ndarray, categories: Sequence[str], offset: int, width: int) -> list[int]:
    slots = {name: offset + index for index, name in enumerate(categories)}
    for name in set(names) - set(slots):
        # Salted by the column's content, since its name and position may differ between files.
        slots[name] = width - 1 - zlib.crc32(f"{categories[-1]}\0{name}".encode()) % SPARE_SLOTS
    return [slots[name] for name in names]
