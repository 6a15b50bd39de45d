"""The patch of one concept: a weighted vote of experts, whose state is keyed by their names."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import embedding, mixing, window
from patching_jax.auto.control import count_up
from patching_jax.auto.embedding import Standardiser
from patching_jax.auto.expert import MANY_CLASSES, Expert, Lesson, Params, TrainingState, View
from patching_jax.auto.gate import Gate, closed
from patching_jax.storage.trees import stored_as

Experts = Mapping[str, Expert]

# Experts had learned from later rows when they voted on a late one, which flatters them.
_LATE_WEIGHT = 0.1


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


def own_part(experts: Experts, patch: Patch) -> Patch:
    """`patch` without the experts that all concepts share."""
    own = [name for name, expert in experts.items() if not expert.shared]
    params, weights = ({name: part[name] for name in own} for part in (patch.params, patch.weights))
    return patch._replace(params=params, weights=weights)


def consult(experts: Experts, patch: Patch, rows: View) -> dict[str, jax.Array]:
    """The votes `[n, v, c]` of each expert in `patch`."""
    return {name: experts[name].vote(params, rows) for name, params in patch.params.items()}


def probabilities(patch: Patch, votes: dict[str, jax.Array], active: jax.Array) -> jax.Array:
    """`[n, c]`, from the `votes` of the experts in `patch`."""
    heard = {name: votes[name] for name in patch.weights}
    return jax.nn.softmax(mixing.mix(patch.weights, heard, active))


def learn(
    experts: Experts,
    patch: Patch,
    training: Training,
    block: View,
    count: jax.Array,
    again: jax.Array,
    key: jax.Array,
) -> tuple[Patch, Training]:
    """Learns the first `count` rows of `block`; shared experts skip those `again` `[n]`."""
    ring, index = block.window, jnp.arange(window.BLOCK)
    examples = window.read(ring.rows, ring.end - count + index)
    rows, earlier = count_up(training.rows, count), patch.rows - training.rows
    params, states = {}, {}
    for name, expert in experts.items():
        mask = (index < count) & ~(again & expert.shared)
        lesson = Lesson(block, examples.labels, mask, mask * examples.weights, rows, earlier, key)
        params[name], states[name] = expert.learn(patch.params[name], training.states[name], lesson)

    history = len(ring.losses)
    ages, votes = window.ages(ring, history), ring.votes
    importance = mixing.importance(ages, jnp.minimum(rows, history - ring.waiting), rows)
    if len(block.active) > MANY_CLASSES:  # The newest rows stand in for all.
        ages = jnp.arange(history * MANY_CLASSES // len(block.active))
        votes, newest = window.read((votes, importance), ring.end - 1 - ages)
        importance = newest * importance.sum() / newest.sum()
    scored = window.read(ring.rows, ring.end - 1 - ages)
    # Rows that were sent again would favour the experts that learn by heart.
    importance *= scored.weights * ~scored.resent
    importance *= jnp.where(scored.late, jnp.float32(_LATE_WEIGHT), 1)
    weights = mixing.refit(
        patch.weights, training.prior, votes, scored.labels, importance, block.active
    )
    patch = patch._replace(params=params, weights=weights, rows=count_up(patch.rows, count))
    return patch, Training(states, training.prior, rows)
