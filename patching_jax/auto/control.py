"""Control flow over states that are too large to copy."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")


def when(condition: jax.Array, change: Callable[[T], T], value: T) -> T:
    """`change(value)` if `condition` holds, else `value`.

    It is a loop of at most one turn. Unlike `lax.cond`, that updates arrays in place, and under
    `vmap` it is still skipped when no run needs it.
    """
    _, value = jax.lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.zeros_like(condition), change(carry[1])),
        (condition, value),
    )
    return value


def count_up(rows: jax.Array, more: jax.Array) -> jax.Array:
    """`rows + more`, stopping short of overflow."""
    return jnp.minimum(rows + more, 2**30)
