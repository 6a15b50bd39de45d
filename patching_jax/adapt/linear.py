"""What the linear models share.

A boundary is one vector `[p]`: the weights, then the intercept. Rows `[n, p]` end in a one, so
`rows @ boundary` is the score. Two classes are the signs -1 and +1, and 0 marks padding.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")


def full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Multiplies matrices in true float32: a GPU's TF32 is too coarse for covariances."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped
