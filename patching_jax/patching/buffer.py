"""A ring of the latest labelled rows, to mix into training."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.networks import fast_paths

CAPACITY = 4096


class Buffer(NamedTuple):
    """Features `[capacity, ...]` and targets `[capacity]`, the number filled, and the next slot."""

    features: jax.Array
    targets: jax.Array
    filled: jax.Array
    cursor: jax.Array


def empty(shape: tuple[int, ...], capacity: int = CAPACITY) -> Buffer:
    """A buffer for rows of this `shape`."""
    targets = jnp.zeros(capacity, jnp.int32)
    return Buffer(jnp.zeros((capacity, *shape)), targets, jnp.int32(0), jnp.int32(0))


def add(buffer: Buffer, features: jax.Array, targets: jax.Array, mask: jax.Array) -> Buffer:
    """Stores the rows of `features` `[n, ...]` and `targets` `[n]` that `mask` `[n]` chooses."""
    capacity, count = len(buffer.targets), mask.sum()
    rank = jnp.cumsum(mask) - 1
    kept = mask & (rank >= count - capacity)
    slots = jnp.where(kept, (buffer.cursor + rank) % capacity, capacity)
    return Buffer(
        buffer.features.at[slots].set(features, mode="drop"),
        buffer.targets.at[slots].set(targets, mode="drop"),
        jnp.minimum(buffer.filled + count, capacity),
        (buffer.cursor + count) % capacity,
    )


def mix(
    buffer: Buffer, features: jax.Array, targets: jax.Array, mask: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Follows each chosen row with a random stored one: features, targets and mask, `[2n, ...]`."""
    slots = fast_paths.random_bits(key, mask.shape) % jnp.maximum(buffer.filled, 1).astype("uint32")
    stored = (buffer.features[slots], buffer.targets[slots], mask & (buffer.filled > 0))
    return jax.tree.map(_interleave, (features, targets, mask), stored)


def _interleave(first: jax.Array, second: jax.Array) -> jax.Array:
    # Unlike a concatenation, this gives a row the same place however much padding follows it.
    return jnp.stack([first, second], 1).reshape(-1, *first.shape[1:])
