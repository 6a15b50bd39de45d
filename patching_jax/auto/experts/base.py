"""The frozen base, as one voice among the others."""

import jax

from patching_jax.auto import mixing
from patching_jax.auto.expert import Expert, View


class Base(Expert):
    """Votes as the base does, and learns nothing."""

    kind, first_weights = "base", (0.2,)

    def vote(self, params: tuple[()], view: View) -> jax.Array:
        return mixing.vote(view.base_probs)[:, None]
