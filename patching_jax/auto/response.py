"""What follows an alarm: go back to a known concept, carry the patch over, or start afresh."""

import jax
import jax.numpy as jnp

from patching_jax.auto import detection, memory, patch, window
from patching_jax.auto.control import when
from patching_jax.auto.design import Design
from patching_jax.auto.detection import ANSWER, BASE, Split
from patching_jax.auto.state import DRIFT, RETURN, Events, State, status

# Drift is mild if it adds less than this to the answers' error rate.
_MILD = 0.1
# After mild drift, the patch is given up for a past one only if that is about as good.
_AS_GOOD = 0.02


def respond(
    design: Design, state: State, events: Events, split: Split, active: jax.Array
) -> tuple[State, Events]:
    """Changes concept at `split`, and adds that to `events`."""
    past, ring = state.memory, state.window
    errors, rows = _try_stored(design, state, split, active)
    place = memory.recognise(past, split, errors, rows, detection.inflation(state.detector))
    answers = split.after[ANSWER]
    mild = (answers < past.rates[past.place, ANSWER] + _MILD) & (answers <= split.after[BASE])
    mild &= "carry_over" not in design.without
    known = (place >= 0) & (~mild | (errors[place] <= errors[past.place] + _AS_GOOD))
    known &= "recognition" not in design.without

    def rewind(state: State) -> State:
        """Puts another patch in charge, which learns the rows since the change again."""
        params = {name: one.renew(state.patch.params[name]) for name, one in design.experts.items()}
        fresh = patch.blank(design.experts, params, ring.rows.hashed.shape[1])
        chosen = jax.tree.map(lambda *p: jnp.where(known, *p), memory.fetch(past, place), fresh)
        return state._replace(
            window=ring._replace(waiting=ring.waiting + split.rows),
            patch=chosen,
            training=patch.start(design.experts, chosen),
            detector=detection.restart(state.detector, jnp.int32(0), split.after),
        )

    state = state._replace(
        memory=memory.move(past, jnp.where(known, place, -1), passing=mild & ~known),
        detector=detection.restart(state.detector, split.rows, split.after),
    )
    state = when(known | ~mild, rewind, state)
    event = Events(jnp.where(known, RETURN, DRIFT), ring.end - split.rows, status(state)[0])
    free = jnp.count_nonzero(events.kinds)
    return state, jax.tree.map(lambda log, one: log.at[free].set(one, mode="drop"), events, event)


def _try_stored(
    design: Design, state: State, split: Split, active: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each stored concept's error rate `[s]` on the latest rows after `split`, and their number."""
    count = jnp.minimum(split.rows, window.BLOCK)
    rows = window.read(state.window, state.window.end - count)

    def error_rate(stored: patch.Patch) -> jax.Array:
        view = patch.view(stored.standardiser, state.projection, *rows[:2], active)
        _, mixed = patch.consult(design.experts, stored, view)
        answers = jnp.where(stored.gate.open, mixed, rows.base_probs).argmax(1)
        return jnp.mean(answers != rows.labels, where=jnp.arange(window.BLOCK) < count, dtype="f4")

    def try_place(place: jax.Array) -> jax.Array:
        stored = memory.fetch(state.memory, place)
        return jax.lax.cond(stored.rows > 0, error_rate, lambda _: jnp.float32(1), stored)

    return jax.lax.map(try_place, jnp.arange(design.concepts)), count
