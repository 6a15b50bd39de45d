"""Nearest neighbours among the window's rows, with a short and a long memory as in SAM-kNN.

See Losing, Hammer and Wersing (2016).
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import embedding, window
from patching_jax.auto.control import when
from patching_jax.auto.expert import MANY_CLASSES, Expert, Lesson, View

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
        if len(self.columns) < hashed.shape[1]:
            hashed = embedding.take_columns(hashed, self.columns)
        placed = (hashed - self.centre) * self.gain
        return jnp.round(jnp.clip(placed, -self.reach, self.reach) * _STEPS) / _STEPS


class Placed(NamedTuple):
    """The window's rows as `points` `[w, m]` under a `metric`, and their squared lengths `[w]`."""

    metric: Metric
    points: jax.Array
    squares: jax.Array


@dataclasses.dataclass(frozen=True)
class Neighbours(Expert):
    """The votes of the nearest, of many, and of recent rows, on at most `width` features."""

    width: int = 256
    kind, first_weights, shared = "neighbours", (0.2, 0.1, 0.1), True

    def init(self, key: jax.Array, example: View) -> Placed:
        width = min(self.width, example.hashed.shape[1])
        zeros = jnp.zeros(width, jnp.float32)
        metric = Metric(jnp.arange(width, dtype=jnp.int32), zeros, zeros, zeros, jnp.int32(0))
        points = jnp.zeros((len(example.window.rows.labels), width), jnp.float32)
        return Placed(metric, points, points[:, 0])

    def vote(self, params: Placed, view: View) -> jax.Array:
        ring, x = view.window, params.metric.place(view.hashed)
        products = jnp.matmul(x, params.points.T, precision="highest")
        distance = jnp.maximum(jnp.sum(x**2, 1)[:, None] + params.squares - 2 * products, 0)
        weights, age = window.usable(ring), window.ages(ring, len(params.points))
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

    def learn(self, params: Placed, training: tuple[()], lesson: Lesson) -> tuple:
        view = lesson.view
        metric = params.metric._replace(stale=params.metric.stale + lesson.size)
        points, squares = lesson.store(params[1:], _placed(metric, view.hashed)[1:])
        return when(
            metric.stale >= jnp.minimum(view.window.held // 8, _REFIT_ROWS),
            lambda _: _placed(fit_metric(view, len(metric.columns)), view.window.rows.hashed),
            Placed(metric, points, squares),
        ), ()


def _placed(metric: Metric, hashed: jax.Array) -> Placed:
    points = metric.place(hashed)
    return Placed(metric, points, jnp.sum(points**2, 1))


def smallest(values: jax.Array, count: int) -> jax.Array:
    """The places `[n, count]` of the smallest of `values` `[n, w]`, in order.

    They lie in the bins with the smallest minima, and minima cost far less than a `top_k`.
    """
    bins = values.shape[1] // _BIN
    minima = functools.reduce(jnp.minimum, jnp.split(values, _BIN, 1))  # `min` is not vectorised.
    _, best = jax.lax.top_k(-minima, min(count, bins))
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
    sums = _by_class(weights[:, None] * centred, rows.labels, len(view.active))
    shares = _by_class(weights[:, None], rows.labels, len(view.active))
    between = jnp.sum(sums**2 / jnp.maximum(shares, 1e-30), 0)
    varies = (variance > 1e-10 * centre**2) & ~view.growing
    variance = jnp.where(varies, variance, 1)
    explained = jnp.minimum(between / variance, 1) + 1e-3
    share = jnp.where(varies, explained / (1.05 - explained), 0)
    share, columns = share / jnp.maximum(share.sum(), 1e-30), jnp.arange(width, dtype=jnp.int32)
    if width < len(share):
        share, columns = jax.lax.top_k(share, width)
    gain, reach = jnp.sqrt(share / variance[columns]), _REACH * jnp.sqrt(share)
    return Metric(columns, centre[columns], gain, reach, jnp.int32(0))


def _by_class(values: jax.Array, labels: jax.Array, classes: int) -> jax.Array:
    """The sums `[c, k]` of `values` `[w, k]`."""
    if classes > MANY_CLASSES:
        return jax.ops.segment_sum(values, labels, classes)
    return jax.nn.one_hot(labels, classes, dtype=values.dtype, axis=0) @ values
