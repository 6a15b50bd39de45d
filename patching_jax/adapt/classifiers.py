"""The paper's target classifiers: logistic regression and a linear SVM, drawn to a prior."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from patching_jax.adapt import solvers

CLASSIFIERS = ("logistic", "svm")

_KINK_TOLERANCE = 1e-3
_KINK_ROUNDS = 30


class Prior(NamedTuple):
    """`strength * (|w - w'|^2 + tie * (c - c')^2)`, around `boundary` = (w', c').

    The paper leaves the intercept free, which is `tie` = 0.
    """

    boundary: jax.Array
    strength: jax.Array | float
    tie: jax.Array | float = 0.0


class DriftBound(NamedTuple):
    """The bounded-drift regulariser, `strength * mean(|boundary - previous|)`."""

    previous: jax.Array
    strength: jax.Array | float


class Fit(NamedTuple):
    """A `boundary` `[p]`, and the loss's `slopes` `[n + p]` at its kinks, to start a refit from."""

    boundary: jax.Array
    slopes: jax.Array


def cold_start(boundary: jax.Array, rows: int) -> Fit:
    """Where to start fitting `rows` rows when there is no earlier fit."""
    return Fit(boundary, jnp.zeros(rows + len(boundary)))


@jax.default_matmul_precision("highest")
def fit(
    classifier: str,
    rows: jax.Array,
    signs: jax.Array,
    prior: Prior,
    start: Fit | None = None,
    bound: DriftBound | None = None,
) -> Fit:
    """Minimises the summed logistic or hinge loss of `rows` `[n, p]` and `signs` `[n]`.

    With a zero prior and a free intercept this is scikit-learn's `C = 1 / (2 * strength)`.
    """
    chex.assert_shape(rows, (*signs.shape, *prior.boundary.shape))
    start = start or cold_start(prior.boundary, len(rows))
    # With one class, a free intercept would run off to infinity.
    tie = jnp.where((signs.max() > 0) & (signs.min() < 0), prior.tie, 1.0)
    curvature = jnp.diag(2 * prior.strength * jnp.ones(rows.shape[1]).at[-1].set(tie))
    problem = solvers.Problem(
        rows * signs[:, None], solvers.logistic_derivatives, curvature, prior.boundary
    )
    if classifier == "logistic" and bound is None:
        return start._replace(boundary=solvers.newton(problem, start.boundary))
    return _fit_kinks(problem, classifier == "svm", bound, start, 30 * jnp.sqrt(prior.strength))


def _fit_kinks(
    problem: solvers.Problem,
    hinge: bool,
    bound: DriftBound | None,
    start: Fit,
    stiffness: jax.Array,
) -> Fit:
    """The method of multipliers, for terms whose slope jumps from `low` to `high` at a `kink`.

    Each round smooths the kinks, solves by Newton's method and shifts the smoothing so that the
    rounds converge to the exact minimiser. The hinge and the drift bound are both such terms.
    """
    n, p = problem.rows.shape
    live = problem.rows[:, -1] != 0
    rows, kink = problem.rows, jnp.ones(n)
    low, high = jnp.where(live & hinge, -1.0, 0.0), jnp.zeros(n)
    if bound is not None:
        reach = jnp.full(p, bound.strength / p)
        rows, kink = jnp.vstack([rows, jnp.eye(p)]), jnp.append(kink, bound.previous)
        low, high = jnp.append(low, -reach), jnp.append(high, reach)
    smooth = (jnp.arange(len(rows)) < n) & (not hinge)

    def one_round(carry: tuple[Fit, jax.Array, int]) -> tuple[Fit, jax.Array, int]:
        now, _, count = carry
        shift = now.slopes[: len(rows)]

        def kink_slopes(scores: jax.Array) -> jax.Array:
            return jnp.clip(shift + stiffness * (scores - kink), low, high)

        def derivatives(scores: jax.Array) -> tuple[jax.Array, jax.Array]:
            first = kink_slopes(scores)
            second = stiffness * ((low < first) & (first < high))
            if hinge:
                return first, second
            extra_first, extra_second = problem.derivatives(scores)
            return first + smooth * extra_first, second + smooth * extra_second

        smoothed = problem._replace(rows=rows, derivatives=derivatives)
        boundary = solvers.newton(smoothed, now.boundary)
        slopes = kink_slopes(rows @ boundary)
        gap = jnp.abs(slopes - shift).max() / stiffness
        return Fit(boundary, now.slopes.at[: len(rows)].set(slopes)), gap, count + 1

    result, _, _ = jax.lax.while_loop(
        lambda carry: (carry[1] > _KINK_TOLERANCE) & (carry[2] < _KINK_ROUNDS),
        one_round,
        (start, jnp.full((), jnp.inf), 0),
    )
    return result
