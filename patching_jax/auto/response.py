"""What follows an alarm: go back to a known concept, carry the patch over, or start afresh."""

import jax
import jax.numpy as jnp

from patching_jax.auto import detection, memory, mixing, patch, window
from patching_jax.auto.control import when
from patching_jax.auto.detection import ANSWER, BASE, Split
from patching_jax.auto.state import DRIFT, RETURN, Events, Parts, State, status

# Drift is mild if it adds less than this to the answers' error rate.
_MILD = 0.1
# After mild drift, the patch is given up for a past one only if that is about as good.
_AS_GOOD = 0.02


def respond(
    parts: Parts, state: State, events: Events, split: Split, active: jax.Array
) -> tuple[State, Events]:
    """Changes concept at `split`, and adds that to `events`."""
    past, ring = state.memory, state.window
    errors, rows = _try_stored(parts, state, split, active)
    place = memory.recognise(past, split, errors, rows, detection.clustering(state.detector))
    answers = split.after[ANSWER]
    mild = (answers < past.rates[past.place, ANSWER] + _MILD) & (answers <= split.after[BASE])
    mild &= parts.carry_over
    known = parts.recall & (place >= 0) & (~mild | (errors[place] <= errors[past.place] + _AS_GOOD))

    def rewind(state: State) -> State:
        """Puts another patch in charge, which learns the rows since the change again."""
        fresh = patch.blank(state.projection, state.patch.network, len(active))
        chosen = jax.tree.map(lambda *p: jnp.where(known, *p), memory.recall(past, place), fresh)
        return state._replace(
            window=ring._replace(waiting=ring.waiting + split.rows),
            patch=chosen,
            visit=patch.begin_visit(chosen),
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
    parts: Parts, state: State, split: Split, active: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each stored concept's error rate `[s]` on the latest rows after `split`, and their number."""
    count = jnp.minimum(split.rows, window.BLOCK)
    rows = window.read(state.window, state.window.end - count)

    def error_rate(stored: patch.Patch) -> jax.Array:
        votes, _ = patch.consult(stored, state.projection, rows.folded, rows.base_probs, active)
        mixed = mixing.mix(stored.weights, parts.heard(votes), active)
        answers = jnp.where(stored.answering, mixed, rows.base_probs).argmax(1)
        return jnp.mean(answers != rows.labels, where=jnp.arange(window.BLOCK) < count)

    return jax.lax.map(error_rate, state.memory.patches), count
