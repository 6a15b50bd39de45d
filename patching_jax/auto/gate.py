"""Decides whether the patch answers in place of the base, by McNemar's sign test."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.storage.trees import stored_as

# In standard deviations: one-sided, at the 5% level.
_LEAD = 1.645
_HALF_LIFE = 2048


@stored_as("open", "discordant")
class Gate(NamedTuple):
    """Whether it is `open`, and the recent rows `[2]` that only the patch, or base, got right."""

    open: jax.Array
    discordant: jax.Array


def closed() -> Gate:
    """A gate that has seen nothing."""
    return Gate(jnp.zeros((), bool), jnp.zeros(2, jnp.float32))


def observe(gate: Gate, base_wrong: jax.Array, patch_wrong: jax.Array, count: jax.Array) -> Gate:
    """Opens on a significant lead, until that is lost. The masks `[n]` cover `count` rows."""
    new = jnp.stack([base_wrong & ~patch_wrong, patch_wrong & ~base_wrong]).sum(1)
    wins, losses = discordant = jnp.exp2(-count / _HALF_LIFE) * gate.discordant + new
    return Gate(wins - losses > jnp.where(gate.open, 0, _LEAD * (wins + losses) ** 0.5), discordant)
