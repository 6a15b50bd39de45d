"""`auto`: a patch that finds changes for itself, remembers concepts, and needs no tuning.

Labelled rows pass through a window in blocks. Each block is first answered by every expert and
then learned, so all evidence (for the mixing weights, for taking over from the base, for a change)
comes from rows that had not been learned yet, whatever the size of the caller's batches.

An update alternates between `advance` and `respond`. Alarms are rare, so a caller that waits for
the compiler can alternate them itself, and compile the second only when it is needed.
"""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from patching_jax.auto import detection, embedding, gate, memory, novelty, patch, trend, window
from patching_jax.auto.control import when
from patching_jax.auto.design import Design
from patching_jax.auto.expert import View
from patching_jax.auto.response import respond
from patching_jax.auto.state import MAX_EVENTS, Events, Info, State, status, view
from patching_jax.auto.window import BLOCK
from patching_jax.core.errors import InputError
from patching_jax.core.learner import Batch, Inputs, Learner, Prediction, role_key, route

# The fewest rows from which a concept's standardiser is taken, and the size of its first blocks.
_FIRST_ROWS = 16


class Progress(NamedTuple):
    """How far `advance` has come in a batch.

    Attributes:
        taken: `[]` int32, the batch's labelled rows that are in the window.
        alarm: `[]` bool. If so, `respond` to the `split`, and then advance again.
        split: The likeliest change.
        new_classes: As in `Info`, if `advance` began with the batch's first row.
    """

    taken: jax.Array
    alarm: jax.Array
    split: detection.Split
    new_classes: jax.Array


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
    standardiser, trends = embedding.identity(width), trend.start(width)
    votes = {name: len(expert.first_weights) for name, expert in design.experts.items()}
    ring = window.empty(design.window, design.history, width, len(active), votes)
    unit = embedding.standardise(standardiser, hashed)
    expanded = embedding.expand(projection, unit)
    rows = View(hashed, unit, expanded, base_probs[:1], active, trends.growing, standardiser, ring)
    params = {name: expert.init(key, rows) for name, expert in design.experts.items()}
    first = patch.blank(design.experts, params, width)
    calm = jax.tree.map(jnp.zeros_like, patch.own_part(design.experts, first))
    return State(
        projection,
        jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (design.concepts, *leaf.shape)), calm),
        ring,
        first,
        patch.start(design.experts, first),
        detection.start(),
        memory.start(calm, design.concepts),
        novelty.start(len(active)),
        trends,
    )


def _predict(design: Design, state: State, inputs: Inputs) -> Prediction:
    features, base_probs, active, _ = inputs
    chex.assert_shape(base_probs, (len(features), len(active)))

    def patched() -> jax.Array:
        hashed = embedding.hash_features(state.projection, features)
        rows = view(state, state.patch, hashed, base_probs, active)
        votes = patch.consult(design.experts, state.patch, rows)
        return patch.probabilities(state.patch, votes, active)

    probs = jax.lax.cond(state.patch.gate.open, patched, lambda: base_probs)
    return route(base_probs, probs[None], state.patch.gate.open)


def _update(design: Design, state: State, batch: Batch, key: jax.Array) -> tuple[State, Info]:
    def turn(carry: tuple[State, Progress, Events]) -> tuple[State, Progress, Events]:
        state, before, events = carry
        state, progress = advance(design, state, batch, key, before.taken)

        def change(carry: tuple[State, Events]) -> tuple[State, Events]:
            state, events = carry
            place, free = state.memory.place, jnp.count_nonzero(events.kinds)
            past = jax.tree.map(lambda s, one: s.at[place].set(one), state.past, state.memory.calm)
            state = state._replace(past=past)
            state, event = respond(design, state, progress.split, batch.inputs.active)
            return state, jax.tree.map(lambda log, one: log.at[free].set(one), events, event)

        state, events = when(progress.alarm, change, (state, events))
        new_classes = jnp.maximum(before.new_classes, progress.new_classes)
        return state, progress._replace(new_classes=new_classes), events

    none = jnp.full(len(batch.inputs.active), -1, jnp.int32)
    unbegun = Progress(jnp.int32(0), jnp.array(True), detection.no_split(), none)
    carry = state, unbegun, Events(*jnp.zeros((3, MAX_EVENTS), jnp.int32))
    state, progress, events = jax.lax.while_loop(lambda carry: carry[1].alarm, turn, carry)
    return state, Info(events, progress.new_classes, *status(state))


def advance(
    design: Design, state: State, batch: Batch, key: jax.Array, taken: jax.Array
) -> tuple[State, Progress]:
    """Learns what follows the first `taken` labelled rows, up to an alarm. It needs no `past`."""
    chex.assert_equal_shape_prefix([batch.inputs.features, batch.labels, batch.labelled], 1)
    total = batch.labelled.sum(dtype=jnp.int32)

    def has_work(state: State) -> jax.Array:
        return state.window.waiting >= jnp.where(state.patch.rows == 0, _FIRST_ROWS, 1)

    def unfinished(carry: tuple[State, Progress]) -> jax.Array:
        state, progress = carry
        return ~progress.alarm & (has_work(state) | (progress.taken < total))

    def take(carry: tuple[State, Progress]) -> tuple[State, Progress]:
        state, progress = carry
        # The rows that an alarm has left waiting come first.
        count = jnp.where(has_work(state), 0, jnp.minimum(total - progress.taken, BLOCK))
        rows = window.labelled_block(state.projection, batch, progress.taken)
        state = state._replace(window=window.push(state.window, rows, count))
        return jax.lax.while_loop(
            lambda carry: ~carry[1].alarm & has_work(carry[0]),
            step,
            (state, progress._replace(taken=progress.taken + count)),
        )

    def step(carry: tuple[State, Progress]) -> tuple[State, Progress]:
        state, split = _step(design, carry[0], batch.inputs.active, key)
        alarm = split.alarm(more_at_hand=(carry[1].taken < total) | (state.window.waiting > 0))
        alarm &= "detection" not in design.without
        return state, carry[1]._replace(alarm=alarm, split=split)

    unseen = batch._replace(labelled=batch.labelled & (taken == 0))
    noticed, new_classes = novelty.observe(state.novelty, unseen, state.window.seen)
    begun = Progress(taken, jnp.array(False), detection.no_split(), new_classes)
    return jax.lax.while_loop(unfinished, take, (state._replace(novelty=noticed), begun))


def _step(
    design: Design, state: State, active: jax.Array, key: jax.Array
) -> tuple[State, detection.Split]:
    """Answers, judges and learns a block of waiting rows."""
    ring, current, index = state.window, state.patch, jnp.arange(BLOCK)
    rows = window.read(ring.rows, ring.end + index)
    standardiser = when(
        current.rows == 0,
        lambda _: embedding.fit_standardiser(rows.hashed, index < ring.waiting),
        current.standardiser,
    )
    current = current._replace(standardiser=standardiser)
    # Blocks start small, so that a young patch can prove itself within the caller's first batch.
    count = jnp.minimum(ring.waiting, jnp.clip(state.training.rows // 2, _FIRST_ROWS, BLOCK))
    mask, again = index < count, index < ring.rewound
    trends = trend.observe(state.trend, rows.hashed, mask & rows.timely & ~again)
    state = state._replace(patch=current, trend=trends)

    block = view(state, current, rows.hashed, rows.base_probs, active)
    votes = patch.consult(design.experts, current, block)
    # Shared experts have learned the rows that come again, so what they said before stands.
    for name, said in window.read(ring.votes, ring.end + index).items():
        if design.experts[name].shared:
            votes[name] = jnp.where(again[:, None, None], said, votes[name])
    state, split = _judge(design, state, rows, votes, count, active)

    block = block._replace(window=state.window)
    learned = patch.learn(design.experts, state.patch, state.training, block, count, again, key)
    return state._replace(patch=learned[0], training=learned[1]), split


def _judge(
    design: Design,
    state: State,
    rows: window.Examples,
    votes: dict[str, jax.Array],
    count: jax.Array,
    active: jax.Array,
) -> tuple[State, detection.Split]:
    """Scores the `votes` on the first `count` of `rows`, for the detector, memory and gate."""
    current, mask = state.patch, jnp.arange(BLOCK) < count
    own = patch.own_part(design.experts, current)
    mixed, own_mixed = (patch.probabilities(one, votes, active) for one in (current, own))
    answers = [jnp.where(current.gate.open, one, rows.base_probs) for one in (mixed, own_mixed)]
    losses = jnp.stack([detection.loss(one, rows.labels) for one in (rows.base_probs, *answers)], 1)
    ring = window.record(state.window, votes, losses[:, : memory.OWN], count)

    # A change can be undone only as far back as rows are safe from the next push.
    newest = ring.end - 1 - jnp.arange(len(ring.losses) - BLOCK)
    history = window.read(ring.rows, newest)
    detector, split = detection.observe(
        state.detector,
        window.read(ring.losses, newest),
        history.timely,
        count,
        "autocorrelation" not in design.without,
    )
    # A patch is stored only while nothing is amiss, before rows of the next concept can spoil it.
    timely = mask & rows.timely
    record = losses.sum(0, where=timely[:, None]), timely.sum(dtype=jnp.float32)
    kept = when(split.calm, lambda kept: memory.keep(kept, own, *record), state.memory)

    stakes = (mask & ~rows.repeated) * rows.weights / jnp.maximum(history.weights.max(), 1e-30)
    at_labels = jnp.arange(BLOCK), rows.labels
    judged = gate.observe(current.gate, rows.base_probs[at_labels], mixed[at_labels], stakes)
    current = current._replace(gate=judged._replace(open=judged.open | ("gate" in design.without)))
    return state._replace(window=ring, patch=current, detector=detector, memory=kept), split
