"""What follows an alarm: go back to a known concept, carry the patch over, or start afresh."""

import jax
import jax.numpy as jnp

from patching_jax.auto import detection, memory, patch, window
from patching_jax.auto.control import when
from patching_jax.auto.design import Design
from patching_jax.auto.detection import ANSWER, BASE, Split
from patching_jax.auto.state import DRIFT, RETURN, Events, State, status, view

# Drift is mild if it adds less than this to the answers' mean loss.
_MILD = 0.1
# After mild drift, the patch is given up for a past one only if that is about as good.
_AS_GOOD = 0.02
_TRIED_ROWS = 128


def respond(design: Design, state: State, split: Split, active: jax.Array) -> tuple[State, Events]:
    """Changes concept at `split`, and tells of that one event.

    The active concept's place in `state.past` must hold `state.memory.calm`.
    """
    past, ring = state.memory, state.window
    losses, rows = _try_stored(design, state, split, active)
    place = memory.recognise(past, split, losses, rows, detection.inflation(state.detector))
    answers = split.after[ANSWER]
    mild = (answers < past.losses[past.place, ANSWER] + _MILD) & (answers <= split.after[BASE])
    mild &= "carry_over" not in design.without
    known = (place >= 0) & (~mild | (losses[place] <= losses[past.place] + _AS_GOOD))
    known &= "recognition" not in design.without

    def rewind(state: State) -> State:
        """Puts another patch in charge, which learns the rows since the change again."""
        params = {
            name: params if design.experts[name].shared else design.experts[name].renew(params)
            for name, params in state.patch.params.items()
        }
        fresh = patch.blank(design.experts, params, ring.rows.hashed.shape[1])
        chosen = jax.tree.map(
            lambda *p: jnp.where(known, *p),
            state.memory.calm,
            patch.own_part(design.experts, fresh),
        )
        # Shared experts know the concept that has just left, so they have to earn a weight again.
        unweighted = jax.tree.map(jnp.zeros_like, fresh.weights)
        chosen = chosen._replace(params=params | chosen.params, weights=unweighted | chosen.weights)
        return state._replace(
            window=window.rewind(ring, split.rows),
            patch=chosen,
            training=patch.start(design.experts, chosen),
            detector=detection.restart(state.detector, jnp.float32(0), split.after),
        )

    moved = memory.move(past, jnp.where(known, place, -1), passing=mild & ~known)
    state = state._replace(
        memory=moved._replace(calm=jax.tree.map(lambda leaf: leaf[moved.place], state.past)),
        detector=detection.restart(state.detector, split.counted, split.after),
    )
    state = when(known | ~mild, rewind, state)
    kind = jnp.where(known, RETURN, DRIFT).astype(jnp.int32)
    return state, Events(kind, ring.end - split.rows, status(state)[0])


def _try_stored(
    design: Design, state: State, split: Split, active: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each stored concept's mean loss `[s]` on the latest rows after `split`, and their number."""
    count, index = jnp.minimum(split.rows, _TRIED_ROWS), jnp.arange(_TRIED_ROWS)
    rows = window.read(state.window.rows, state.window.end - count + index)
    mask = (index < count) & rows.timely

    def mean_loss(stored: patch.Patch) -> jax.Array:
        block = view(state, stored, rows.hashed, rows.base_probs, active)
        probs = patch.probabilities(stored, patch.consult(design.experts, stored, block), active)
        losses = detection.loss(jnp.where(stored.gate.open, probs, rows.base_probs), rows.labels)
        return losses.sum(where=mask) / jnp.maximum(mask.sum(dtype=losses.dtype), 1)

    def try_place(stored: patch.Patch) -> jax.Array:
        return jax.lax.cond(stored.rows > 0, mean_loss, lambda _: jnp.float32(1), stored)

    return jax.lax.map(try_place, state.past), mask.sum(dtype=jnp.float32)
