"""Freezing and Base_update on the user's own Flax module, which is not a list of layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from patching_jax.bases.flax_base import FlaxBase
from patching_jax.core.errors import InputError


class Tunable(NamedTuple):
    """What `training` needs of a network: the base in inference mode, with some leaves replaced."""

    base: FlaxBase

    def init(self, x: jax.Array, whole: bool) -> dict[str, dict[int, jax.Array]]:
        """Copies of all its weights, or of those after the engagement layer, by their index."""
        leaves, chosen = jax.tree.leaves(self.base.variables), self.base.parameters()
        if not whole:
            chosen -= _before_engagement(self.base, x)
        if not chosen:
            raise InputError("No weight follows the layer, so there is nothing to train.")
        return {"params": {index: jnp.copy(leaves[index]) for index in sorted(chosen)}}

    def apply(self, variables: dict, x: jax.Array, *_: Any, **options: Any) -> Any:
        """Rows `[n, ...]` to logits `[n, c]`."""
        leaves, structure = jax.tree.flatten(self.base.variables)
        leaves = [variables["params"].get(index, leaf) for index, leaf in enumerate(leaves)]
        _, probs = self.base.forward(jax.tree.unflatten(structure, leaves), x, ())
        logits = jnp.log(jnp.maximum(probs, 1e-30))
        return (logits, {}) if options.get("mutable") else logits


def _before_engagement(base: FlaxBase, x: Any) -> set[int]:
    """The leaves of the base's variables that its features are computed from."""
    layer = base.candidates(jnp.zeros_like(x))[:1]
    program = jax.make_jaxpr(lambda variables: base.forward(variables, x, layer)[0])(base.variables)
    needed = _variables(program.jaxpr.outvars)
    for equation in reversed(program.eqns):
        if needed & _variables(equation.outvars):
            needed |= _variables(equation.invars)
    return {index for index, leaf in enumerate(program.jaxpr.invars) if leaf in needed}


def _variables(atoms: Sequence[Any]) -> set[core.Var]:
    return {atom for atom in atoms if isinstance(atom, core.Var)}
