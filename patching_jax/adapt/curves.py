"""ADAPT's predictor for drift that curves or cycles, which its paper leaves as future work.

Equation 1 gains a third term: the boundary is `origin + velocity * sin(wt) / w + acceleration *
(1 - cos(wt)) / w^2`. That is a cycle of period `2 pi / w`, and at `w` = 0 a quadratic. Each step
uses whichever of these, the paper's line and the previous boundary has lately forecast best.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.adapt import predictor

PERIODS = (float("inf"), 6.0, 8.0, 10.0, 13.0, 17.0)
FIRST_STEP = 3  # Three terms need three past steps.
_MEMORY = 0.7
# Anything else must do this much better than the line, and more so while its record is short.
_HANDICAP, _SHORT_RECORD = 1.2, 2.0


class Curves(NamedTuple):
    """The fits and the record of `k` curves. The line and the previous boundary come before them.

    Attributes:
        terms: `[k, 3, p]`, each curve's origin, velocity and acceleration.
        forecasts: `[2 + k, p]`, for the current step, from earlier steps alone.
        losses: `[2 + k]`, of past forecasts, with older steps counting less.
    """

    terms: jax.Array
    forecasts: jax.Array
    losses: jax.Array

    def best(self, step: jax.Array | int) -> jax.Array:
        """The forecast `[p]` with the best record before `step`."""
        handicap = _HANDICAP + _SHORT_RECORD / jnp.maximum(step - FIRST_STEP, 1)
        return self.forecasts[self.losses.at[1:].multiply(handicap).argmin()]


def start(p: int) -> Curves:
    """Before any step."""
    k = len(PERIODS)
    return Curves(jnp.zeros((k, 3, p)), jnp.zeros((2 + k, p)), jnp.zeros(2 + k))


def basis(times: jax.Array, period: jax.Array | float) -> jax.Array:
    """What multiplies each term at `times`, `[..., 3]`."""
    cycles = times / period
    bend = (times * jnp.sinc(cycles)) ** 2 / 2
    return jnp.stack([jnp.ones_like(times), times * jnp.sinc(2 * cycles), bend], -1)


@jax.default_matmul_precision("highest")
def forecast(
    curves: Curves,
    rows: jax.Array,
    signs: jax.Array,
    times: jax.Array,
    penalties: tuple[jax.Array | float, jax.Array | float],
    step: jax.Array,
    others: jax.Array,
) -> Curves:
    """Refits every curve, and forecasts `step`. `others` `[2, p]` are the two other forecasts.

    The rest is as for `predictor.fit`. A curve is not pinned by its two ends, so lambda 1 is on
    the mean over all steps.
    """
    seen = (signs != 0) / jnp.count_nonzero(signs)

    def fit(given: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        period, terms = given
        factors = basis(times, period)
        penalty = 2 * penalties[0] * (factors.T * seen) @ factors
        penalty += penalties[1] * jnp.diag(jnp.array([0.0, 1.0, 1.0]))
        terms = predictor.solve(rows, signs, factors, penalty, terms)
        return terms, basis(jnp.asarray(step, jnp.float32), period) @ terms

    terms, ahead = jax.lax.map(fit, (jnp.array(PERIODS), curves.terms))
    return curves._replace(terms=terms, forecasts=jnp.vstack([others, ahead]))


@jax.default_matmul_precision("highest")
def judge(curves: Curves, rows: jax.Array, signs: jax.Array) -> Curves:
    """Adds how far the step's `rows` `[n, p]` lay on the wrong side of each forecast.

    Queried rows lie near the boundary, where a log loss would only favour timid forecasts.
    """
    lengths = jnp.linalg.norm(curves.forecasts, axis=1) + 1e-12
    wrong = jax.nn.relu(-signs * (curves.forecasts @ rows.T)).sum(1) / lengths
    return curves._replace(losses=_MEMORY * curves.losses + wrong)
