"""`auto`: a patch that finds changes for itself, remembers concepts, and needs no tuning.

Labelled rows pass through a window in blocks. Each block is first answered by every expert and
then learned, so all evidence (for the mixing weights, for taking over from the base, for a change)
comes from rows that had not been learned yet, whatever the size of the caller's batches.
"""

import functools

import chex
import jax
import jax.numpy as jnp

from patching_jax.auto import detection, embedding, gate, memory, novelty, patch, window
from patching_jax.auto.control import when
from patching_jax.auto.design import Design
from patching_jax.auto.response import respond
from patching_jax.auto.state import MAX_EVENTS, NO_EVENT, Events, Info, State, status
from patching_jax.auto.window import BLOCK
from patching_jax.errors import InputError
from patching_jax.learner import Batch, Inputs, Learner, Prediction, role_key, route

# The fewest rows from which a concept's standardiser is taken, and the size of its first blocks.
_FIRST_ROWS = 16


def auto(*, concepts: int = Design.concepts) -> Learner:
    """The learner to pick. It is told no change point, and `update` reports an `Info`.

    Args:
        concepts: How many concepts are remembered, the first and the active one included.
    """
    if not isinstance(concepts, int) or concepts < 2:
        raise InputError(f"concepts must be a whole number of at least 2, not {concepts!r}.")
    return assemble(Design(concepts=concepts))


def assemble(design: Design) -> Learner:
    """`auto` with other experts or sizes."""
    functions: list = [functools.partial(f, design) for f in (_init, _predict, _update)]
    return Learner(("auto",), *functions)


def _init(design: Design, key: jax.Array, example: Inputs) -> State:
    features, base_probs, active, _ = example
    chex.assert_shape(base_probs, (len(features), len(active)))
    projection = embedding.draw(role_key(key, "projection"), features.shape[1], design.widths)
    hashed = embedding.hash_features(projection, features[:1])
    width = hashed.shape[1]
    view = patch.view(embedding.identity(width), projection, hashed, base_probs[:1], active)
    params = {name: expert.init(key, view) for name, expert in design.experts.items()}
    first = patch.blank(design.experts, params, width)
    return State(
        projection,
        window.empty(design.window, width, len(active), jax.tree.map(len, first.weights)),
        first,
        patch.start(design.experts, first),
        detection.start(),
        memory.start(first, design.concepts),
        novelty.start(len(active)),
    )


def _predict(design: Design, state: State, inputs: Inputs) -> Prediction:
    features, base_probs, active, _ = inputs
    chex.assert_shape(base_probs, (len(features), len(active)))

    def patched() -> jax.Array:
        hashed = embedding.hash_features(state.projection, features)
        view = patch.view(state.patch.standardiser, state.projection, hashed, base_probs, active)
        return jax.nn.softmax(patch.consult(design.experts, state.patch, view)[1])

    probs = jax.lax.cond(state.patch.gate.open, patched, lambda: base_probs)
    return route(base_probs, probs[None], state.patch.gate.open)


def _update(design: Design, state: State, batch: Batch, key: jax.Array) -> tuple[State, Info]:
    chex.assert_equal_shape_prefix([batch.inputs.features, batch.labels, batch.labelled], 1)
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
            lambda carry: _step(design, *carry, batch.inputs.active, last, key),
            (state._replace(window=ring), events),
        )

    noticed, new_classes = novelty.observe(state.novelty, batch, state.window.seen)
    no_events = Events(*jnp.full((3, MAX_EVENTS), NO_EVENT, jnp.int32))
    carry = state._replace(novelty=noticed), no_events
    state, events = jax.lax.fori_loop(0, -(-total // BLOCK), take, carry)
    return state, Info(events, new_classes, *status(state))


def _step(
    design: Design, state: State, events: Events, active: jax.Array, last: jax.Array, key: jax.Array
) -> tuple[State, Events]:
    """Answers, judges and learns a block of waiting rows; `last` if the batch has no others."""
    projection, ring, current, training, detector, past, _ = state
    rows, index = window.read(ring, ring.end), jnp.arange(BLOCK)
    standardiser = when(
        current.rows == 0,
        lambda _: embedding.fit_standardiser(rows.hashed, index < ring.waiting),
        current.standardiser,
    )
    current = current._replace(standardiser=standardiser)
    # Blocks start small, so that a young patch can prove itself within the caller's first batch.
    count = jnp.minimum(ring.waiting, jnp.clip(training.rows // 2, _FIRST_ROWS, BLOCK))

    view = patch.view(standardiser, projection, rows.hashed, rows.base_probs, active)
    votes, mixed = patch.consult(design.experts, current, view)
    base_wrong, patch_wrong = (
        (scores.argmax(1) != rows.labels) & (index < count) for scores in (rows.base_probs, mixed)
    )
    wrong = jnp.stack([base_wrong, jnp.where(current.gate.open, patch_wrong, base_wrong)], 1)
    ring = window.record(ring, votes, wrong, count)

    # A change can be undone only as far back as rows are safe from the next push.
    history = ring.wrong[window.newest_first(ring)[:-BLOCK]]
    detector, split = detection.observe(
        detector, history, count, "autocorrelation" not in design.without
    )
    # A patch is stored only while nothing is amiss, before rows of the next concept can spoil it.
    past = when(split.calm, lambda past: memory.keep(past, current, wrong.sum(0), count), past)

    current, training = patch.learn(design.experts, current, training, ring, view, count, key)
    judged = gate.observe(current.gate, base_wrong, patch_wrong, count)
    current = current._replace(gate=judged._replace(open=judged.open | ("gate" in design.without)))
    state = State(projection, ring, current, training, detector, past, state.novelty)
    return when(
        split.alarm(more_at_hand=~last | (ring.waiting > 0)) & ("detection" not in design.without),
        lambda carry: respond(design, *carry, split, active),
        (state, events),
    )
