"""Weighs the experts by how they did on rows that they had not yet learned from.

The mix is a logarithmic opinion pool, fitted by stacking (Wolpert, 1992) with non-negative weights
(Breiman, 1996). Weights are pytrees of `[v]`, and votes are like pytrees of `[n, v, c]`.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

_STEP_SIZES = (1.0, 0.5, 0.2, 0.05, 0.0)
# How hard the weights are drawn to their prior.
_PRIOR = 20.0


def vote(probs: jax.Array) -> jax.Array:
    """Log-probabilities, shifted so that an impossible class gets 0, as an empty slot does."""
    return jnp.log1p(1e3 * probs)


def mix(weights: Any, votes: Any, active: jax.Array) -> jax.Array:
    """Logits `[n, c]`."""
    weights, votes = ravel_pytree(weights)[0], jnp.concatenate(jax.tree.leaves(votes), 1)
    chex.assert_shape(votes, (None, len(weights), len(active)))
    return jnp.where(active, jnp.sum(weights[:, None] * votes, 1), -1e9)


def importance(age: jax.Array, held: jax.Array, rows: jax.Array) -> jax.Array:
    """The weight of rows of each `age`, of which `held` count, after `rows` rows of a concept.

    Young experts improve quickly, so what they once said is soon out of date.
    """
    return jnp.where(
        age < held, jnp.exp2(-age / jnp.clip(rows.astype(jnp.float32) / 4, 16, 512)), 0
    )


def refit(
    weights: Any,
    prior: Any,
    votes: Any,
    labels: jax.Array,
    row_weights: jax.Array,
    active: jax.Array,
) -> Any:
    """One damped Newton step towards the non-negative weights with the least cross-entropy.

    Args:
        weights: Where to start.
        prior: What the weights are drawn to.
        votes: On `n` rows.
        labels: `[n]`.
        row_weights: `[n]`.
        active: `[c]` bool.
    """
    (weights, unravel), (prior, _) = ravel_pytree(weights), ravel_pytree(prior)
    votes = jnp.concatenate(jax.tree.leaves(votes), 1)
    chex.assert_equal_shape_prefix([votes, labels, row_weights], 1)
    target = jax.nn.one_hot(labels, votes.shape[2], dtype=votes.dtype)

    def loss(candidate: jax.Array) -> jax.Array:
        log_probs = jax.nn.log_softmax(mix(candidate, votes, active))
        fit = -jnp.sum(row_weights[:, None] * target * log_probs)
        return fit + _PRIOR / 2 * jnp.sum((candidate - prior) ** 2)

    probs = jax.nn.softmax(mix(weights, votes, active))
    centred = votes - jnp.sum(probs[:, None] * votes, 2, keepdims=True)
    gradient = _PRIOR * (weights - prior) - jnp.sum(
        (row_weights[:, None] * target)[:, None] * centred, (0, 2)
    )
    spread = centred * jnp.sqrt(row_weights[:, None] * probs)[:, None]
    curvature = jnp.einsum("nac,nbc->ab", spread, spread, precision="highest")
    free = (weights > 1e-3) | (gradient < 0)
    curvature = curvature * jnp.outer(free, free) + _PRIOR * jnp.eye(
        len(weights), dtype=weights.dtype
    )
    step = jnp.linalg.solve(curvature, gradient * free)
    candidates = jnp.maximum(weights - jnp.array(_STEP_SIZES, step.dtype)[:, None] * step, 0)
    return unravel(candidates[jnp.argmin(jax.vmap(loss)(candidates))])
