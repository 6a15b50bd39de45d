"""Follows a change in the class shares, by the prior correction of Saerens et al. (2002)."""

import jax
import jax.numpy as jnp

from patching_jax.auto.expert import Expert, Lesson, View

# Of the recent labels, of what the base expected on the same rows, and of the usual labels.
_HALF_LIVES = (16.0, 16.0, 2048.0)


class Shares(Expert):
    """Votes for classes that have lately come more often than the base expected, or than usual.

    Its params are three fading counts `[3, c]`.
    """

    kind, first_weights, shared = "shares", (0.0, 0.0), True

    def init(self, key: jax.Array, example: View) -> jax.Array:
        return jnp.zeros((len(_HALF_LIVES), len(example.active)), jnp.float32)

    def vote(self, params: jax.Array, view: View) -> jax.Array:
        recent, expected, _ = params + 1
        smoothed = params + 2 / view.active.sum(dtype=params.dtype)
        shares = smoothed / smoothed.sum(1, where=view.active, keepdims=True)
        votes = jnp.log(jnp.stack([recent / expected, shares[0] / shares[2]])) * view.active
        return jnp.broadcast_to(votes, (len(view.hashed), *votes.shape))

    def learn(self, params: jax.Array, training: tuple[()], lesson: Lesson) -> tuple:
        labels = jax.nn.one_hot(lesson.labels, params.shape[1], dtype=params.dtype)
        rates = 1 / jnp.array(_HALF_LIVES, params.dtype)[:, None]
        later = lesson.size - jnp.cumsum(lesson.mask, dtype=jnp.int32)
        weights = lesson.weights * jnp.exp2(-rates * later)
        new = jnp.sum(weights[..., None] * jnp.stack([labels, lesson.view.base_probs, labels]), 1)
        return jnp.exp2(-rates * lesson.size) * params + new, ()
