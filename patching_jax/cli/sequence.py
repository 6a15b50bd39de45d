"""A file's rows in the order in which they are learned, with their times, weights and segments."""

from collections.abc import Iterator, Sequence

import numpy as np

from patching_jax.cli.feed import Feed
from patching_jax.core import padding, times
from patching_jax.core.classes import to_slots
from patching_jax.core.errors import InputError
from patching_jax.files import cells, rows
from patching_jax.files.options import Options
from patching_jax.files.stream import Stream
from patching_jax.files.table import Table
from patching_jax.patcher import ordering, weighting

_HELD_CELLS = 2**23


def arrange(stream: Stream, feed: Feed, options: Options, seed: int, confirming: bool) -> Feed:
    """Puts `stream` in the order of its times, and shuffles it where it is sorted by class.

    When `confirming`, a row without a label has one too: its answer. Returns `feed` with what later
    files need to be like this one.
    """
    feed = feed._replace(levels=stream.levels, id_column=stream.id_column or feed.id_column)
    table, places = stream.table, []
    for flag in ("time_column", "weight_column"):
        index = stream.column(flag, getattr(options, flag), getattr(feed, flag))
        places.append(index)
        if table and index is not None:
            if index == stream.label:
                raise InputError(f"--{flag}={table.names[index]} is the column of labels.")
            feed = feed._replace(**{flag: table.names[index]})  # type: ignore[arg-type]
    if table is None:  # Images are shuffled as they are listed.
        stream.order = np.arange(stream.size)
        return feed
    names, (time, weight) = [rows.UNLABELLED, *stream.classes], places
    parts = [to_slots(chunk.labels.tolist(), names, len(names))[0] for chunk in stream.rows()]
    slots = np.concatenate(parts) - 1 + confirming
    stream.times = when = None if time is None else _times(table, time)
    stream.weights = stream.weights if weight is None else _weights(table, weight, slots >= 0)
    random = np.random.default_rng(seed)
    order, shuffled = ordering.arrange(slots, when and when.values, None, random)
    if shuffled:
        where = "Rows of the same time are" if when else f"{table.path.name} is"
        stream.notes.append(
            f"{where} sorted by class, so the rows were taken as unordered and shuffled. "
            "To keep an order, name a column that gives it in --time_column."
        )
    if when and (np.diff(when.values) < 0).any():
        stream.notes.append(f"Put the rows in the order of column {feed.time_column!r}.")
    read, stream.order = stream.rows, order

    def reordered() -> Iterator[rows.Records]:  # The file is read for each piece, to spare memory.
        for piece in padding.pieces(len(order), max(_HELD_CELLS // len(table.names), 1)):
            yield rows.take(read(), order[piece])

    stream.rows = reordered if (np.diff(order) < 0).any() else read
    return feed


def segments(stream: Stream, names: Sequence[str], kept: bool = False) -> dict[str, np.ndarray]:
    """The text `[n]` of each of these columns. A file may lack those that a state has `kept`."""
    found = [stream.column("segment_columns", None if kept else name, name) for name in names]
    if not (table := stream.table):
        return {}
    return {table.names[i]: cells.names(table.column(i)[0]) for i in found if i is not None}


def _times(table: Table, index: int) -> times.Times:
    raw, places = table.column(index)
    values, _ = cells.numbers(raw, table.decimal)
    if dated := bool(np.isnan(values[0])):
        values = times.parse_dates(cells.names(raw))
    for row in np.flatnonzero(~(np.abs(values) < times.LARGEST)):
        rule = "Times are all numbers, or all dates such as 2024-12-31 23:59."
        raise table.refuse(places[row], index, f"{str(raw[row])!r:.60} is no time. {rule}")
    return times.Times(values, dated)


def _weights(table: Table, index: int, labelled: np.ndarray) -> np.ndarray:
    raw, places = table.column(index)
    values, _ = cells.numbers(raw, table.decimal)
    for row in np.flatnonzero(labelled & ~weighting.are_weights(values)):
        rule = "A weight is a finite number, 0 or more."
        raise table.refuse(places[row], index, f"{str(raw[row])!r:.60} is no weight. {rule}")
    return values
