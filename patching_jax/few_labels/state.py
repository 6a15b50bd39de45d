"""The rows that are kept, in NumPy and in fixed memory. Everything else is a function of them.

Shapes: `n` rows, `d` features of the base, `k` folded features, `o` outputs of the base.
"""

from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from patching_jax.storage.trees import stored_as

REFERENCE_ROWS = 512
POOL_ROWS = 1024
LABELLED_ROWS = 384
BLOCK = 64
NO_LABEL = -1
CALM, SHARES, WITHIN = 0, 1, 2

_MAX_FOLDED = 1024
_OLDEST = 8192
# Beyond this, sums of squares would overflow.
_LARGEST = 1e15

Columns = dict[str, np.ndarray]
_Array = TypeVar("_Array", np.ndarray, jax.Array)


@stored_as("columns", "length")
class Queue(NamedTuple):
    """The latest rows of something, the newest last.

    Attributes:
        columns: Arrays `[size, ...]` by name. The names are those of the saved state.
        length: `[]` int32, how many rows at the end are in use.
    """

    columns: dict[str, Any]
    length: Any = np.int32(0)

    @property
    def features(self) -> Any:
        """`[size, k]`."""
        return self.columns["features"]

    @property
    def held(self) -> Any:
        """`[size]` bool, the rows in use."""
        size = len(self.features)
        return np.arange(size) >= size - self.length

    def push(self, rows: Columns) -> "Queue":
        """The queue after `rows`, which may have further columns."""
        size, count = len(self.features), len(rows["features"])
        columns = {
            name: np.concatenate([old[count:], rows[name][-size:]], dtype=old.dtype)
            for name, old in self.columns.items()
        }
        return Queue(columns, np.minimum(self.length + count, size))

    def latest(self, count: int) -> "Queue":
        """The queue with no more than its last `count` rows in use."""
        return self._replace(length=np.minimum(self.length, count))


@stored_as("window", "waiting", "kind", "doubts")
class Alarm(NamedTuple):
    """The shift alarm. All but the window are `[]` int32.

    Attributes:
        window: The last two blocks of observed rows.
        waiting: The rows since the last test.
        kind: `CALM`, `SHARES` or `WITHIN`.
        doubts: The tests in a row that have not borne out `kind`.
    """

    window: Queue
    waiting: Any = np.int32(0)
    kind: Any = np.int32(CALM)
    doubts: Any = np.int32(0)


@stored_as("reference", "pool", "support", "labelled", "alarm", "age", "fresh")
class State(NamedTuple):
    """All that is kept.

    Attributes:
        reference: Rows from the time when the base was right; `labels` may be `NO_LABEL`.
        pool: The latest rows, with or without a label.
        support: The pool as it was when it last became `stale`. Patch and router are fitted to it.
        labelled: The latest labelled rows. `learner_prob` is what the other members gave the
            label before they saw it, `patched` whether a patch had a part in that, `changed`
            whether they found a change in this batch, and `place` the row's index there.
        alarm: The shift alarm.
        age: `[]` int32, the rows since the last sign of a change.
        fresh: `[]` int32, the rows of the pool that the support lacks.
    """

    reference: Queue
    pool: Queue
    support: Queue
    labelled: Queue
    alarm: Alarm
    age: Any = np.int32(0)
    fresh: Any = np.int32(0)

    @property
    def stale(self) -> bool:
        """Whether the pool should become the support: often after a change, then seldom."""
        return bool(4 * self.fresh > min(self.age, _OLDEST - 1))

    def referring(self, rows: Columns) -> "State":
        """With `rows` as its reference, and a calm alarm."""
        blank = Queue(jax.tree.map(np.zeros_like, self.reference.columns))
        return self._replace(reference=blank.push(rows), alarm=Alarm(self.alarm.window.latest(0)))

    def observing(self, rows: Columns) -> "State":
        """After `rows` without labels, which must not overfill the alarm's block."""
        waiting = (self.alarm.waiting + len(rows["features"])) % BLOCK
        alarm = self.alarm._replace(window=self.alarm.window.push(rows), waiting=waiting)
        return self._replace(alarm=alarm)._pooling(rows)

    def alarmed(self, alarm: Alarm) -> "State":
        """After a test. The rows from before a shift would blur the picture of those after it."""
        if not self.alarm.kind < alarm.kind == WITHIN:
            return self._replace(alarm=alarm)
        pool = self.pool.latest(2 * BLOCK)
        return self._replace(alarm=alarm, pool=pool, age=pool.length, fresh=pool.length)

    def learning(self, rows: Columns) -> "State":
        """After `rows` with the columns of `labelled`."""
        # After a change that another member has found, the pool will change too. Where labels are
        # plenty, the patch matters less and such changes are common, so surveys stay rare.
        young = 4 * BLOCK if self.labelled.length < LABELLED_ROWS else _OLDEST // 4
        age = np.minimum(self.age, young) if rows["changed"].any() else self.age
        return self._replace(labelled=self.labelled.push(rows), age=age)._pooling(rows)

    def _pooling(self, rows: Columns) -> "State":
        # Counters stop at what `stale` needs, so that an endless stream cannot overflow them.
        count = len(rows["features"])
        age, fresh = (np.minimum(past + count, _OLDEST) for past in (self.age, self.fresh))
        return self._replace(pool=self.pool.push(rows), age=age, fresh=fresh)


def init(features: int, outputs: int) -> State:
    """The state with no rows, for a base with so many `features` and `outputs`."""

    def queue(size: int, **others: type) -> Queue:
        columns = {
            "features": np.zeros((size, min(features, _MAX_FOLDED)), np.float32),
            "base_probs": np.zeros((size, outputs), np.float32),
            **{name: np.zeros(size, dtype) for name, dtype in others.items()},
        }
        return Queue(columns)

    labelled = queue(
        LABELLED_ROWS,
        labels=np.int32,
        weights=np.float32,
        learner_prob=np.float32,
        patched=np.bool_,
        changed=np.bool_,
        place=np.int32,
    )
    reference, pool = queue(REFERENCE_ROWS, labels=np.int32), queue(POOL_ROWS)
    return State(reference, pool, pool, labelled, Alarm(queue(2 * BLOCK)))


def fold(features: _Array) -> _Array:
    """`[n, d]` to `[n, k]` by feature hashing, which keeps distances. Folding again is harmless."""
    rows, width = features.shape
    features = features.clip(-_LARGEST, _LARGEST).astype(np.float32)
    if width <= _MAX_FOLDED:
        return features
    # A formula, since saved rows must keep their meaning and random streams change with versions.
    signs = (np.arange(width, dtype=np.int64) ** 2 % 1_000_003 % 2 * 2 - 1).astype(np.float32)
    pad: Any = features.__array_namespace__().pad
    signed = pad(features * signs, ((0, 0), (0, -width % _MAX_FOLDED)))
    return signed.reshape(rows, -1, _MAX_FOLDED).sum(1)
