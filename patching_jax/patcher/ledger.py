"""The one record of labelled rows. Copies, corrections, lateness and erasure are questions to it.

Shapes: `n` rows, `o` outputs of the base, `c` classes, `m` members.
"""

import enum
from collections.abc import Collection, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from patching_jax.bases.encoding import Encoded
from patching_jax.core import padding
from patching_jax.storage import trees

BYTES = 2**25
_LEAST_ROWS, _MOST_ROWS = 512, 2**16
_BLOCKS = 32  # In a full ledger. A change copies a block, and a question visits them all.


class Fate(enum.IntEnum):
    """What became of a row's label. Files hold these numbers. The ledger keeps the first five."""

    LEARNED = 0
    WAITING = 1  # Until it is mature, or until the slower classes of its time have their labels.
    ONE_CLASS = 2  # Held, as only one class got labels.
    CONTRARY = 3  # Held, as only wrong answers got labels.
    OUTDATED = 4  # From a concept that has ended, so only the trees learn from it.
    CORRECTED = 5  # It replaced the label that its id had.
    REPEATED = 6  # Its id has had that label.
    CONTRADICTORY = 7  # Its id has two labels in this delivery.
    WEIGHTLESS = 8
    TRAINED_ON = 9  # It is no later than `trained_until`.
    UNLABELLED = 10


class Entries(NamedTuple):
    """Labelled rows. Each field is `[n]`, unless noted.

    Attributes:
        features: `[n, d]` by layer; NaN where a layer was not read.
        base_probs: `[n, o]`.
        base_label: The base's own answer.
        label: The class slot.
        key: uint64, the digest of the id, or 0.
        digest: uint64, equal for equal features.
        stated_time: As it was given; NaN where there is none.
        time: The same, unless it was found to be mistyped.
        sample_weight: As it was given.
        weight: That times the class's weight, with a running mean of 1.
        delivery: The number of the delivery that brought the row.
        fate: Its `Fate`.
        number: Its place among the learned rows, or -1.
        late: Whether a newer row had been learned when it came.
        copy: Whether it came before, with that label.
        heard: Whether `said` tells anything of the present members.
        said: `[n, m, c]`, what each member said before it learned the row.
        served: `[n, c]`, the patcher's probabilities at that time.
        answer: Its label.
        patched: Whether a patch had a part in that.
    """

    features: dict[str, np.ndarray]
    base_probs: np.ndarray
    base_label: np.ndarray
    label: np.ndarray
    key: np.ndarray
    digest: np.ndarray
    stated_time: np.ndarray
    time: np.ndarray
    sample_weight: np.ndarray
    weight: np.ndarray
    delivery: np.ndarray
    fate: np.ndarray
    number: np.ndarray
    late: np.ndarray
    copy: np.ndarray
    heard: np.ndarray
    said: np.ndarray
    served: np.ndarray
    answer: np.ndarray
    patched: np.ndarray

    @property
    def size(self) -> int:
        """`n`."""
        return len(self.label)

    @property
    def encoded(self) -> Encoded:
        """What the base made of the rows."""
        return Encoded(self.features, self.base_probs, self.base_label)

    def part(self, rows: slice | np.ndarray) -> "Entries":
        """The same for some of the rows."""
        features = {layer: values[rows] for layer, values in self.features.items()}
        return Entries(features, *(column[rows] for column in self[1:]))

    def reading(self, layers: Collection[str]) -> "Entries":
        """With the features of no other `layers`."""
        return self._replace(features={k: v for k, v in self.features.items() if k in layers})


def entries(encoded: Encoded, **columns: Any) -> Entries:
    """Rows as they arrive, with some `columns`. All who answer them say what the base does."""
    probs, labels, size = encoded.probs, encoded.labels.astype(np.int32), len(encoded.probs)
    values = {"label": np.int32(0), "key": np.uint64(0), "digest": digest(encoded)}
    values |= {"stated_time": np.nan, "time": np.nan, "sample_weight": 1.0, "weight": np.float32(1)}
    values |= {"delivery": 0, "fate": np.int8(Fate.WAITING), "number": -1, "answer": labels}
    values |= {"late": False, "copy": False, "heard": True, "patched": False}
    filled: Any = {
        name: np.full(size, columns.get(name, usual), np.asarray(usual).dtype)
        for name, usual in values.items()
    }
    said = np.stack([probs, probs], 1)
    return Entries(encoded.features, probs, labels, said=said, served=probs, **filled)


def digest(encoded: Encoded) -> np.ndarray:
    """`[n]` uint64, from the features of the first layer."""
    rows = next(iter(encoded.features.values()))
    return np.frombuffer(
        b"".join(blake2b(row.tobytes(), digest_size=8).digest() for row in rows), "<u8"
    )


def join(parts: Sequence[Entries]) -> Entries:
    """The rows of one or more `parts` in turn. A class that a part lacks gets zeros."""
    widths = {layer: f.shape[1] for part in parts for layer, f in part.features.items()}
    features = {
        layer: np.concatenate([_layer(part, layer, width) for part in parts])
        for layer, width in widths.items()
    }

    def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
        if arrays[0].ndim > 1:
            classes = max(array.shape[-1] for array in arrays)
            arrays = [padding.pad_to(array, classes, array.ndim - 1) for array in arrays]
        return np.concatenate(arrays)

    return Entries(features, *map(joined, zip(*(part[1:] for part in parts), strict=True)))


class Ledger(NamedTuple):
    """Rows in the order of their arrival. It is immutable, and in blocks, so that little is copied.

    Rows are named by their `places`, which ascend.
    """

    blocks: tuple[Entries, ...] = ()

    @property
    def size(self) -> int:
        """How many rows it holds."""
        return sum(block.size for block in self.blocks)

    def column(self, name: str) -> np.ndarray:
        """The field `[n]` of all rows."""
        return np.concatenate([getattr(block, name) for block in self.blocks] or [np.zeros(0, int)])

    def take(self, places: np.ndarray | None = None, features: bool = True) -> Entries:
        """The rows at one or more `places`, or all."""
        places = np.arange(self.size) if places is None else places
        found = [(self.blocks[index], rows) for index, rows, _ in self._locate(places)]
        return join([(b if features else b.reading(())).part(rows) for b, rows in found])

    def add(self, rows: Entries) -> "Ledger":
        """With copies of further `rows`."""
        if not rows.size:
            return self
        room = any(last.size < capacity(last) // _BLOCKS for last in self.blocks[-1:])
        full = len(self.blocks) - room
        return Ledger((*self.blocks[:full], join([*self.blocks[full:], rows])))

    def change(self, places: np.ndarray, **columns: Any) -> "Ledger":
        """With other values in `columns`: one for all `places`, or one for each."""
        blocks = list(self.blocks)
        for index, rows, which in self._locate(places):
            for name, values in columns.items():
                column, values = getattr(blocks[index], name), np.asarray(values)
                if column.ndim > 1:
                    column = padding.pad_to(column, values.shape[-1], column.ndim - 1)
                column = column.copy()
                column[rows] = values[which] if values.ndim else values
                blocks[index] = blocks[index]._replace(**{name: column})
        return Ledger(tuple(blocks))

    def without(self, places: np.ndarray) -> "Ledger":
        """Less the rows at `places`."""
        blocks = list(self.blocks)
        for index, rows, _ in self._locate(places):
            blocks[index] = blocks[index].part(np.delete(np.arange(blocks[index].size), rows))
        return Ledger(tuple(block for block in blocks if block.size))

    def bounded(self, layers: Collection[str]) -> tuple["Ledger", int]:
        """With `layers` alone and within its bytes, and how many rows it lost unlearned.

        The oldest rows go first. Rows that wait have four times the room.
        """
        ledger = Ledger(tuple(block.reading(layers) for block in self.blocks))
        if not ledger.blocks:
            return ledger, 0
        fate, room = ledger.column("fate"), capacity(ledger.blocks[-1])
        waiting = fate == Fate.WAITING
        lost = np.flatnonzero(~waiting)[:-room], np.flatnonzero(waiting)[: -4 * room]
        places = np.sort(np.concatenate(lost))
        return ledger.without(places), int(np.count_nonzero(unlearned(fate[places])))

    def stored(self) -> dict[str, Any]:
        """Its arrays by name."""
        return self.take()._asdict() if self.blocks else {}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> "Ledger":
        """The ledger for which `stored` gave `arrays`."""
        if not arrays:
            return cls()
        rows = Entries(trees.under("features/", arrays), *(arrays[n] for n in Entries._fields[1:]))
        return cls(tuple(map(rows.part, padding.pieces(rows.size, capacity(rows) // _BLOCKS))))

    def _locate(self, places: np.ndarray) -> list[tuple[int, np.ndarray, slice]]:
        """For each block that has any of `places`: its index, its rows, and which they are."""
        starts = np.cumsum([0, *(block.size for block in self.blocks)])
        cuts = np.searchsorted(places, starts)
        found = [(i, slice(cuts[i], cuts[i + 1])) for i in np.flatnonzero(np.diff(cuts))]
        return [(int(index), places[which] - starts[index], which) for index, which in found]


def unlearned(fates: np.ndarray) -> np.ndarray:
    """Whether each row with one of `fates` `[n]` is kept back for now."""
    return (fates > Fate.LEARNED) & (fates < Fate.OUTDATED)


def capacity(rows: Entries) -> int:
    """How many rows like these fit into `BYTES`."""
    size = sum(column.nbytes for column in (*rows.features.values(), *rows[1:]))
    return int(np.clip(BYTES * rows.size // size, _LEAST_ROWS, _MOST_ROWS))


def _layer(rows: Entries, layer: str, width: int) -> np.ndarray:
    known = rows.features.get(layer)
    return np.full((rows.size, width), np.nan, np.float32) if known is None else known
