"""The records of past concepts, and the test of whether one of them has come back."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import detection
from patching_jax.auto.detection import BASE, Split
from patching_jax.auto.patch import Patch
from patching_jax.storage.trees import stored_as

# After the detector's two losses comes that of a concept's own experts, without the shared ones.
OWN = 2
# Evidence, in nats, at which new rows do not fit a concept's record.
_MISMATCH = 5.0
# A rise in the answers' loss that is no mismatch, however certain.
_TOLERANCE = 0.05
_RECORD_ROWS = 1024
# The share of those rows behind each mean. Answers improve, so their older losses say little.
_SPANS = (1.0, 0.4, 0.4)
# Added to `idle`, so that empty places are taken first, and then mere stages of a gradual drift.
_EMPTY, _PASSING = 2**28, 2**20


@stored_as("patches", "concepts", "losses", "rows", "idle", "place")
class Memory(NamedTuple):
    """A fixed number `s` of places, each with the record of a concept.

    Attributes:
        calm: The own part of the active concept's patch, as it last was while all was calm.
        concepts: `[s]` int32, the number of the concept in each place, or -1.
        losses: `[s, 3]`, the recent mean losses of the base, the answers and the own experts.
        rows: `[s]`, the number of rows on record.
        idle: `[s]` int32, the changes of concept since each was active; the highest goes first.
        place: `[]` int32, that of the active concept.
    """

    calm: Patch
    concepts: jax.Array
    losses: jax.Array
    rows: jax.Array
    idle: jax.Array
    place: jax.Array


def start(calm: Patch, places: int) -> Memory:
    """A memory of concept 0 alone."""
    return Memory(
        calm,
        jnp.full(places, -1, jnp.int32).at[0].set(0),
        jnp.zeros((places, 3), jnp.float32),
        jnp.zeros(places, jnp.float32),
        jnp.full(places, _EMPTY, jnp.int32).at[0].set(0),
        jnp.int32(0),
    )


def keep(memory: Memory, patch: Patch, losses: jax.Array, count: jax.Array) -> Memory:
    """Stores `patch` for the active concept, with the `losses` `[3]` on `count` further rows."""
    place = memory.place
    rows = jnp.minimum(memory.rows[place] + count, _RECORD_ROWS)
    spans = jnp.maximum(rows * jnp.array(_SPANS, jnp.float32), jnp.maximum(count, 1))
    return memory._replace(
        calm=patch,
        losses=memory.losses.at[place].add((losses - count * memory.losses[place]) / spans),
        rows=memory.rows.at[place].set(rows),
    )


def recognise(
    memory: Memory, split: Split, losses: jax.Array, rows: jax.Array, inflation: jax.Array
) -> jax.Array:
    """The place of the past concept that best explains the rows after `split`, or -1 for none.

    A concept explains them if the base does on them as it did then, and the concept's answers do
    no worse than they did then.

    Args:
        memory: The concepts.
        split: The change.
        losses: `[s]`, the mean loss of each concept's answers on some of those rows.
        rows: `[]`, how many.
        inflation: `[]`, how many rows are worth one independent row.
    """
    record = jnp.clip(memory.losses, 0, 1)

    def differs(which: int, mean: jax.Array, rows: jax.Array) -> jax.Array:
        span = _SPANS[which] * memory.rows
        evidence = detection.likelihood_ratio(record[:, which], span, mean, rows)
        return evidence > _MISMATCH * inflation

    worse = differs(OWN, losses, rows) & (losses > record[:, OWN] + _TOLERANCE)
    fits = ~differs(BASE, split.after[BASE], split.counted) & ~worse
    fits &= (memory.rows > 0) & (memory.idle > 0)
    return jnp.where(fits.any(), jnp.argmin(jnp.where(fits, losses, jnp.inf)), -1)


def move(memory: Memory, place: jax.Array, passing: jax.Array) -> Memory:
    """Makes the concept in `place` the active one, or a new concept if `place` is -1.

    A new concept replaces the one that has been idle for longest, but never concept 0. If the one
    that is left was only `passing`, it will be among the first to be replaced.
    """
    idle = (memory.idle + 1).at[memory.place].add(passing * _PASSING)
    new = place < 0
    place = jnp.where(new, 1 + jnp.argmax(idle[1:]), place)
    emptied = new & (jnp.arange(len(idle)) == place)
    return memory._replace(
        concepts=jnp.where(emptied, memory.concepts.max() + 1, memory.concepts),
        rows=jnp.where(emptied, 0, memory.rows),
        idle=idle.at[place].set(0),
        place=place.astype(jnp.int32),
    )
