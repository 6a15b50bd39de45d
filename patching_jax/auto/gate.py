"""Decides whether the patch answers in place of the base, by their log scores.

If the base's probabilities are right, the patch's likelihood ratio against it is a martingale, so
it is a test that may be looked at after every row (testing by betting; Shafer, 2021). Restarting it
whenever it falls to 1 makes it Page's CUSUM, which then opens by chance at most once in
`exp(_OPENS)` restarts. Rows are weighted by stakes of at most 1, which keeps that bound.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

# In nats. An old lead is capped, so that it cannot cover for a patch that has turned bad.
_OPENS, _MOST = 7.0, 30.0
_FLOOR = 1e-4


class Gate(NamedTuple):
    """Whether it is `open`, and the patch's `lead` in log score since it last had none."""

    open: jax.Array
    lead: jax.Array


def closed() -> Gate:
    """A gate that has seen nothing."""
    return Gate(jnp.zeros((), bool), jnp.float32(0))


def observe(gate: Gate, base: jax.Array, patch: jax.Array, stakes: jax.Array) -> Gate:
    """Opens on a clear lead, and closes when that is lost.

    Args:
        gate: The gate.
        base: `[n]`, the probability that the base gave to each row's label.
        patch: `[n]`, the same for the patch.
        stakes: `[n]`, from 0 for a row that is no evidence to 1.
    """
    chex.assert_equal_shape([base, patch, stakes])
    gains = jnp.where(stakes > 0, stakes * jnp.log((patch + _FLOOR) / (base + _FLOOR)), 0)
    lead = jnp.clip(gate.lead + gains.sum(), 0, _MOST)
    return Gate(lead > jnp.where(gate.open, 0, _OPENS), lead)
