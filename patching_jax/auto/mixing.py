"""Weighs the experts by how they did on rows that they had not yet learned from."""

import jax
import jax.numpy as jnp

_STEP_SIZES = (1.0, 0.5, 0.2, 0.05, 0.0)
# How hard the weights are drawn to their prior.
_PRIOR = 4.0
# In standard deviations: a one-sided sign test at the 5% level.
_LEAD = 1.645
_DUEL_HALF_LIFE = 2048


def vote(probs: jax.Array) -> jax.Array:
    """Log-probabilities, shifted so that an impossible class gets 0, as an empty slot does."""
    return jnp.log1p(1e3 * probs)


def mix(weights: jax.Array, votes: jax.Array, active: jax.Array) -> jax.Array:
    """Logits `[n, c]` from the `votes` `[n, experts, c]` and `weights` `[experts]`."""
    return jnp.where(active, jnp.sum(weights[:, None] * votes, 1), -1e9)


def importance(age: jax.Array, held: jax.Array, rows: jax.Array) -> jax.Array:
    """The weight of rows of each `age`, of which `held` count, after `rows` rows of a concept.

    Young experts improve quickly, so what they once said is soon out of date.
    """
    return jnp.where(age < held, jnp.exp2(-age / jnp.clip(rows / 4, 16, 512)), 0)


def refit(
    weights: jax.Array,
    prior: jax.Array,
    votes: jax.Array,
    labels: jax.Array,
    row_weights: jax.Array,
    active: jax.Array,
) -> jax.Array:
    """One damped Newton step towards the non-negative weights with the least cross-entropy.

    Args:
        weights: `[experts]`, where to start.
        prior: `[experts]`, what the weights are drawn to.
        votes: `[n, experts, c]`.
        labels: `[n]`.
        row_weights: `[n]`.
        active: `[c]` bool.
    """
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
    curvature = curvature * jnp.outer(free, free) + _PRIOR * jnp.eye(len(weights))
    step = jnp.linalg.solve(curvature, gradient * free)
    candidates = jnp.maximum(weights - jnp.array(_STEP_SIZES)[:, None] * step, 0)
    return candidates[jnp.argmin(jax.vmap(loss)(candidates))]


def tally(
    duels: jax.Array, base_wrong: jax.Array, patch_wrong: jax.Array, count: jax.Array
) -> jax.Array:
    """Adds to the patch's wins and losses `[2]` those on `count` rows, given as masks `[n]`."""
    new = jnp.stack([base_wrong & ~patch_wrong, patch_wrong & ~base_wrong]).sum(1)
    return jnp.exp2(-count / _DUEL_HALF_LIFE) * duels + new


def is_better(was_better: jax.Array, duels: jax.Array) -> jax.Array:
    """Whether the patch should answer: from a significant lead, until it has lost its lead."""
    wins, losses = duels
    return wins - losses > jnp.where(was_better, 0, _LEAD * jnp.sqrt(wins + losses))
