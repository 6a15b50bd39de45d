"""Any classifier as a base, through a function that runs it."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from patching_jax.bases import outputs, pooling, table_features
from patching_jax.bases.protocol import Base, Reading
from patching_jax.core.errors import InputError
from patching_jax.core.validation import as_dense, with_plain_numbers


@dataclasses.dataclass(frozen=True)
class FunctionBase(Base):
    """What `from_function` returns."""

    fn: Callable[[Any], tuple[Any, Any]]
    columns: tuple[str, ...] | None = None
    fingerprint: str | None = None

    def tabular(self, layer: str) -> bool:
        return self.columns is not None

    def features(self, values: Any) -> Any:
        if scipy.sparse.issparse(values):
            return table_features.hashed(values)
        return pooling.to_features(
            pooling.channels_last(values, values.shape[1] > values.shape[-1])
        )

    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        result = self.fn(self._as_input(x))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(
                "The base's function must return the pair (probabilities, features), "
                f"not a {type(result).__name__}."
            )
        probs = _to_numpy(result[0], "probabilities", x.shape[0], None)
        if probs.ndim > 2 or probs.shape[1] == 1:
            probs = outputs.to_probabilities(probs, "probabilities")
        features = result[1]
        wide = scipy.sparse.issparse(features) and features.shape[-1] > pooling.MAX_FEATURES
        if layers and not wide:
            features = _to_numpy(features, "features", x.shape[0], np.float32)
        return [features] * len(layers), outputs.narrowed(probs), None

    def _as_input(self, x: Any) -> Any:
        if isinstance(x, np.ndarray) and self.columns is not None:
            return pd.DataFrame(x, columns=list(self.columns)).infer_objects()
        if not isinstance(x, pd.DataFrame):
            return x.tolist() if x.ndim == 1 else x
        if self.columns or any(t.kind not in "biuf" for t in with_plain_numbers(x).dtypes):
            return x
        return as_dense(x).copy()  # A frame's own array is read-only.


def from_function(
    fn: Callable[[Any], tuple[Any, Any]],
    *,
    columns: Iterable[str] | None = None,
    fingerprint: str | None = None,
) -> FunctionBase:
    """A base from a model of any framework.

    Args:
        fn: Maps rows `[n, ...]` to `(probabilities, features)`: `[n, c]` and `[n, ...]`. It gets
            a pandas frame if `columns` is given or a frame holds text, and else a NumPy
            array, sparse rows or a list of texts, as the rows came.
        columns: The names of the columns that the model takes, in order.
        fingerprint: A name for this version of the model. A saved state refuses any other.
    """
    if not callable(fn):
        raise InputError(f"from_function takes a function, not a {type(fn).__name__}.")
    return FunctionBase(
        fn,
        None if columns is None else tuple(columns),
        None if fingerprint is None else str(fingerprint),
    )


def _to_numpy(values: Any, what: str, rows: int, dtype: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # PyTorch.
        values = values.detach().cpu().float()
    elif hasattr(values, "toarray"):  # SciPy's sparse matrices, as one-hot encoders give.
        values = values.toarray()
    try:
        array = np.asarray(values, dtype)
        array = array if array.dtype.kind == "f" else array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The base's {what} are not an array of numbers ({error}).") from error
    if array.ndim == 0 or len(array) != rows or array.size == 0:
        raise InputError(f"The base's {what} have the shape {list(array.shape)} for {rows} rows.")
    return array[:, None] if array.ndim == 1 else array
