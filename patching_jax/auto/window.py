"""The latest labelled rows, kept so that a new concept can be learned from its first row."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import embedding
from patching_jax.learner import Batch
from patching_jax.storage.trees import stored_as

BLOCK = 128


@stored_as("hashed", "base_probs", "labels")
class Examples(NamedTuple):
    """Labelled rows: `hashed` `[n, k]`, `base_probs` `[n, c]` and `labels` `[n]`."""

    hashed: jax.Array
    base_probs: jax.Array
    labels: jax.Array


@stored_as("rows", "votes", "wrong", "seen", "waiting")
class Window(NamedTuple):
    """A ring of `w` places, a power of two, in which labelled row `i` has place `i % w`.

    Attributes:
        rows: The rows.
        votes: What each expert said, `[w, v, c]`, before it learned the row.
        wrong: `[w, 2]` bool, whether the base and the answer were wrong.
        seen: `[]` int32, the labelled rows so far. Everything still works once it overflows.
        waiting: `[]` int32, how many of the newest are still to be learned.
    """

    rows: Examples
    votes: dict[str, jax.Array]
    wrong: jax.Array
    seen: jax.Array
    waiting: jax.Array

    @property
    def end(self) -> jax.Array:
        """The number of the first row that is still waiting."""
        return self.seen - self.waiting


def empty(size: int, hashed: int, classes: int, votes: Mapping[str, int]) -> Window:
    """A window with no rows, for experts that cast so many `votes`."""

    def zeros(*shape: int) -> jax.Array:
        return jnp.zeros((size, *shape), jnp.float32)

    rows = Examples(zeros(hashed), zeros(classes), jnp.zeros(size, jnp.int32))
    said = {name: zeros(count, classes) for name, count in votes.items()}
    return Window(rows, said, jnp.zeros((size, 2), bool), jnp.int32(0), jnp.int32(0))


def labelled_block(projection: embedding.Projection, batch: Batch, first: jax.Array) -> Examples:
    """`BLOCK` of the labelled rows of `batch`, from the `first` of them on, and then filler."""
    wanted = first + 1 + jnp.arange(BLOCK)
    chosen = jnp.searchsorted(jnp.cumsum(batch.labelled), wanted, method="compare_all")
    features, base_probs, labels = (
        jnp.take(part, chosen, axis=0, fill_value=0)
        for part in (batch.inputs.features, batch.inputs.base_probs, batch.labels)
    )
    return Examples(embedding.hash_features(projection, features), base_probs, labels)


def push(window: Window, rows: Examples, count: jax.Array) -> Window:
    """Appends the first `count` of a block of `rows`."""
    rows = _write(window.rows, window.seen, rows, count)
    return window._replace(rows=rows, seen=window.seen + count, waiting=window.waiting + count)


def read(window: Window, first: jax.Array) -> Examples:
    """`BLOCK` rows, from row `first` of the stream on."""
    return take(window, first + jnp.arange(BLOCK))


def take(window: Window, numbers: jax.Array) -> Examples:
    """The rows with these `numbers` `[n]` in the stream."""
    return jax.tree.map(lambda ring: ring[numbers % len(ring)], window.rows)


def record(
    window: Window, votes: dict[str, jax.Array], wrong: jax.Array, count: jax.Array
) -> Window:
    """Notes how the oldest `count` waiting rows were answered, which ends their wait."""
    votes, wrong = _write((window.votes, window.wrong), window.end, (votes, wrong), count)
    return window._replace(votes=votes, wrong=wrong, waiting=window.waiting - count)


def newest_first(window: Window) -> jax.Array:
    """The places `[w]` of the rows before `end`; equally, the age of the row in each place."""
    return (window.end - 1 - jnp.arange(len(window.wrong))) % len(window.wrong)


def scored(window: Window, rows: jax.Array) -> jax.Array:
    """How many of the `rows` rows before `end` are still held."""
    return jnp.minimum(rows, len(window.wrong) - window.waiting)


def _write(rings: Any, first: jax.Array, blocks: Any, count: jax.Array) -> Any:
    def write(ring: jax.Array, block: jax.Array) -> jax.Array:
        index = jnp.arange(BLOCK)
        places = (first + index) % len(ring)
        wanted = (index < count).reshape(-1, *[1] * (ring.ndim - 1))
        return ring.at[places].set(jnp.where(wanted, block, ring[places]), unique_indices=True)

    return jax.tree.map(write, rings, blocks)
