"""What the rest of the project needs from a frozen classifier, in any framework."""

from typing import Any, Protocol

from jax.typing import ArrayLike


class Base(Protocol):
    """A trained classifier that is never changed."""

    def encode(self, x: Any) -> tuple[ArrayLike, ArrayLike]:
        """Rows `[n, ...]` to engagement features `[n, d]` and class probabilities `[n, c]`."""
        ...
