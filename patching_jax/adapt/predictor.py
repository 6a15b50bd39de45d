"""The paper's drift predictor: one straight line of boundaries through all labels so far."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from patching_jax.adapt import solvers

# Equation 1 leaves intercepts free. This share of the penalty keeps them finite with one class.
_INTERCEPT_SHARE = 1e-5


class Line(NamedTuple):
    """The boundary `[p]` at time 0, and its change `[p]` per unit of time."""

    origin: jax.Array
    velocity: jax.Array

    def at(self, time: jax.Array | float) -> jax.Array:
        """The boundary `[p]` at `time`."""
        return self.origin + time * self.velocity


@jax.default_matmul_precision("highest")
def fit(
    rows: jax.Array,
    signs: jax.Array,
    times: jax.Array,
    end_penalty: jax.Array | float,
    velocity_penalty: jax.Array | float,
    start: Line | None = None,
) -> Line:
    """Minimises Equation 1 of the paper.

    Args:
        rows: `[n, p]`, the labelled rows of every step.
        signs: `[n]`, their classes, or 0 for padding.
        times: `[n]`, their steps, counted from 0.
        end_penalty: The paper's lambda 1, on the weights at the first and at the latest step.
        velocity_penalty: The paper's lambda 2, on the change of the weights.
        start: An earlier solution, which saves iterations.
    """
    chex.assert_shape([signs, times], rows.shape[:-1])
    latest = jnp.where(signs != 0, times, 0.0).max()
    first_end, last_end = jnp.array([1.0, 0.0]), jnp.array([1.0, latest])
    penalty = end_penalty * (jnp.outer(first_end, first_end) + jnp.outer(last_end, last_end))
    penalty = penalty.at[1, 1].add(velocity_penalty)
    factors = jnp.stack([jnp.ones_like(times), times], -1)
    terms = jnp.zeros((2, rows.shape[1])) if start is None else jnp.stack(start)
    return Line(*solve(rows, signs, factors, penalty, terms))


def solve(
    rows: jax.Array, signs: jax.Array, factors: jax.Array, penalty: jax.Array, start: jax.Array
) -> jax.Array:
    """The best `terms` `[k, p]`, where row `i`'s boundary is `factors[i] @ terms`.

    Each feature's `k` terms are under the quadratic `penalty` `[k, k]`.
    """
    shares = jnp.ones(rows.shape[1]).at[-1].set(_INTERCEPT_SHARE)
    problem = solvers.Problem(
        rows=jnp.einsum("nk,np,n->nkp", factors, rows, signs).reshape(len(rows), -1),
        derivatives=solvers.logistic_derivatives,
        curvature=2 * jnp.kron(penalty, jnp.diag(shares)),
        centre=jnp.zeros(start.size),
    )
    return solvers.lbfgs(problem, start.ravel()).reshape(start.shape)
