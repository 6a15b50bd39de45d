"""Any classifier as a base, through a function that runs it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from patching_jax.errors import InputError
from patching_jax.networks.outside import outputs, pooling


@dataclasses.dataclass(frozen=True)
class FunctionBase:
    """What `from_function` returns."""

    fn: Callable[[Any], tuple[Any, Any]]
    fingerprint: str | None = None

    def encode(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Rows `[n, ...]` to features `[n, d]` and probabilities `[n, c]`."""
        result = self.fn(x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(
                "The base's function must return the pair (probabilities, features), "
                f"not a {type(result).__name__}."
            )
        probs = _to_numpy(result[0], "probabilities", len(x))
        features = _to_numpy(result[1], "features", len(x))
        features = pooling.channels_last(features, features.shape[1] > features.shape[-1])
        return pooling.to_features(features), outputs.to_probabilities(probs, "probabilities")


def from_function(
    fn: Callable[[Any], tuple[Any, Any]], fingerprint: str | None = None
) -> FunctionBase:
    """A base from a model of any framework.

    Args:
        fn: Maps rows `[n, ...]`, as a NumPy array or as the data frame that they came in, to
            `(probabilities, features)`: `[n, c]` and `[n, ...]`.
        fingerprint: A name for this version of the model. A saved state refuses any other.
    """
    if not callable(fn):
        raise InputError(f"from_function takes a function, not a {type(fn).__name__}.")
    return FunctionBase(fn, None if fingerprint is None else str(fingerprint))


def _to_numpy(values: Any, what: str, rows: int) -> np.ndarray:
    if hasattr(values, "detach"):  # PyTorch.
        values = values.detach().cpu().float()
    elif hasattr(values, "toarray"):  # SciPy's sparse matrices, as one-hot encoders give.
        values = values.toarray()
    try:
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The base's {what} are not an array of numbers ({error}).") from error
    if array.ndim == 0 or len(array) != rows or array.size == 0:
        raise InputError(f"The base's {what} have the shape {list(array.shape)} for {rows} rows.")
    return array[:, None] if array.ndim == 1 else array
