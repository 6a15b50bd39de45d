"""What `auto` carries from batch to batch, and what it reports."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import embedding
from patching_jax.auto.detection import Detector
from patching_jax.auto.embedding import Projection
from patching_jax.auto.expert import View
from patching_jax.auto.memory import Memory
from patching_jax.auto.novelty import Novelty
from patching_jax.auto.patch import Patch, Training
from patching_jax.auto.trend import Trend
from patching_jax.auto.window import Window

NO_EVENT, DRIFT, RETURN = 0, 1, 2
MAX_EVENTS = 16


class State(NamedTuple):
    """No shape grows with the stream. Class slots are a last axis, and a new slot starts empty.

    `past` stacks what `memory.calm` was when the concept in each place was last left. Places fill
    in order, and hold zeros until then.
    """

    projection: Projection
    past: Patch
    window: Window
    patch: Patch
    training: Training
    detector: Detector
    memory: Memory
    novelty: Novelty
    trend: Trend


class Events(NamedTuple):
    """The first changes that one update found, in order; each array is `[MAX_EVENTS]` int32.

    Attributes:
        kinds: `DRIFT` to a new concept or `RETURN` to a known one, and then `NO_EVENT`.
        rows: The first row after the change, which may lie in an earlier batch.
        concepts: The concept that is active from there on.
    """

    kinds: jax.Array
    rows: jax.Array
    concepts: jax.Array


class Info(NamedTuple):
    """What one update found. Rows are numbered from 0 among all the labelled rows so far.

    Attributes:
        events: Drift, and returns to a known concept.
        new_classes: `[c]` int32, the first row of each class that has now turned out to be one
            that the base was not trained on, and -1 in the other slots.
        concept: `[]` int32, the active concept. The stream starts in 0; no number is used twice.
        patched: `[]` bool. While it is false, the answers are exactly the base's.
    """

    events: Events
    new_classes: jax.Array
    concept: jax.Array
    patched: jax.Array


def view(
    state: State, patch: Patch, hashed: jax.Array, base_probs: jax.Array, active: jax.Array
) -> View:
    """Rows `[n, k]`, on which the base gave `[n, c]`, as the experts of `patch` see them."""
    growing = state.trend.growing
    centre, scale = patch.standardiser
    standardiser = embedding.Standardiser(centre, jnp.where(growing, jnp.inf, scale))
    unit = embedding.standardise(standardiser, hashed)
    expanded = embedding.expand(state.projection, unit)
    return View(hashed, unit, expanded, base_probs, active, growing, standardiser, state.window)


def status(state: State) -> tuple[jax.Array, jax.Array]:
    """`Info.concept` and `Info.patched`, from a state."""
    return state.memory.concepts[state.memory.place], state.patch.gate.open
