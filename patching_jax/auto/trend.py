"""Finds features that only grow or only fall, such as a time stamp.

Their next values lie beyond all that a patch has learned from, so experts are not shown them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

# A block sets a record if this share of its rows pass the last. Some may be late, or tie with it.
_SHARE = 0.25
_RECORDS = 3
# Per block that says anything, so that a feature can start or stop growing.
_DECAY = 0.97


class Trend(NamedTuple):
    """For each feature and its negative, `[2, k]`.

    Attributes:
        extreme: The highest value so far.
        records: The blocks that passed it.
        lapses: The blocks that stayed below it.
    """

    extreme: jax.Array
    records: jax.Array
    lapses: jax.Array

    @property
    def growing(self) -> jax.Array:
        """`[k]` bool. The first block sets a record whatever it holds, and so does not count."""
        return jnp.any(self.records - 1 > _RECORDS - 0.5 + self.lapses / 2, 0)


def start(features: int) -> Trend:
    """Nothing seen yet."""
    zeros = jnp.zeros((2, features), jnp.float32)
    return Trend(zeros + jnp.finfo(jnp.float32).min, zeros, zeros)


def observe(trend: Trend, rows: jax.Array, mask: jax.Array) -> Trend:
    """Adds the block of the `rows` `[n, k]` under `mask` `[n]`."""
    signed = jnp.where(mask[:, None, None], jnp.stack([rows, -rows], 1), -jnp.inf)
    highest = signed.max(0)
    record = jnp.sum(signed > trend.extreme, 0) >= jnp.maximum(_SHARE * mask.sum(), 1)
    lapse = (highest < trend.extreme) & mask.any()
    kept = jnp.where(record | lapse, jnp.float32(_DECAY), 1)
    extreme = jnp.maximum(trend.extreme, highest)
    return Trend(extreme, kept * trend.records + record, kept * trend.lapses + lapse)
