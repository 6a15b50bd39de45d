"""The latest labelled rows, kept so that a new concept can be learned from its first row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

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


def empty(folded: int, experts: int, classes: int) -> Window:
    """A window with no rows."""
    rows = Rows(
        jnp.zeros((SIZE, folded), jnp.float32),
        jnp.zeros((SIZE, classes), jnp.float32),
        jnp.zeros(SIZE, jnp.int32),
    )
    votes = jnp.zeros((SIZE, experts, classes), jnp.float32)
    return Window(rows, votes, jnp.zeros((SIZE, 2), bool), jnp.int32(0), jnp.int32(0))


def read(window: Window, first: jax.Array, count: int) -> Rows:
    """`count` rows from row `first` of the stream on."""
    return jax.tree.map(lambda ring: ring[(first + jnp.arange(count)) % SIZE], window.rows)


def write(ring: jax.Array, first: jax.Array, values: jax.Array, count: jax.Array) -> jax.Array:
    """`ring` with the first `count` of `values` as rows `first` and onward."""
    index = jnp.arange(len(values))
    return ring.at[jnp.where(index < count, (first + index) % SIZE, SIZE)].set(values, mode="drop")


def push(window: Window, rows: Rows, count: jax.Array) -> Window:
    """Appends the first `count` of `rows`."""
    rows = jax.tree.map(lambda ring, new: write(ring, window.seen, new, count), window.rows, rows)
    return window._replace(rows=rows, seen=window.seen + count, waiting=window.waiting + count)


def newest_first(end: jax.Array) -> jax.Array:
    """The places `[SIZE]` of the rows before row `end`; also the age of the row in each place."""
    return (end - 1 - jnp.arange(SIZE)) % SIZE
