"""The rows that are kept, in fixed memory. Everything else is a function of them.

Shapes: `n` rows, `d` features of the base, `k` folded features, `o` outputs of the base.
"""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from patching_jax.storage.trees import stored_as

REFERENCE_ROWS = 512
POOL_ROWS = 1024
LABELLED_ROWS = 384
BLOCK = 64
NO_LABEL = -1
CALM, SHARES, WITHIN = 0, 1, 2

_MAX_FOLDED = 1024
# Beyond this, sums of squares would overflow.
_LARGEST = 1e15

_Array = TypeVar("_Array", np.ndarray, jax.Array)


@stored_as("columns", "length")
class Queue(NamedTuple):
    """The latest rows of something, the newest last.

    Attributes:
        columns: Arrays `[size, ...]` by name. The names are those of the saved state.
        length: `[]` int32, how many rows at the end are in use.
    """

    columns: dict[str, jax.Array]
    length: jax.Array

    @property
    def features(self) -> jax.Array:
        """`[size, k]`."""
        return self.columns["features"]

    @property
    def held(self) -> jax.Array:
        """`[size]` bool, the rows in use."""
        size = len(self.features)
        return jnp.arange(size) >= size - self.length

    def push(self, rows: dict[str, jax.Array], count: ArrayLike) -> "Queue":
        """The queue after the first `count` of `rows`, which may have further columns."""
        size = len(self.features)
        columns = {
            name: jax.lax.dynamic_slice_in_dim(
                jnp.concatenate([old, rows[name].astype(old.dtype)]), count, size
            )
            for name, old in self.columns.items()
        }
        return Queue(columns, jnp.minimum(self.length + count, size))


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
    waiting: jax.Array
    kind: jax.Array
    doubts: jax.Array


@stored_as("reference", "pool", "support", "labelled", "alarm", "age", "fresh")
class State(NamedTuple):
    """All that is kept.

    Attributes:
        reference: Rows from the time when the base was right; `labels` may be `NO_LABEL`.
        pool: The latest rows, with or without a label.
        support: The pool as it was at the last `refresh`. Patch and router are fitted to it.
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
    age: jax.Array
    fresh: jax.Array


def init(features: int, outputs: int) -> State:
    """The state with no rows, for a base with so many `features` and `outputs`."""
    zero = jnp.asarray(np.int32(0))

    def queue(size: int, **others: type) -> Queue:
        columns = {
            "features": np.zeros((size, min(features, _MAX_FOLDED)), np.float32),
            "base_probs": np.zeros((size, outputs), np.float32),
            **{name: np.zeros(size, dtype) for name, dtype in others.items()},
        }
        return Queue(jax.device_put(columns), zero)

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
    return State(
        reference, pool, pool, labelled, Alarm(queue(2 * BLOCK), zero, zero, zero), zero, zero
    )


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
