"""Turns a ridge readout's scores into probabilities, without changing which class leads."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import mixing

_FIRST_WEIGHTS = (1.0, 0.0)


class Calibration(NamedTuple):
    """The `weights` `[2]` of two increasing maps, and the latest rows that they are fitted to.

    The rows' `logits` `[h, c]` were made before their `labels` `[h]` were learned.
    """

    weights: jax.Array
    logits: jax.Array
    labels: jax.Array
    row_weights: jax.Array


def start(history: int, classes: int) -> Calibration:
    """The calibration that leaves logits as they are."""
    shapes = (((history, classes), "f4"), (history, "i4"), (history, "f4"))
    return Calibration(jnp.array(_FIRST_WEIGHTS, "f4"), *(jnp.zeros(*shape) for shape in shapes))


def probabilities(calibration: Calibration, logits: jax.Array, active: jax.Array) -> jax.Array:
    """`[n, c]` from `[n, c]`."""
    return jax.nn.softmax(mixing.mix(calibration.weights, _maps(logits), active))


def observe(
    calibration: Calibration,
    block: tuple[jax.Array, jax.Array, jax.Array],
    count: jax.Array,
    active: jax.Array,
) -> Calibration:
    """Refits after the first `count` rows of a `block` of logits, labels and row weights."""
    logits, labels, row_weights = (
        jax.lax.dynamic_slice_in_dim(jnp.concatenate([old, new]), count, len(old))
        for old, new in zip(calibration[1:], block, strict=True)
    )
    prior = jnp.array(_FIRST_WEIGHTS, "f4")
    weights = mixing.refit(calibration.weights, prior, _maps(logits), labels, row_weights, active)
    return Calibration(weights, logits, labels, row_weights)


def _maps(logits: jax.Array) -> jax.Array:
    # Least squares estimates probabilities, so their logarithm is the other natural logit.
    return jnp.stack([logits, jnp.arcsinh(4 * logits)], 1)
