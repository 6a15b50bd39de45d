"""A scikit-learn model, which the server runs itself: the graph takes its last step's table."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from patching_jax.bases import outputs, table_features
from patching_jax.bases.sklearn_base import SklearnBase
from patching_jax.bases.table_features import Category, Column
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Rows
from patching_jax.export import text, tracing
from patching_jax.export.feeding import LABEL, PROBABILITIES
from patching_jax.export.graph import Front, Graph, Value


def front(graph: Graph, base: SklearnBase, rows: Rows, layers: Sequence[str]) -> Front:
    """Takes `base_probabilities`, and the table as `features` or as an input for each column.

    A pipeline's steps may have filled the empty cells, so there the mask `gaps` tells of them.
    """
    table, classes = base.table(rows), base.classes or ()
    texts, names = _holds_text(base, table), () if base.steps else base.columns
    if not names and any(texts):
        names = tuple(map(str, getattr(table, "columns", range(len(texts)))))
    if names:
        kinds = zip(names, texts, strict=True)
        given = [graph.input(name, object if is_text else "f8", [1]) for name, is_text in kinds]
    else:
        given = [graph.input("features", np.float64, table.shape[1:])]
    gaps = graph.input("gaps", bool, [base.flags]) if base.flags and base.steps else None
    stated, label = graph.input(PROBABILITIES, np.float32, [len(classes)]), None
    if base.own_rule or base.overrules:
        dtype = object if isinstance(classes[0], str) else np.array(classes).dtype
        label = text.slots(graph, graph.input(LABEL, dtype, ()), classes)
    found = [_features(graph, base, table, given) for _ in layers]
    if base.flags:
        gaps = gaps or graph.concatenate([text.empty(graph, cells) for cells in given], 0)
        found = [tracing.apply(graph, table_features.with_gaps, one, gaps) for one in found]
    if base.overrules:
        stated = tracing.apply(graph, outputs.favouring, stated, label)
    return found, tracing.apply(graph, base.probabilities, stated), label


def read_cells(
    graph: Graph,
    given: Sequence[Value],
    columns: Mapping[int, Column],
    closed: Collection[str] = (),
    spelled: Collection[str] = (),
) -> tuple[Value, dict[int, Value]]:
    """`table_features.read_cells`, for the columns that are `given`, each `[1]`.

    In those named `closed`, a new category counts as empty. In those `spelled`, 7 counts as "7".
    """
    numbers, codes, hashed = list(given), {}, {}
    for index, cells in enumerate(given):
        column = columns.get(index)
        if not (isinstance(column, Category) or cells.dtype.hasobject or cells.name in spelled):
            continue
        column = column if isinstance(column, Category) else Category()
        known = {value: column.code(value) for value in column.known if pd.notna(value)}
        if "" in known:
            raise InputError(f'The column {cells.name!r} has a category "", which means a gap.')
        other = -1 if column.one_hot or cells.name in closed else text.UNKNOWN
        empty = "" if cells.dtype.hasobject else np.nan
        codes[index] = text.look_up(graph, cells, known | {empty: -1}, other)
        numbers[index] = tracing.apply(graph, lambda x: x * np.nan, codes[index])
        if other == text.UNKNOWN:
            if not cells.dtype.hasobject:  # Only a whole number is likely to be a new category.
                end = np.array("" if cells.name in spelled else ".0", object)
                cells = graph.op("StringConcat", graph.cast(graph.cast(cells, "i8"), object), end)
            hashed[index] = text.Column(cells, codes[index])
    if hashed:
        found = text.or_hashed(graph, list(hashed.values()))
        codes |= zip(hashed, tracing.apply(graph, lambda x: list(x.T), found), strict=True)
    return graph.concatenate(numbers, 0), {i: graph.reshape(one, ()) for i, one in codes.items()}


def _features(graph: Graph, base: SklearnBase, table: Any, given: list[Value]) -> Value:
    """`table_features.of_table`."""
    described, inputs, count = base.described, base.inputs, table.shape[1]
    if table_features.is_wide(table):
        return tracing.apply(graph, table_features.hashed, graph.concatenate(given, 0))
    if len(given) < count and any(isinstance(one, Category) for one in described.values()):
        given = tracing.apply(graph, lambda x: jnp.split(x, count, 1), *given)
    closed = () if base.steps else inputs.categories
    cells = read_cells(graph, given, described, closed, inputs.hashed if base.spells else ())
    return tracing.apply(graph, table_features.of_cells, *cells, columns=described)


def _holds_text(base: SklearnBase, table: Any) -> list[bool]:
    """By what the model knows of each column, or else by its cells."""
    if not isinstance(table, pd.DataFrame) and table.dtype != object:
        return [False] * table.shape[1]
    found = []
    for index, (name, cells) in enumerate(pd.DataFrame(table).items()):
        known = getattr(base.described.get(index), "known", ())
        values = cells.cat.categories if cells.dtype == "category" else cells.unique()
        stated = name in base.input_dtypes and (not base.steps or cells.isna().all())
        seen = stated or any(isinstance(value, str) for value in known or values)
        found.append(base.inputs.holds_text.get(str(name), seen))
    return found
