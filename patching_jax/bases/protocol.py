"""What the rest of the project needs from a frozen classifier, in any framework."""

import abc
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from jax.typing import ArrayLike

_BLOCK_ROWS = 256


class Base(Protocol):
    """A trained classifier that is never changed."""

    def encode(self, x: Any) -> tuple[ArrayLike, ArrayLike]:
        """Rows `[n, ...]` to engagement features `[n, d]` and class probabilities `[n, c]`."""
        ...


class LayeredBase(abc.ABC):
    """A base whose inner layers can be read by name.

    Attributes:
        layer: The engagement layer, or None if it is left to be chosen.
        fingerprint: A digest of the weights.
        compiled: Whether each new number of rows costs a compilation.
    """

    layer: str | None
    fingerprint: str
    compiled: bool

    @abc.abstractmethod
    def candidates(self, x: Any) -> tuple[str, ...]:
        """The layers worth trying on rows like `x`, the likeliest first; `layer` if it is set."""

    @abc.abstractmethod
    def read(self, x: Any, layers: Sequence[str]) -> tuple[Sequence[ArrayLike], ArrayLike]:
        """The features `[n, d]` at each of `layers`, and the probabilities `[n, c]`."""

    def encode(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Features `[n, d]` at the first candidate layer, and probabilities `[n, c]`."""
        layers = self.candidates(x)[:1]
        blocks = [self.read(x[i : i + _BLOCK_ROWS], layers) for i in range(0, len(x), _BLOCK_ROWS)]
        features, probs = zip(*((features, probs) for (features,), probs in blocks), strict=True)
        return np.concatenate(features), np.concatenate(probs)
