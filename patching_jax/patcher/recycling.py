"""Lets a new state be written into the memory of an old one that nothing refers to any more.

A state is never donated while it is held, since an error, an interrupt or a reader in another
thread may need it. But memory that is fresh from the system costs several times more to touch than
to copy into, and a state can have hundreds of megabytes.
"""

import collections

import jax
import jax.numpy as jnp

from patching_jax.core import collector
from patching_jax.core.learner import State
from patching_jax.storage.programs import Program

_LARGE_BYTES = 2**27

_copy_into = Program(
    lambda spare, state: jax.tree.map(jnp.copy, state), "copy", donate_argnums=0, keep_unused=True
)


class Held:
    """A `state`, whose arrays are safe for as long as this is referred to.

    `past` has the patches of `auto`'s past concepts, by place. They never change, so copies share
    them, and they are stacked into `state.past` only for an alarm.
    """

    def __init__(
        self, state: State, past: tuple = (), spares: collections.deque[State] | None = None
    ) -> None:
        self.state, self.past, self._recycled = state, past, spares is not None
        self._spares = collections.deque(maxlen=1) if spares is None else spares

    def __del__(self) -> None:
        if self._recycled:
            self._spares.append(self.state)

    def __reduce__(self) -> tuple[type["Held"], tuple[State, tuple]]:
        return Held, (self.state, self.past)

    def copy(self) -> State:
        """The state, in memory that the caller may donate."""
        if sum(leaf.nbytes for leaf in jax.tree.leaves(self.state)) > _LARGE_BYTES:
            collector.release()
        try:
            return _copy_into(self._spares.pop(), self.state)
        except IndexError:
            return jax.device_put(self.state, may_alias=False)

    def successor(self, state: State, past: tuple) -> "Held":
        """Holds what has become of a `copy`, which is recycled in its turn."""
        return Held(state, past, self._spares)
