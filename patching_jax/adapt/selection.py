"""Which rows to ask labels for."""

import jax
import jax.numpy as jnp
import numpy as np


def log_gain(score: jax.Array, variance: jax.Array, noise: jax.Array | float) -> jax.Array:
    """How much a label would teach, from its row's mean `score`, its `variance` and label `noise`.

    This is the share of the score's variance that the label is expected to remove, with a slight
    preference for rows where there is more to remove.
    """
    variance = jnp.maximum(variance, 1e-12)
    total = variance + noise
    return 1.25 * jnp.log(variance) - jnp.log(total) - 2 / jnp.pi * score**2 / total


def spread_out(rows: np.ndarray, acquisition: np.ndarray, budget: int) -> np.ndarray:
    """The indices of `budget` different `rows` `[n, p]`, best first.

    Each pick maximises `acquisition` `[n]` plus the log of the squared distance to the nearest
    earlier pick, so that a batch does not ask the same question twice. Copies of a pick come last.
    """
    picks = np.zeros(budget, np.intp)
    nearest, worth = np.full(len(rows), np.inf), np.array(acquisition, float)
    for turn in range(budget):
        picks[turn] = worth.argmax()
        gaps = rows - rows[picks[turn]]
        nearest = np.minimum(nearest, np.einsum("np,np->n", gaps, gaps))
        copy = nearest < 1e-10
        worth = np.where(copy, -np.finfo(float).max, acquisition + np.log(nearest + copy))
        worth[picks[: turn + 1]] = -np.inf
    return picks
