"""The patches of past concepts, and the test of whether one of them has come back."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import detection
from patching_jax.auto.detection import ANSWER, BASE
from patching_jax.auto.patch import Patch

_TOLERANCE = 0.05
_MISMATCH = 5.0
_RECORD_ROWS = 512


class Memory(NamedTuple):
    """A fixed number `s` of places, each holding a concept as it last was while all was calm.

    Attributes:
        patches: The patches, stacked.
        concepts: `[s]` int32, the number of the concept in each place, or -1.
        rates: `[s, 2]`, the recent error rates of the base and of the answers.
        rows: `[s]`, the number of rows behind those rates.
        idle: `[s]` int32, the changes of concept since each was active.
        place: `[]` int32, that of the active concept.
    """

    patches: Patch
    concepts: jax.Array
    rates: jax.Array
    rows: jax.Array
    idle: jax.Array
    place: jax.Array


def start(patch: Patch, places: int) -> Memory:
    """A memory of concept 0 alone, with `patch`."""
    return Memory(
        jax.tree.map(lambda leaf: jnp.repeat(leaf[None], places, 0), patch),
        jnp.full(places, -1, jnp.int32).at[0].set(0),
        jnp.zeros((places, 2), jnp.float32),
        jnp.zeros(places, jnp.float32),
        jnp.ones(places, jnp.int32).at[0].set(0),
        jnp.int32(0),
    )


def keep(memory: Memory, patch: Patch, errors: jax.Array, count: jax.Array) -> Memory:
    """Stores `patch` for the active concept, with the `errors` `[2]` on `count` further rows."""
    place = memory.place
    rows = jnp.minimum(memory.rows[place] + count, _RECORD_ROWS)
    return memory._replace(
        patches=jax.tree.map(lambda all_, one: all_.at[place].set(one), memory.patches, patch),
        rates=memory.rates.at[place].add((errors - count * memory.rates[place]) / rows),
        rows=memory.rows.at[place].set(rows),
    )


def recall(memory: Memory, place: jax.Array) -> Patch:
    """The patch in `place`."""
    return jax.tree.map(lambda leaf: leaf[place], memory.patches)


def recognise(memory: Memory, rates: jax.Array, rows: jax.Array) -> jax.Array:
    """The place of the past concept that explains `rows` new rows best, or -1 if none does.

    A concept explains them if the base does on them as it did then, and the concept's answers do
    no worse. `rates` `[s, 2]` are the two error rates on the new rows, for each place.
    """
    known = jnp.clip(memory.rates, 0, 1)
    evidence = detection.likelihood_ratio(known, memory.rows[:, None], rates, rows)
    rise = rates - known
    differs = (evidence > _MISMATCH) & (jnp.abs(rise) > _TOLERANCE)
    fits = ~differs[:, BASE] & ~(differs[:, ANSWER] & (rise[:, ANSWER] > 0))
    fits &= (memory.rows > 0) & (memory.idle > 0)
    return jnp.where(fits.any(), jnp.argmin(jnp.where(fits, rates[:, ANSWER], jnp.inf)), -1)


def enter(memory: Memory, place: jax.Array) -> Memory:
    """Makes the concept in `place` the active one."""
    return memory._replace(idle=(memory.idle + 1).at[place].set(0), place=place)


def allocate(memory: Memory) -> Memory:
    """Enters a new concept, in place of the one idle for longest. Concept 0 is never replaced."""
    place = 1 + jnp.argmax(memory.idle[1:])
    memory = memory._replace(
        concepts=memory.concepts.at[place].set(memory.concepts.max() + 1),
        rows=memory.rows.at[place].set(0),
    )
    return enter(memory, place)
