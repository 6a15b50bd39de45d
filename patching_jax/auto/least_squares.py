"""A ridge regression from expanded features to one-hot labels, solved from running sums."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from patching_jax.auto import cholesky

PENALTY = 0.1
# Even the long memory fades, which keeps the sums within the precision of float32.
HALF_LIFE = 20_000.0
# Scores estimate probabilities. At this gain, a softmax of them is roughly calibrated.
_GAIN = 8.0


class Sums(NamedTuple):
    """All that is kept of past rows: `gram` `[e, e]` is X'X and `moment` `[e, c]` is X'Y."""

    gram: jax.Array
    moment: jax.Array


def empty(width: int, classes: int) -> Sums:
    """The sums of no rows."""
    return Sums(jnp.zeros((width, width), jnp.float32), jnp.zeros((width, classes), jnp.float32))


def absorb(
    sums: Sums,
    x: jax.Array,
    labels: jax.Array,
    mask: jax.Array,
    weights: jax.Array | float = 1.0,
    half_life: jax.Array | float = HALF_LIFE,
) -> Sums:
    """Adds the rows of `x` `[n, e]` under `mask`; their `weights` halve every `half_life` rows."""
    chex.assert_shape(x, (len(mask), len(sums.gram)))
    count = mask.sum(dtype=x.dtype)
    later = count - jnp.cumsum(mask, dtype=x.dtype)
    root = jnp.where(mask, jnp.sqrt(weights * jnp.exp2(-later / half_life)), 0)[:, None]
    x = jnp.where(mask[:, None], x * root, 0)
    y = jax.nn.one_hot(labels, sums.moment.shape[1], dtype=x.dtype) * root
    kept = jnp.exp2(-count / half_life)
    return Sums(
        kept * sums.gram + jnp.matmul(x.T, x, precision="highest"),
        kept * sums.moment + jnp.matmul(x.T, y, precision="highest"),
    )


def solve(sums: Sums, penalty: jax.Array | float, prior: jax.Array) -> jax.Array:
    """The weights `[e, c]` that minimise squared error plus `penalty` times distance to `prior`."""
    # Rounding in the sums grows with their trace, and makes them indefinite when the rows span
    # few dimensions. The penalty has to stay above it.
    penalty = jnp.maximum(penalty, 1e-5 * jnp.trace(sums.gram))
    system = sums.gram + penalty * jnp.eye(len(sums.gram), dtype=sums.gram.dtype)
    return cholesky.solve(system, sums.moment + penalty * prior)


def logits(weights: jax.Array, x: jax.Array) -> jax.Array:
    """Expanded rows `[n, e]` to logits `[n, c]`."""
    return _GAIN * (x @ weights)


def is_due(rows: jax.Array, unsolved: jax.Array) -> jax.Array:
    """Whether enough of all `rows` are `unsolved` to be worth the cost of a wide solve."""
    return (unsolved > 0) & (unsolved >= jnp.minimum(rows // 8, 2048))
