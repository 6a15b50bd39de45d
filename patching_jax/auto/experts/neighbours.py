"""Nearest neighbours among the window's rows, with a short and a long memory as in SAM-kNN.

See Losing, Hammer and Wersing (2016).
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import window
from patching_jax.auto.control import when
from patching_jax.auto.expert import Expert, Lesson, View
from patching_jax.storage.trees import stored_as

_MANY, _RECENT = 32, 8
# At this age, a row's squared distance counts double for the vote of recent neighbours.
_AGEING = 128
_REFIT_ROWS = 256
_FAR = 1e30
_GAIN, _ODDS = 4.0, 50.0
_BIN = 16
# On this grid, and within so many deviations, distances are exact in float32. So any batch size,
# device or runtime finds the same neighbours.
_STEPS, _REACH = 256, 15


@stored_as("columns", "centre", "gain", "reach", "stale")
class Metric(NamedTuple):
    """Distance is measured along `columns` `[m]`, each from its `centre` and times its `gain`.

    None counts beyond its `reach`. `stale` `[]` counts the rows since these were fitted.
    """

    columns: jax.Array
    centre: jax.Array
    gain: jax.Array
    reach: jax.Array
    stale: jax.Array

    def place(self, hashed: jax.Array) -> jax.Array:
        """Rows `[n, k]` to `[n, m]`."""
        placed = (hashed[:, self.columns] - self.centre) * self.gain
        return jnp.round(jnp.clip(placed, -self.reach, self.reach) * _STEPS) / _STEPS


@dataclasses.dataclass(frozen=True)
class Neighbours(Expert):
    """The votes of the nearest, of many, and of recent rows, on at most `width` features."""

    width: int = 256
    kind, first_weights, shared = "neighbours", (0.2, 0.1, 0.1), True

    def init(self, key: jax.Array, example: View) -> Metric:
        width = min(self.width, example.hashed.shape[1])
        zeros = jnp.zeros(width, jnp.float32)
        return Metric(jnp.arange(width, dtype=jnp.int32), zeros, zeros, zeros, jnp.int32(0))

    def vote(self, params: Metric, view: View) -> jax.Array:
        ring = view.window
        x, known = params.place(view.hashed), params.place(ring.rows.hashed)
        products = jnp.matmul(x, known.T, precision="highest")
        distance = jnp.maximum(jnp.sum(x**2, 1)[:, None] + jnp.sum(known**2, 1) - 2 * products, 0)
        weights, age = window.usable(ring), window.ages(ring, len(known))
        distance = jnp.where(weights > 0, distance + 1e-4, _FAR)

        def shares(nearest: jax.Array, say: jax.Array | float = 1.0) -> jax.Array:
            """`[n, c]`, each class's share of the rows `nearest` `[n, j]`, which have a `say`."""
            labels = jax.nn.one_hot(ring.rows.labels[nearest], len(view.active), dtype=x.dtype)
            mass = jnp.sum(labels * (weights[nearest] * say)[..., None], 1)
            return mass / jnp.maximum(mass.sum(1, keepdims=True), 1e-30)

        many = smallest(distance, _MANY)
        apart = jnp.take_along_axis(distance, many, 1)
        recent = smallest(distance * (1 + age.astype(x.dtype) / _AGEING), _RECENT)
        nearest = jnp.log1p(_ODDS * shares(many, (apart[:, :1] / apart) ** 3))
        return jnp.stack([nearest, _GAIN * shares(many), _GAIN * shares(recent)], 1)

    def learn(self, params: Metric, training: tuple[()], lesson: Lesson) -> tuple:
        params = params._replace(stale=params.stale + lesson.count)
        due = params.stale >= jnp.minimum(lesson.view.window.held // 8, _REFIT_ROWS)
        return when(due, lambda _: fit_metric(lesson.view, len(params.columns)), params), ()


def smallest(values: jax.Array, count: int) -> jax.Array:
    """The places `[n, count]` of the smallest of `values` `[n, w]`, in order.

    They lie in the bins with the smallest minima, and minima cost far less than a `top_k`.
    """
    bins = values.shape[1] // _BIN
    _, best = jax.lax.top_k(-values.reshape(len(values), _BIN, bins).min(1), min(count, bins))
    places = (best[..., None] + bins * jnp.arange(_BIN)).reshape(len(values), -1)
    _, order = jax.lax.top_k(-jnp.take_along_axis(values, places, 1), count)
    return jnp.take_along_axis(places, order, 1)


def fit_metric(view: View, width: int) -> Metric:
    """Weighs each standardised feature by its Fisher ratio: variance between classes to within."""
    rows, weights = view.window.rows, window.usable(view.window)
    weights /= jnp.maximum(weights.sum(), 1e-30)
    centre = weights @ rows.hashed
    centred = rows.hashed - centre
    variance = weights @ centred**2
    members = jax.nn.one_hot(rows.labels, len(view.active), dtype=weights.dtype) * weights[:, None]
    between = jnp.sum((members.T @ centred) ** 2 / jnp.maximum(members.sum(0), 1e-30)[:, None], 0)
    varies = (variance > 1e-10 * centre**2) & ~view.growing
    variance = jnp.where(varies, variance, 1)
    explained = jnp.minimum(between / variance, 1) + 1e-3
    share = jnp.where(varies, explained / (1.05 - explained), 0)
    share, columns = jax.lax.top_k(share / jnp.maximum(share.sum(), 1e-30), width)
    gain, reach = jnp.sqrt(share / variance[columns]), _REACH * jnp.sqrt(share)
    return Metric(columns, centre[columns], gain, reach, jnp.int32(0))
