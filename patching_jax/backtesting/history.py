"""A labelled history in the order of time, cut into training rows and periods of service."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from patching_jax.core import times, validation
from patching_jax.core.classes import Label, read_labels, to_slots
from patching_jax.core.errors import InputError, check_choice
from patching_jax.core.validation import Rows


class History(NamedTuple):
    """`n` labelled rows, the oldest first.

    Attributes:
        x: The rows.
        truth: `[n]`, the slot of each one's class.
        classes: The class in each slot.
        weights: `[n]`, how much each counts, if not all alike.
        time: When each was answered, if that is known.
        segments: By column, the text `[n]` that names each row's segment.
    """

    x: Rows
    truth: np.ndarray
    classes: tuple[Label, ...]
    weights: np.ndarray | None
    time: times.Times | None
    segments: Mapping[str, np.ndarray]

    def rows(self, which: slice) -> Rows:
        """Consecutive rows."""
        return validation.take(self.x, which)

    def labels(self, which: slice) -> np.ndarray:
        """Their classes, as the user names them."""
        return np.array(self.classes)[self.truth[which]]


def arrange(
    x: Any, y: Any, time: Any, segments: Any, weights: Any, known: Sequence[Label]
) -> History:
    """The rows that have a label and a weight. The `known` classes of a base keep their slots."""
    rows = validation.as_rows(x)
    count, given = rows.shape[0], np.asarray(y, object)
    if given.shape not in ((count,), (count, 1)):
        raise InputError(f"x has {count:,} rows, but y has the shape {list(given.shape)}.")
    labels: list[Any] = read_labels(given.ravel(), known)
    labelled = np.array([label is not None for label in labels], bool)
    if not len(order := np.flatnonzero(labelled & (weights is None or weights > 0))):
        raise InputError("No row has a label, and a backtest needs them to score with.")
    when = None if time is None else times.check_times(time, count)
    if when:
        order = order[np.argsort(when.values[order], kind="stable")]
        when = when.take(order)
    labels = [labels[row] for row in order]
    found = to_slots(labels, known)[1][len(known) :]
    truth, classes = to_slots(labels, [*known, *sorted(found)])
    texts = {name: values[order] for name, values in _segments(segments, rows).items()}
    if not np.array_equal(order, np.arange(count)):
        rows = validation.take(rows, order)
    return History(rows, truth, classes, None if weights is None else weights[order], when, texts)


def cut(history: History, first: int, periods: Any) -> dict[int, slice]:
    """The rows from `first` on, by the number of their period. One without rows has no entry."""
    count = len(history.truth) - first
    if isinstance(periods, numbers.Number):
        parts = np.array_split(
            np.arange(count), min(validation.whole("periods", periods, 1), count)
        )
        period = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    else:
        if not (seconds := times.length(periods)) > 0:
            raise InputError(f"periods must be a number, or a length such as 7d: {periods!r}.")
        if not (history.time and history.time.dated):
            raise InputError(f"Periods of {periods} need dates as the time. Or give their number.")
        period = (history.time.values[first:] - history.time.values[first]) // seconds
    found, starts = np.unique(period, return_index=True)
    edges = (first + np.append(starts, count)).tolist()
    return dict(zip(map(int, found), map(slice, edges, edges[1:]), strict=False))


def _segments(segments: Any, rows: Rows) -> dict[str, np.ndarray]:
    """Columns of `rows` by name, or a frame, a dictionary or one sequence of values, as text."""
    if segments is None:
        return {}
    count = rows.shape[0]
    names = [segments] if isinstance(segments, str) else segments
    if isinstance(names, list | tuple) and len(names) != count:
        if not isinstance(rows, pd.DataFrame):
            raise InputError("x has no named columns, so give the segments' values, one a row.")
        columns = dict(zip(map(str, rows.columns), rows.columns, strict=True))
        for name in names:
            check_choice("segment column", str(name), columns)
        segments = {name: rows[columns[str(name)]] for name in names}
    elif hasattr(segments, "columns"):
        segments = {name: segments[name] for name in segments.columns}
    elif not isinstance(segments, Mapping):
        segments = {getattr(segments, "name", None) or "segment": segments}
    texts = {}
    for name, column in segments.items():
        if (cells := np.asarray(column, object)).shape != (count,):
            raise InputError(f"x has {count:,} rows, but {name!r} has the shape {cells.shape}.")
        texts[str(name)] = np.array(list(map(str, np.where(pd.isna(cells), "", cells))), object)
    return texts
