"""`auto`: a patch that finds changes for itself, remembers concepts, and needs no tuning.

Labelled rows pass through a window in blocks. Each block is first answered by every expert and
then learned, so all evidence (for the mixing weights, for taking over from the base, for a change)
comes from rows that had not been learned yet, whatever the size of the caller's batches.
"""

import functools

import jax
import jax.numpy as jnp

from patching_jax.auto import detection, embedding, memory, mixing, novelty, patch, trained, window
from patching_jax.auto.control import when
from patching_jax.auto.response import respond
from patching_jax.auto.ridge import ridge
from patching_jax.auto.state import (
    DRIFT,
    MAX_EVENTS,
    NO_EVENT,
    RETURN,
    Events,
    Info,
    Parts,
    State,
    status,
)
from patching_jax.auto.window import BLOCK
from patching_jax.errors import InputError
from patching_jax.learner import Batch, Inputs, Learner, Prediction, role_key, route

__all__ = ["DRIFT", "NO_EVENT", "RETURN", "Info", "auto", "ridge", "status"]

CONCEPTS = 8
# The fewest rows from which a concept's frame is taken, and the size of its first blocks.
_FIRST_ROWS = 16


def auto(*, concepts: int = CONCEPTS) -> Learner:
    """The learner to pick. It is told no change point, and `update` reports an `Info`.

    Args:
        concepts: How many concepts are remembered, the first and the active one included.
    """
    if not isinstance(concepts, int) or concepts < 2:
        raise InputError(f"concepts must be a whole number of at least 2, not {concepts!r}.")
    return assemble(Parts(), concepts)


def assemble(parts: Parts, concepts: int = CONCEPTS) -> Learner:
    """`auto` with only some of its `parts`."""
    return Learner(
        ("auto",),
        functools.partial(_init, concepts),
        functools.partial(_predict, parts),
        functools.partial(_update, parts),
    )


def _init(concepts: int, key: jax.Array, example: Inputs) -> State:
    features, classes = example.features.shape[1], example.base_probs.shape[1]
    folded, _ = embedding.widths(features)
    projection = embedding.draw(role_key(key, "projection"), features)
    network = trained.initialise(role_key(key, "auto network"), folded, classes)
    first = patch.blank(projection, network, classes)
    return State(
        projection,
        window.empty(folded, len(patch.EXPERTS), classes),
        first,
        patch.begin_visit(first),
        detection.start(),
        memory.start(first, concepts),
        novelty.start(classes),
    )


def _predict(parts: Parts, state: State, inputs: Inputs) -> Prediction:
    features, base_probs, active, _ = inputs

    def patched() -> jax.Array:
        folded = embedding.fold(state.projection, features)
        votes, _ = patch.consult(state.patch, state.projection, folded, base_probs, active)
        return jax.nn.softmax(mixing.mix(state.patch.weights, parts.heard(votes), active))

    probs = jax.lax.cond(state.patch.answering, patched, lambda: base_probs)
    return route(base_probs, probs[None], state.patch.answering)


def _update(parts: Parts, state: State, batch: Batch, key: jax.Array) -> tuple[State, Info]:
    total = batch.labelled.sum()

    def has_work(carry: tuple[State, Events]) -> jax.Array:
        state, _ = carry
        return state.window.waiting >= jnp.where(state.patch.rows == 0, _FIRST_ROWS, 1)

    def take(index: jax.Array, carry: tuple[State, Events]) -> tuple[State, Events]:
        state, events = carry
        rows = window.labelled_block(state.projection, batch, index * BLOCK)
        ring = window.push(state.window, rows, jnp.minimum(total - index * BLOCK, BLOCK))
        last = (index + 1) * BLOCK >= total
        return jax.lax.while_loop(
            has_work,
            lambda carry: _step(parts, *carry, batch.inputs.active, last, key),
            (state._replace(window=ring), events),
        )

    noticed, new_classes = novelty.observe(state.novelty, batch, state.window.seen)
    no_events = Events(*jnp.full((3, MAX_EVENTS), NO_EVENT, jnp.int32))
    carry = state._replace(novelty=noticed), no_events
    state, events = jax.lax.fori_loop(0, -(-total // BLOCK), take, carry)
    return state, Info(events, new_classes, *status(state))


def _step(
    parts: Parts, state: State, events: Events, active: jax.Array, last: jax.Array, key: jax.Array
) -> tuple[State, Events]:
    """Answers, judges and learns a block of waiting rows; `last` if the batch has no others."""
    projection, ring, current, visit, detector, past, _ = state
    rows, index = window.read(ring, ring.end), jnp.arange(BLOCK)
    frame = when(
        current.rows == 0,
        lambda _: embedding.fit_frame(rows.folded, index < ring.waiting),
        current.frame,
    )
    current = current._replace(frame=frame)
    # Blocks start small, so that a young patch can prove itself within the caller's first batch.
    count = jnp.minimum(ring.waiting, jnp.clip(visit.rows // 2, _FIRST_ROWS, BLOCK))

    votes, expanded = patch.consult(current, projection, rows.folded, rows.base_probs, active)
    votes = parts.heard(votes)
    base_wrong, patch_wrong = (
        (scores.argmax(1) != rows.labels) & (index < count)
        for scores in (rows.base_probs, mixing.mix(current.weights, votes, active))
    )
    wrong = jnp.stack([base_wrong, jnp.where(current.answering, patch_wrong, base_wrong)], 1)
    ring = window.record(ring, votes, wrong, count)

    # A change can be undone only as far back as rows are safe from the next push.
    history = ring.wrong[window.newest_first(ring)[: window.SIZE - BLOCK]]
    detector, split = detection.observe(detector, history, count, parts.clustering)
    # A patch is stored only while nothing is amiss, before rows of the next concept can spoil it.
    past = when(split.calm, lambda past: memory.keep(past, current, wrong.sum(0), count), past)

    current, visit = patch.learn(current, visit, ring, expanded, count, active, key, parts.replay)
    duels = mixing.tally(current.duels, base_wrong, patch_wrong, count)
    answering = mixing.is_better(current.answering, duels) | jnp.logical_not(parts.caution)
    current = current._replace(duels=duels, answering=answering)
    state = State(projection, ring, current, visit, detector, past, state.novelty)
    return when(
        split.alarm(more_at_hand=~last | (ring.waiting > 0)) & parts.detection,
        lambda carry: respond(parts, *carry, split, active),
        (state, events),
    )
