"""Weighs the experts by how they did on rows that they had not yet learned from."""

import jax
import jax.numpy as jnp

_STEP_SIZES = (1.0, 0.5, 0.2, 0.05, 0.0)
_PRIOR = 4.0
_LEAD = 2.0


def vote(probs: jax.Array) -> jax.Array:
    """Log-probabilities, shifted so that an impossible class gets 0, as an empty slot does."""
    return jnp.log1p(1e3 * probs)


def mix(weights: jax.Array, votes: jax.Array, active: jax.Array) -> jax.Array:
    """Logits `[n, c]` from the `votes` `[n, experts, c]` and `weights` `[experts]`."""
    return jnp.where(active, jnp.sum(weights[:, None] * votes, 1), -1e9)


def refit(
    weights: jax.Array,
    prior: jax.Array,
    votes: jax.Array,
    labels: jax.Array,
    importance: jax.Array,
    active: jax.Array,
) -> jax.Array:
    """One damped Newton step towards the non-negative weights with the least cross-entropy.

    Args:
        weights: `[experts]`, where to start.
        prior: `[experts]`, what the weights are drawn to.
        votes: `[n, experts, c]`.
        labels: `[n]`.
        importance: `[n]`, the weight of each row.
        active: `[c]` bool.
    """
    target = jax.nn.one_hot(labels, votes.shape[2], dtype=votes.dtype)

    def loss(candidate: jax.Array) -> jax.Array:
        log_probs = jax.nn.log_softmax(mix(candidate, votes, active))
        fit = -jnp.sum(importance[:, None] * target * log_probs)
        return fit + _PRIOR / 2 * jnp.sum((candidate - prior) ** 2)

    probs = jax.nn.softmax(mix(weights, votes, active))
    centred = votes - jnp.sum(probs[:, None] * votes, 2, keepdims=True)
    gradient = _PRIOR * (weights - prior) - jnp.sum(
        (importance[:, None] * target)[:, None] * centred, (0, 2)
    )
    spread = centred * jnp.sqrt(importance[:, None] * probs)[:, None]
    curvature = jnp.einsum("nac,nbc->ab", spread, spread, precision="highest")
    free = (weights > 1e-3) | (gradient < 0)
    curvature = curvature * jnp.outer(free, free) + _PRIOR * jnp.eye(len(weights))
    step = jnp.linalg.solve(curvature, gradient * free)
    candidates = jnp.maximum(weights - jnp.array(_STEP_SIZES)[:, None] * step, 0)
    return candidates[jnp.argmin(jax.vmap(loss)(candidates))]


def is_better(was_better: jax.Array, duels: jax.Array) -> jax.Array:
    """Whether the patch should answer, given its wins and losses `[2]` against the base.

    It takes over once its lead is two standard deviations, and stays until it falls behind.
    """
    wins, losses = duels
    return jnp.where(was_better, wins >= losses, wins - losses > _LEAD * jnp.sqrt(wins + losses))
