"""A wide ridge readout with a long memory, as in RanPAC (McDonnell et al., 2023)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import least_squares
from patching_jax.auto.control import when
from patching_jax.auto.expert import Expert, Lesson, View

# A past concept's sums are not stored. A penalty near their mean eigenvalue stands in.
_PENALTY_PER_PAST_ROW = 0.3


class Training(NamedTuple):
    """The running sums, the weights `[e, c]` before them, and the rows not yet solved for."""

    sums: least_squares.Sums
    prior: jax.Array
    unsolved: jax.Array


class Readout(Expert):
    """Its params are weights `[e, c]` on all the random features."""

    # With few labels this is the expert to trust, so the mixing weights start here.
    kind, first_weights = "readout", (0.7,)

    def init(self, key: jax.Array, example: View) -> jax.Array:
        return jnp.zeros((example.expanded.shape[1], len(example.active)), jnp.float32)

    def start(self, params: jax.Array) -> Training:
        return Training(least_squares.empty(*params.shape), jnp.copy(params), jnp.int32(0))

    def vote(self, params: jax.Array, view: View) -> jax.Array:
        return least_squares.logits(params, view.expanded)[:, None]

    def learn(self, params: jax.Array, training: Training, lesson: Lesson) -> tuple:
        sums = least_squares.absorb(
            training.sums, lesson.view.expanded, lesson.labels, lesson.mask, lesson.weights
        )
        past_rows = jnp.minimum(lesson.earlier_rows, least_squares.HALF_LIFE).astype(jnp.float32)
        penalty = least_squares.PENALTY + _PENALTY_PER_PAST_ROW * past_rows / len(params)
        unsolved = training.unsolved + lesson.size
        params, unsolved = when(
            least_squares.is_due(lesson.rows, unsolved),
            lambda _: (least_squares.solve(sums, penalty, training.prior), jnp.int32(0)),
            (params, unsolved),
        )
        return params, Training(sums, training.prior, unsolved)
