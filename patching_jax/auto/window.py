"""The latest labelled rows, kept so that a new concept can be learned from its first row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import embedding
from patching_jax.learner import Batch

SIZE = 1024
BLOCK = 128


class Rows(NamedTuple):
    """Labelled rows: `folded` `[n, k]`, `base_probs` `[n, c]` and `labels` `[n]`."""

    folded: jax.Array
    base_probs: jax.Array
    labels: jax.Array


class Window(NamedTuple):
    """A ring in which labelled row `i` of the stream has place `i % SIZE`.

    Attributes:
        rows: The rows.
        votes: `[SIZE, experts, c]`, what each expert said before it learned the row.
        wrong: `[SIZE, 2]` bool, whether the base and the answer were wrong.
        seen: `[]` int32, the labelled rows so far. Everything still works once it overflows.
        waiting: `[]` int32, how many of the newest are still to be learned.
    """

    rows: Rows
    votes: jax.Array
    wrong: jax.Array
    seen: jax.Array
    waiting: jax.Array

    @property
    def end(self) -> jax.Array:
        """The number of the first row that is still waiting."""
        return self.seen - self.waiting


def empty(folded: int, experts: int, classes: int) -> Window:
    """A window with no rows."""
    rows = Rows(
        jnp.zeros((SIZE, folded), jnp.float32),
        jnp.zeros((SIZE, classes), jnp.float32),
        jnp.zeros(SIZE, jnp.int32),
    )
    votes = jnp.zeros((SIZE, experts, classes), jnp.float32)
    return Window(rows, votes, jnp.zeros((SIZE, 2), bool), jnp.int32(0), jnp.int32(0))


def labelled_block(projection: embedding.Projection, batch: Batch, first: jax.Array) -> Rows:
    """`BLOCK` of the labelled rows of `batch`, from the `first` of them on, and then filler."""
    wanted = first + 1 + jnp.arange(BLOCK)
    chosen = jnp.searchsorted(jnp.cumsum(batch.labelled), wanted, method="compare_all")
    features, base_probs, labels = (
        jnp.take(part, chosen, axis=0, fill_value=0)
        for part in (batch.inputs.features, batch.inputs.base_probs, batch.labels)
    )
    return Rows(embedding.fold(projection, features), base_probs, labels)


def push(window: Window, rows: Rows, count: jax.Array) -> Window:
    """Appends the first `count` of a block of `rows`."""
    rows = jax.tree.map(lambda ring, new: _write(ring, window.seen, new, count), window.rows, rows)
    return window._replace(rows=rows, seen=window.seen + count, waiting=window.waiting + count)


def read(window: Window, first: jax.Array) -> Rows:
    """`BLOCK` rows, from row `first` of the stream on."""
    return jax.tree.map(lambda ring: ring[(first + jnp.arange(BLOCK)) % SIZE], window.rows)


def record(window: Window, votes: jax.Array, wrong: jax.Array, count: jax.Array) -> Window:
    """Notes how the oldest `count` waiting rows were answered, which ends their wait."""
    return window._replace(
        votes=_write(window.votes, window.end, votes, count),
        wrong=_write(window.wrong, window.end, wrong, count),
        waiting=window.waiting - count,
    )


def newest_first(window: Window) -> jax.Array:
    """The places `[SIZE]` of the rows before `end`; equally, the age of the row in each place."""
    return (window.end - 1 - jnp.arange(SIZE)) % SIZE


def scored(window: Window, rows: jax.Array) -> jax.Array:
    """How many of the `rows` rows before `end` are still held."""
    return jnp.minimum(rows, SIZE - window.waiting)


def _write(ring: jax.Array, first: jax.Array, block: jax.Array, count: jax.Array) -> jax.Array:
    index = jnp.arange(BLOCK)
    places = (first + index) % SIZE
    wanted = (index < count).reshape(-1, *[1] * (ring.ndim - 1))
    return ring.at[places].set(jnp.where(wanted, block, ring[places]), unique_indices=True)
