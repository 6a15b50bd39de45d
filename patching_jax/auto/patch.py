"""The patch of one concept: a weighted vote of experts, whose state is keyed by their names."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import embedding, mixing, window
from patching_jax.auto.control import count_up
from patching_jax.auto.embedding import Projection, Standardiser
from patching_jax.auto.expert import Expert, Lesson, Params, TrainingState, View
from patching_jax.auto.gate import Gate, closed
from patching_jax.auto.window import Window
from patching_jax.storage.trees import stored_as

Experts = Mapping[str, Expert]


@stored_as("standardiser", "experts", "weights", "gate", "rows")
class Patch(NamedTuple):
    """All that it takes to answer under one concept.

    Attributes:
        standardiser: Where the concept's rows lie.
        params: Each expert's.
        weights: Each expert's mixing weights `[v]`.
        gate: Whether the patch answers in place of the base.
        rows: `[]` int32, the rows learned under the concept.
    """

    standardiser: Standardiser
    params: dict[str, Params]
    weights: dict[str, jax.Array]
    gate: Gate
    rows: jax.Array


@stored_as("experts", "prior", "rows")
class Training(NamedTuple):
    """What it takes to go on learning; kept for the active concept only.

    Attributes:
        states: Each expert's.
        prior: The mixing weights when the concept last became active.
        rows: `[]` int32, the rows learned since.
    """

    states: dict[str, TrainingState]
    prior: dict[str, jax.Array]
    rows: jax.Array


def blank(experts: Experts, params: dict[str, Params], hashed: int) -> Patch:
    """A patch for so many `hashed` features that knows only what `params` do."""
    weights = {name: jnp.array(one.first_weights, jnp.float32) for name, one in experts.items()}
    return Patch(embedding.identity(hashed), params, weights, closed(), jnp.int32(0))


def start(experts: Experts, patch: Patch) -> Training:
    """The state from which `patch` learns on."""
    states = {name: expert.start(patch.params[name]) for name, expert in experts.items()}
    return Training(states, jax.tree.map(jnp.copy, patch.weights), jnp.int32(0))


def view(
    standardiser: Standardiser,
    projection: Projection,
    hashed: jax.Array,
    base_probs: jax.Array,
    active: jax.Array,
) -> View:
    """Rows `[n, k]`, on which the base gave `[n, c]`, as experts see them."""
    unit = embedding.standardise(standardiser, hashed)
    return View(hashed, unit, embedding.expand(projection, unit), base_probs, active)


def consult(experts: Experts, patch: Patch, rows: View) -> tuple[dict[str, jax.Array], jax.Array]:
    """Each expert's votes `[n, v, c]`, and the logits `[n, c]` that they mix to."""
    votes = {name: expert.vote(patch.params[name], rows) for name, expert in experts.items()}
    return votes, mixing.mix(patch.weights, votes, rows.active)


def learn(
    experts: Experts,
    patch: Patch,
    training: Training,
    ring: Window,
    block: View,
    count: jax.Array,
    key: jax.Array,
) -> tuple[Patch, Training]:
    """Learns the `count` rows last scored in `ring`, which are the first of `block`."""
    labels = window.read(ring, ring.end - count).labels
    rows, mask = count_up(training.rows, count), jnp.arange(len(labels)) < count
    earlier = patch.rows - training.rows
    lesson = Lesson(block, labels, mask, ring, patch.standardiser, rows, earlier, key)
    params, states = {}, {}
    for name, expert in experts.items():
        params[name], states[name] = expert.learn(patch.params[name], training.states[name], lesson)

    importance = mixing.importance(window.newest_first(ring), window.scored(ring, rows), rows)
    weights = mixing.refit(
        patch.weights, training.prior, ring.votes, ring.rows.labels, importance, block.active
    )
    patch = patch._replace(params=params, weights=weights, rows=count_up(patch.rows, count))
    return patch, Training(states, training.prior, rows)
