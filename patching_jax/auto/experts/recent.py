"""Narrow ridge readouts that forget quickly."""

import dataclasses

import jax
import jax.numpy as jnp

from patching_jax.auto import least_squares
from patching_jax.auto.expert import Expert, Lesson, View

_HALF_LIVES = (16.0, 256.0)


@dataclasses.dataclass(frozen=True)
class Recent(Expert):
    """Its params are weights `[2, r, c]`, on at most `width` of the random features."""

    width: int = 256
    kind, first_weights = "recent", (0.0, 0.0)

    def init(self, key: jax.Array, example: View) -> jax.Array:
        shape = len(_HALF_LIVES), self._narrow(example).shape[1], len(example.active)
        return jnp.zeros(shape, jnp.float32)

    def start(self, params: jax.Array) -> dict:
        sums = jax.vmap(lambda one: least_squares.empty(*one.shape))(params)
        return {"sums": sums, "prior": jnp.copy(params)}

    def vote(self, params: jax.Array, view: View) -> jax.Array:
        return jnp.stack([least_squares.logits(one, self._narrow(view)) for one in params], 1)

    def learn(self, params: jax.Array, training: dict, lesson: Lesson) -> tuple:
        def follow(one: tuple[least_squares.Sums, jax.Array, jax.Array]) -> tuple:
            sums, prior, half_life = one
            x = self._narrow(lesson.view)
            sums = least_squares.absorb(
                sums, x, lesson.labels, lesson.mask, lesson.weights, half_life
            )
            return least_squares.solve(sums, least_squares.PENALTY, prior), sums

        half_lives = jnp.array(_HALF_LIVES, jnp.float32)
        params, sums = jax.lax.map(follow, (training["sums"], training["prior"], half_lives))
        return params, {**training, "sums": sums}

    def _narrow(self, view: View) -> jax.Array:
        total = view.expanded.shape[1]
        width = min(total // 2, self.width)
        return view.expanded[:, :width] * (total / width) ** 0.5
