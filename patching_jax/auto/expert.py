"""The contract between `auto` and the experts whose votes it mixes.

Shapes: `n` rows, `k` hashed features, `e` random features, `c` class slots, `v` votes.
"""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto.embedding import Standardiser
from patching_jax.auto.window import Window, write

Params = Any
TrainingState = Any

# Beyond so many class slots, work that grows with their number is done on fewer rows or less often.
MANY_CLASSES = 128


class View(NamedTuple):
    """Rows as experts see them.

    Attributes:
        hashed: `[n, k]`, the engagement features.
        unit: `[n, k + 1]`, those standardised for the active concept, as unit vectors.
        expanded: `[n, e]`, random ReLU features of those.
        base_probs: `[n, c]`.
        active: `[c]` bool, the slots that hold a class.
        growing: `[k]` bool, the features that only grow or fall, and so are best left out.
        standardiser: That of the active concept, which leaves them out.
        window: The latest labelled rows.
    """

    hashed: jax.Array
    unit: jax.Array
    expanded: jax.Array
    base_probs: jax.Array
    active: jax.Array
    growing: jax.Array
    standardiser: Standardiser
    window: Window


class Lesson(NamedTuple):
    """A block of rows that have been answered and can now be learned.

    Attributes:
        view: The rows, and then filler. Its window now ends with them.
        labels: `[n]`.
        mask: `[n]` bool, true for the rows to learn.
        weights: `[n]`, how much each counts; zero outside the mask.
        rows: `[]`, the rows since the concept last became active, these included.
        earlier_rows: `[]`, the rows that it had before then.
        key: For whatever is random.
    """

    view: View
    labels: jax.Array
    mask: jax.Array
    weights: jax.Array
    rows: jax.Array
    earlier_rows: jax.Array
    key: jax.Array

    @property
    def size(self) -> jax.Array:
        """`[]` int32, the number of rows to learn."""
        return self.mask.sum(dtype=jnp.int32)

    def store(self, rings: Any, blocks: Any) -> Any:
        """`rings` `[w, ...]`, with `blocks` `[n, ...]` where the window holds the rows to learn."""
        count = jnp.max(self.mask * jnp.arange(1, len(self.mask) + 1, dtype=jnp.int32))
        return write(rings, self.view.window.end - count, blocks, self.mask)


@dataclasses.dataclass(frozen=True)
class Expert(abc.ABC):
    """A value whose methods are pure functions. Its fields, such as sizes, are saved with a state.

    `Params` are what it takes to vote, and each remembered concept keeps a copy of them. A
    `TrainingState` is what it takes to go on learning, and is kept for the active concept only.
    Class slots are a last axis of both, on which zeros stand for a class that has not been seen.

    Attributes:
        kind: The name under which states record this class.
        first_weights: The mixing weight with which each of its `v` votes starts.
        shared: Whether one copy serves all concepts, and so learns on through every change.
    """

    kind: ClassVar[str]
    first_weights: ClassVar[tuple[float, ...]]
    shared: ClassVar[bool] = False

    def init(self, key: jax.Array, example: View) -> Params:
        """The params before any row. Only the example's shapes may be used."""
        return ()

    def renew(self, params: Params) -> Params:
        """The params with which a new concept starts, given those of the last."""
        return jax.tree.map(jnp.zeros_like, params)

    def start(self, params: Params) -> TrainingState:
        """The state from which `params` learn on."""
        return ()

    @abc.abstractmethod
    def vote(self, params: Params, view: View) -> jax.Array:
        """Logits `[n, v, c]`."""

    def learn(
        self, params: Params, training: TrainingState, lesson: Lesson
    ) -> tuple[Params, TrainingState]:
        """Both after a block of rows."""
        return params, training
