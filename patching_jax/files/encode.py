"""Turns the cells of a table into features, by a schema that may stem from another file."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from patching_jax.core.errors import InputError
from patching_jax.files import cells
from patching_jax.files.schema import Schema
from patching_jax.files.table import LABEL_NAMES, Chunk, Table

_FLOAT_ID = re.compile(r"(-?\d+)[.,]0(?:0|000+)?")  # Three zeros may be thousands.
_EXPONENT_ID = re.compile(r"\d(?:[.,](\d+))?[eE]\+(\d\d)")


def match(table: Table, schema: Schema, label_column: str | None) -> tuple[list[int], int | None]:
    """The positions of features and label: by name, or by position if either side has none."""
    if table.base_classes != schema.base_classes:
        raise InputError(
            f"{table.path} holds probabilities for the classes {list(table.base_classes)}, but the "
            f"state was made from a file that held them for {list(schema.base_classes)}."
        )
    label = table.label
    if label is None and label_column and not table.row_shape:
        label = table.find(label_column, "--label_column")
    if table.named and (schema.named or len(table.matching(schema.names)) == len(schema.names)):
        if label in (places := table.locate(schema.names)):
            raise InputError(f"--label_column={label_column} is one of the model's features.")
        # A first file without labels leaves their column unnamed, so a later one has a usual name.
        usual = [name for name in LABEL_NAMES if name not in map(str.casefold, schema.layout)]
        names = [schema.label] if schema.label else usual
        return places, table.first(*names) if label is None else label
    # The table is taken to be laid out like the first file, with or without its other columns.
    free = [index for index in range(len(table.names)) if index != label]
    layouts = [[name for name in schema.layout if name != schema.label], list(schema.names)]
    if label is None and not table.row_shape:
        layouts += [[*layouts[0], ""] if schema.label is None else list(schema.layout)]
    for layout in layouts:
        if len(layout) == len(free):
            found = dict(zip(layout, free, strict=True))
            return [found[name] for name in schema.names], found.get(schema.label or "", label)
    raise InputError(
        f"{table.path} has {len(table.names)} columns, but the model takes {len(schema.columns)} "
        "features. Without names on both sides, columns are matched by position."
    )


def features(
    table: Table, schema: Schema, chunk: Chunk, places: Sequence[int]
) -> tuple[np.ndarray, int]:
    """The features `[n, ...]` in the columns `places`, and how many of their cells are empty."""
    numeric = [i for i, categories in enumerate(schema.categories) if categories is None]
    categorical = sorted(set(range(len(places))) - set(numeric))
    exact = schema.reading == "exact"
    values = numbers(table, chunk, [places[i] for i in numeric])
    empty = np.isnan(values).sum()
    if schema.reading == "filled":
        values = np.where(np.isnan(values), [schema.columns[i].fill for i in numeric], values)
    values = values if exact else values.astype(np.float32)
    rounded = np.argwhere(exact & (np.abs(values) >= 2**53))
    dtype = object if categorical or len(rounded) else values.dtype
    x = np.empty((len(values), len(places)), dtype)
    x[:, numeric] = values
    for row, index in rounded:  # Long codes, which float64 cannot hold.
        if (text := str(chunk.cells[row, places[numeric[index]]]).strip()).lstrip("-").isdecimal():
            x[row, numeric[index]] = int(text)
    for i in categorical:
        own = chunk.cells[:, places[i]]
        x[:, i] = [cells.text(c) or np.nan for c in own.tolist()] if exact else cells.names(own)
        empty += np.sum((x[:, i] == "") | pd.isna(x[:, i]))
    return x.reshape(len(x), *schema.row_shape or (-1,)), empty


def numbers(table: Table, chunk: Chunk, columns: Sequence[int]) -> np.ndarray:
    """`[n, len(columns)]` float64, NaN where a cell is empty."""
    values, words = cells.numbers(chunk.cells[:, columns], table.decimal)
    for row, index in np.argwhere(words | (np.abs(values) > np.finfo(np.float32).max)):
        cell, name = chunk.cells[row, columns[index]], table.names[columns[index]]
        fault = f"{cell} is infinite, or too large for float32."
        if words[row, index]:
            fault = (
                f"{cell[:60]!r} is not a number. Correct it or leave it empty; or, in a new state, "
                f"name {name!r} in --categorical_columns or --ignore_columns."
            )
        raise table.refuse(chunk.places[row], columns[index], fault)
    return values


def ids(table: Table, chunk: Chunk, column: int) -> np.ndarray:
    """The ids `[n]` in `column`, as text: 7.0 is 7, but 007 is not, and NA is an id."""
    texts = []
    for place, cell in zip(chunk.places, chunk.cells[:, column].tolist(), strict=True):
        if not (text := cells.unguarded(str(cell).strip()) if cell == cell else ""):
            raise table.refuse(place, column, "the id is empty.")
        if short := _EXPONENT_ID.fullmatch(text):
            if int(short[2]) > min(len(short[1] or ""), 15):
                cause = f"the id {text} has been rounded, as a spreadsheet does to long numbers."
                raise table.refuse(place, column, f"{cause} Import and save that column as text.")
            text = cells.name(float(text.replace(",", ".")))
        texts.append(whole[1] if (whole := _FLOAT_ID.fullmatch(text)) else text)
    return np.array(texts, dtype=object)
