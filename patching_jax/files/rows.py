"""Rows as every reader delivers them, and their regrouping."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

UNLABELLED = ""

# For each type of pixel, such as "uint16", the values that stand for black and for white.
Levels = Mapping[str, Sequence[float]]


class Records(NamedTuple):
    """Consecutive rows of a stream.

    Attributes:
        x: `[n, ...]`, uint8 images, features, or objects if some features are text.
        labels: `[n]` objects, the name of each row's class or `UNLABELLED`.
        ids: `[n]`, each row's position in its file from 0, or each image's path.
        keys: `[n]` objects, each row's id: its cell in the column of ids or "", or an image's path.
    """

    x: np.ndarray
    labels: np.ndarray
    ids: np.ndarray
    keys: np.ndarray

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.ids)

    @property
    def labelled(self) -> np.ndarray:
        """`[n]` bool, true where a row has a label."""
        return self.labels != UNLABELLED

    def take(self, index: slice | np.ndarray) -> "Records":
        """The rows at `index`."""
        return Records(*(field[index] for field in self))


def join(parts: Sequence[Records]) -> Records:
    """All of `parts`, of which there is at least one."""
    return Records(*map(np.concatenate, zip(*parts, strict=True)))


def batches(chunks: Iterable[Records], size: int) -> Iterator[Records]:
    """The rows of `chunks`, `size` at a time. The last batch may be short."""
    held, count = [], 0
    for chunk in chunks:
        held.append(chunk)
        if (count := count + chunk.size) >= size:
            rows, whole = join(held), count - count % size
            yield from (rows.take(slice(start, start + size)) for start in range(0, whole, size))
            held, count = [rows.take(slice(whole, None))], count - whole
    if count:
        yield join(held)


def at(chunks: Iterable[Records], places: np.ndarray) -> Iterator[Records]:
    """The rows of `chunks` at the ascending `places` `[n]`. No later chunk is read."""
    position = 0
    for chunk in chunks:
        start, stop = np.searchsorted(places, [position, position + chunk.size])
        yield chunk.take(places[start:stop] - position)
        if stop == len(places):
            return
        position += chunk.size


def take(chunks: Iterable[Records], places: np.ndarray) -> Records:
    """The rows of `chunks` at any `places` `[n]`, in that order."""
    wanted, order = np.unique(places, return_inverse=True)
    return join(list(at(chunks, wanted))).take(order)
