"""`auto`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import detection, embedding, memory, mixing, novelty, patch, window
from patching_jax.auto.control import when
from patching_jax.auto.detection import ANSWER, BASE
from patching_jax.auto.ridge import ridge
from patching_jax.auto.window import BLOCK
from patching_jax.learner import Batch, Inputs, Learner, Prediction, role_key, route

__all__ = ["DRIFT", "NO_EVENT", "RETURN", "Info", "State", "auto", "ridge", "status"]

NO_EVENT, DRIFT, RETURN = 0, 1, 2
_MAX_EVENTS = 16
_FIRST_ROWS = 16
_MILD = 0.1


class State(NamedTuple):
    projection: embedding.Projection
    window: window.Window
    patch: patch.Patch
    training: patch.Training
    detector: detection.Detector
    memory: memory.Memory
    novelty: novelty.Novelty


class Events(NamedTuple):
    """The first 16 changes that one update found, in order; each array is `[16]` int32.

    Attributes:
        kinds: `DRIFT` or `RETURN`, and then `NO_EVENT`.
        rows: The first row after the change, which may lie in an earlier batch.
        concepts: The concept that is active from there on. Mild drift leaves it as it was.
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
        concept: `[]` int32, the active concept. The stream starts in concept 0.
        patched: `[]` bool. While it is false, the answers are exactly the base's.
    """

    events: Events
    new_classes: jax.Array
    concept: jax.Array
    patched: jax.Array


def status(state: State) -> tuple[jax.Array, jax.Array]:
    """`Info.concept` and `Info.patched`, from a state."""
    return state.memory.concepts[state.memory.place], state.patch.answering


def auto(*, concepts: int = 8) -> Learner:
    def init(key: jax.Array, example: Inputs) -> State:
        features, classes = example.features.shape[1], example.base_probs.shape[1]
        folded, expanded = embedding.widths(features)
        first = patch.blank(role_key(key, "auto network"), folded, expanded, classes)
        return State(
            embedding.draw(role_key(key, "projection"), features),
            window.empty(folded, patch.EXPERTS, classes),
            first,
            patch.resume(first),
            detection.start(),
            memory.start(first, concepts),
            novelty.start(classes),
        )

    return Learner(("auto",), init, _predict, _update)


def _predict(state: State, inputs: Inputs) -> Prediction:
    def patched() -> jax.Array:
        folded = embedding.fold(state.projection, inputs.features)
        votes, _ = patch.consult(
            state.patch, state.projection, folded, inputs.base_probs, inputs.active
        )
        return jax.nn.softmax(mixing.mix(state.patch.weights, votes, inputs.active))

    probs = jax.lax.cond(state.patch.answering, patched, lambda: inputs.base_probs)
    return route(inputs.base_probs, probs[None], state.patch.answering)


def _update(state: State, batch: Batch, key: jax.Array) -> tuple[State, Info]:
    inputs, total = batch.inputs, batch.labelled.sum()
    seen, new_classes = novelty.observe(state.novelty, batch, state.window.seen)
    (order,) = jnp.nonzero(batch.labelled, size=len(batch.labelled) + BLOCK)

    def take(index, carry):
        state, events = carry
        chosen = jax.lax.dynamic_slice_in_dim(order, index * BLOCK, BLOCK)
        folded = embedding.fold(state.projection, inputs.features[chosen])
        rows = window.Rows(folded, inputs.base_probs[chosen], batch.labels[chosen])
        ring = window.push(state.window, rows, jnp.minimum(BLOCK, total - index * BLOCK))
        return jax.lax.while_loop(
            lambda c: c[0].window.waiting >= jnp.where(c[0].patch.rows == 0, _FIRST_ROWS, 1),
            lambda c: _step(*c, inputs.active, key),
            (state._replace(window=ring), events),
        )

    events = Events(*jnp.zeros((3, _MAX_EVENTS), jnp.int32))
    state, events = jax.lax.fori_loop(
        0, -(-total // BLOCK), take, (state._replace(novelty=seen), events)
    )
    return state, Info(events, new_classes, *status(state))


def _step(state: State, events: Events, active, key):
    ring, current = state.window, state.patch
    first = ring.seen - ring.waiting
    rows = window.read(ring, first, BLOCK)
    index = jnp.arange(BLOCK)
    frame = when(
        current.rows == 0,
        lambda _: embedding.fit_frame(rows.folded, index < ring.waiting),
        current.frame,
    )
    current = current._replace(frame=frame)
    count = jnp.minimum(ring.waiting, jnp.clip(state.training.rows // 2, _FIRST_ROWS, BLOCK))
    mask = index < count

    votes, expanded = patch.consult(current, state.projection, rows.folded, rows.base_probs, active)
    base_wrong = mask & (rows.base_probs.argmax(1) != rows.labels)
    patch_wrong = mask & (mixing.mix(current.weights, votes, active).argmax(1) != rows.labels)
    wrong = jnp.stack([base_wrong, jnp.where(current.answering, patch_wrong, base_wrong)], 1)
    ring = ring._replace(
        votes=window.write(ring.votes, first, votes, count),
        wrong=window.write(ring.wrong, first, wrong, count),
        waiting=ring.waiting - count,
    )
    end = first + count
    detector, split = detection.observe(
        state.detector, ring.wrong[window.newest_first(end)][: window.SIZE - BLOCK], count
    )
    past = when(
        split.evidence < detection.CALM,
        lambda m: memory.keep(m, current, wrong.sum(0), count),
        state.memory,
    )

    current, training = patch.learn(
        current, state.training, ring, expanded, rows.labels, count, active, key
    )
    duels = jnp.stack([(base_wrong & ~patch_wrong).sum(), (patch_wrong & ~base_wrong).sum()])
    duels += jnp.exp2(-count / 2048) * current.duels
    current = current._replace(duels=duels, answering=mixing.is_better(current.answering, duels))
    state = state._replace(
        window=ring, patch=current, training=training, detector=detector, memory=past
    )
    return when(split.alarm, lambda c: _respond(*c, split, active), (state, events))


def _respond(state: State, events: Events, split, active):
    ring = state.window
    first = ring.seen - ring.waiting - split.rows
    count = jnp.minimum(split.rows, BLOCK)
    rows = window.read(ring, ring.seen - ring.waiting - count, BLOCK)

    def rates(stored):
        votes, _ = patch.consult(stored, state.projection, rows.folded, rows.base_probs, active)
        answer = jnp.where(
            stored.answering, mixing.mix(stored.weights, votes, active), rows.base_probs
        )
        wrong = jnp.stack([rows.base_probs, answer], 1).argmax(2) != rows.labels[:, None]
        return jnp.mean(wrong, 0, where=jnp.arange(BLOCK)[:, None] < count)

    found = jax.lax.map(rates, state.memory.patches)
    place = memory.recognise(state.memory, found, count)
    answer = split.after[ANSWER]
    mild = (answer < split.before[ANSWER] + _MILD) & (answer <= split.after[BASE])
    returned = (place >= 0) & (~mild | (found[place, ANSWER] < found[state.memory.place, ANSWER]))

    def switch(state):
        patches = state.memory.patches
        bare = state.memory._replace(patches=None)
        past = jax.lax.cond(
            returned, lambda: memory.enter(bare, place), lambda: memory.allocate(bare)
        )._replace(patches=patches)
        new = jax.lax.cond(
            returned, lambda: memory.recall(past, place), lambda: patch.successor(state.patch)
        )
        return state._replace(
            window=ring._replace(waiting=ring.waiting + split.rows),
            patch=new,
            training=patch.resume(new),
            memory=past,
            detector=detection.restart(state.detector, 0, split.after),
        )

    state = state._replace(detector=detection.restart(state.detector, split.rows, split.after))
    state = when(returned | ~mild, switch, state)
    event = Events(jnp.where(returned, RETURN, DRIFT), first, status(state)[0])
    free = jnp.count_nonzero(events.kinds)
    return state, jax.tree.map(lambda a, v: a.at[free].set(v, mode="drop"), events, event)
