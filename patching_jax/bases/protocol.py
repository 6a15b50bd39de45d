"""What the rest of the project needs from a frozen classifier, in any framework."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from patching_jax import padding
from patching_jax.classes import Label
from patching_jax.errors import InputError

FEATURES = "features"  # The one layer of a base that offers no choice.
_BLOCK_ROWS = 256


class Base(abc.ABC):
    """A trained classifier that is never changed. Only `read` has no default.

    Attributes:
        layer: The engagement layer, if the user has named one.
        fingerprint: A digest of the model, if it can be had.
        columns: The columns that it takes, in order, if it names them.
        classes: The class of each output, if it names them.
        compiled: Whether each new number of rows costs a compilation.
    """

    layer: str | None = None
    fingerprint: str | None = None
    columns: tuple[str, ...] | None = None
    classes: tuple[Label, ...] | None = None
    compiled: bool = False

    @abc.abstractmethod
    def read(self, x: Any, layers: Sequence[str]) -> tuple[Sequence[ArrayLike], ArrayLike]:
        """The features `[n, d]` at each of `layers`, and the probabilities `[n, c]`."""

    def candidates(self, x: Any) -> tuple[str, ...]:
        """The layers worth trying on rows like `x`, the likeliest first; `layer` if it is set."""
        return (self.layer or FEATURES,)

    def stored(self) -> tuple[dict[str, Any] | None, dict[str, np.ndarray]]:
        """JSON values and arrays that a state can hold in the base's stead, if there are any."""
        return None, {}

    def encode(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Features `[n, d]` at the first candidate layer, and probabilities `[n, c]`."""
        layers = self.candidates(x)[:1]
        blocks = [self.read(x[piece], layers) for piece in padding.pieces(len(x), _BLOCK_ROWS)]
        features, probs = zip(*((features, probs) for (features,), probs in blocks), strict=True)
        return np.concatenate(features), np.concatenate(probs)


class _Encoder(Base):
    def __init__(self, model: Any) -> None:
        self._model = model
        self.columns = getattr(model, "columns", None)
        self.fingerprint = getattr(model, "fingerprint", None)

    def read(self, x: Any, layers: Sequence[str]) -> tuple[list[ArrayLike], ArrayLike]:
        features, probs = self._model.encode(x)
        return [features] * len(layers), probs


def as_base(model: Any) -> Base:
    """`model` if it is a base, and else a base around its `encode(rows) -> (features, probs)`."""
    if isinstance(model, Base):
        return model
    if isinstance(model, str) or not callable(getattr(model, "encode", None)):
        raise InputError(
            f"A {type(model).__name__} is not a base. "
            "Wrap the model with from_flax, from_function or from_onnx."
        )
    return _Encoder(model)


LayeredBase = Base
