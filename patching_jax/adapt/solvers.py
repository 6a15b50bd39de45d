"""Minimisers of a convex loss of linear scores plus a quadratic penalty.

They use derivatives only. In float32 the objective's value stops changing while the parameters
are still wrong in the third digit, which is where a line search on values gives up.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.scipy import linalg

Derivatives = Callable[[jax.Array], tuple[jax.Array, jax.Array]]

_NEWTON_TOLERANCE = 1e-3  # On the last step, which leaves an error of about its square.
_LBFGS_TOLERANCE = 1e-5
_DAMPING = 1e-6


class Problem(NamedTuple):
    """`sum(loss(rows @ x)) + (x - centre) @ curvature @ (x - centre) / 2`, for `x` `[p]`.

    Attributes:
        rows: `[n, p]`. A row of zeros has no effect.
        derivatives: The loss's first and second derivatives, elementwise on scores `[n]`.
        curvature: `[p, p]`, positive semi-definite.
        centre: `[p]`.
    """

    rows: jax.Array
    derivatives: Derivatives
    curvature: jax.Array
    centre: jax.Array


class _Iterate(NamedTuple):
    x: jax.Array
    moving: jax.Array
    turns: jax.Array
    memory: Any = None


class _Bracket(NamedTuple):
    step: jax.Array
    low: jax.Array
    high: jax.Array
    searching: jax.Array
    turns: jax.Array


def logistic_derivatives(margins: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first two derivatives of `log(1 + exp(-margins))`."""
    wrong = jax.nn.sigmoid(-margins)
    return -wrong, wrong * (1 - wrong)


def newton(problem: Problem, start: jax.Array, max_steps: int = 50) -> jax.Array:
    """The minimiser `[p]`, by Newton's method: a few steps from a warm `start`."""

    def improve(now: _Iterate) -> _Iterate:
        scores = problem.rows @ now.x
        factor = _hessian_factor(problem, scores)
        direction = -linalg.cho_solve((factor, True), _gradient(problem, now.x, scores))
        x = now.x + _step_length(problem, now.x, scores, direction) * direction
        return _Iterate(x, _exceeds(direction, x, _NEWTON_TOLERANCE), now.turns + 1)

    return _iterate(improve, start, max_steps)


def lbfgs(problem: Problem, start: jax.Array, max_steps: int = 300) -> jax.Array:
    """The minimiser `[p]`, by optax's L-BFGS in coordinates that whiten the Hessian at `start`."""
    factor = _hessian_factor(problem, problem.rows @ start)
    whiten = linalg.solve_triangular(factor, jnp.eye(len(start)), lower=True)
    optimiser = optax.scale_by_lbfgs()

    def improve(now: _Iterate) -> _Iterate:
        scores = problem.rows @ now.x
        gradient = whiten @ _gradient(problem, now.x, scores)
        update, memory = optimiser.update(gradient, now.memory, (now.x - start) @ factor)
        direction = -jnp.asarray(update) @ whiten
        move = _step_length(problem, now.x, scores, direction) * direction
        x = now.x + move
        return _Iterate(x, _exceeds(move, x, _LBFGS_TOLERANCE), now.turns + 1, memory)

    return _iterate(improve, start, max_steps, optimiser.init(start))


def _iterate(
    improve: Callable[[_Iterate], _Iterate], start: jax.Array, max_steps: int, memory: Any = None
) -> jax.Array:
    first = _Iterate(start, jnp.array(True), jnp.array(0), memory)
    return jax.lax.while_loop(lambda now: now.moving & (now.turns < max_steps), improve, first).x


def _exceeds(move: jax.Array, x: jax.Array, tolerance: float) -> jax.Array:
    return jnp.abs(move).max() > tolerance * jnp.abs(x).max()


def _gradient(problem: Problem, x: jax.Array, scores: jax.Array) -> jax.Array:
    first, _ = problem.derivatives(scores)
    return first @ problem.rows + problem.curvature @ (x - problem.centre)


def _hessian_factor(problem: Problem, scores: jax.Array) -> jax.Array:
    _, second = problem.derivatives(scores)
    hessian = (problem.rows.T * second) @ problem.rows + problem.curvature
    # Damping changes the path and not the minimiser. A free intercept can have no curvature.
    damping = _DAMPING * jnp.trace(hessian) * jnp.eye(len(hessian))
    return jax.lax.linalg.cholesky(hessian + damping, symmetrize_input=False)


def _step_length(
    problem: Problem, x: jax.Array, scores: jax.Array, direction: jax.Array
) -> jax.Array:
    """A step that at least halves the slope along `direction` without climbing the far side."""
    change = problem.rows @ direction
    pull = problem.curvature @ direction
    offset, stiffness = pull @ (x - problem.centre), pull @ direction

    def slopes(step: jax.Array | float) -> tuple[jax.Array, jax.Array]:
        first, second = problem.derivatives(scores + step * change)
        return first @ change + offset + step * stiffness, second @ change**2 + stiffness

    initial, _ = slopes(0.0)

    def narrow(now: _Bracket) -> _Bracket:
        slope, bend = slopes(now.step)
        searching = (slope < 0.5 * initial) | (slope > -0.02 * initial)
        low = jnp.where(slope < 0, now.step, now.low)
        high = jnp.where(slope < 0, now.high, now.step)
        guess = now.step - slope / bend
        ceiling = jnp.minimum(high, 8 * now.step)
        guess = jnp.where((low < guess) & (guess < ceiling), guess, (low + ceiling) / 2)
        return _Bracket(jnp.where(searching, guess, now.step), low, high, searching, now.turns + 1)

    first = _Bracket(jnp.ones(()), jnp.zeros(()), jnp.full((), jnp.inf), initial < 0, jnp.array(0))
    last = jax.lax.while_loop(lambda now: now.searching & (now.turns < 30), narrow, first)
    return jnp.where(initial < 0, jnp.where(last.searching, last.low, last.step), 0.0)
