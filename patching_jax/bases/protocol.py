"""What the rest of the project needs from a frozen classifier, in any framework."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from patching_jax.bases import table_features
from patching_jax.bases.rule import Rule
from patching_jax.core import padding, validation
from patching_jax.core.classes import Label
from patching_jax.core.errors import InputError

FEATURES = "features"  # The one layer of a base that offers no choice.
_TABLE_ROWS, _NETWORK_ROWS = 1024, 128
_BLOCK_SIZES = (1, 16, 64, 128)

# The values `[n, ...]` of each layer, the probabilities `[n, c]`, and the slots `[n]` of the
# model's own labels, if it gives any.
Reading = tuple[Sequence[Any], Any, Any]


class Base(abc.ABC):
    """A trained classifier that is never changed. Only `read` has no default.

    Attributes:
        layer: The engagement layer, if the user has named one.
        fingerprint: A digest of the model, if it can be had.
        columns: The columns that it takes, in order, if it names them.
        classes: The class of each output, if it names them.
        input_shape: The shape of one row, if it is known, with None for sizes that are free.
            It is `()` for a model that takes one text a row.
        input_dtypes: The types that it is known to need, by input or column; object for text.
        holds_text: Whether a column has held text, for those of which only rows can tell.
        takes_images: Whether a row is an image of any size.
        compiled: Whether each new number of rows costs a compilation.
        rule: What its answers have shown of how it chooses labels, if it gives any.
    """

    layer: str | None = None
    fingerprint: str | None = None
    columns: tuple[str, ...] | None = None
    classes: tuple[Label, ...] | None = None
    input_shape: tuple[int | None, ...] | None = None
    input_dtypes: Mapping[str, np.dtype] = MappingProxyType({})
    holds_text: dict[str, bool] | None = None
    takes_images: bool = False
    compiled: bool = False
    rule: Rule | None = None

    @property
    def threshold(self) -> float | None:
        """The probability from which the model answers the second of two classes, if not 0.5."""
        return self.rule.threshold if self.rule else None

    @property
    def own_rule(self) -> bool:
        """Whether its labels have followed neither the likeliest class nor `threshold`."""
        return bool(self.rule and self.rule.own)

    def tabular(self, layer: str) -> bool:
        """Whether the features at `layer` are a table's columns rather than a network's layer."""
        return False

    @abc.abstractmethod
    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        """What the model makes of one block of rows."""

    def features(self, values: Any) -> Any:
        """A layer's `values`, in NumPy or JAX, as `[n, d]`, unless `read` has done that."""
        return values

    def candidates(self, x: Any) -> tuple[str, ...]:
        """The layers worth trying on rows like `x`, the likeliest first; `layer` if it is set."""
        return (self.layer,) if self.layer else self._choose(x)

    def _choose(self, x: Any) -> tuple[str, ...]:
        return (FEATURES,)

    def stored(self) -> tuple[dict[str, Any] | None, dict[str, np.ndarray]]:
        """JSON values and arrays that a state can hold in the base's stead, if there are any."""
        return None, {}

    def block_rows(self, x: Any) -> int:
        """How many rows like `x` to `read` at once. Images and tokens swell inside a network."""
        swells = isinstance(x, np.ndarray) and (x.ndim > 2 or x.dtype.kind in "iu")
        return _NETWORK_ROWS if self.compiled or swells else _TABLE_ROWS

    def encode(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Features `[n, d]` at the first candidate layer, and probabilities `[n, c]`."""
        rows = validation.as_images(x) if self.takes_images else validation.as_rows(x, self.columns)
        (features,), probs, _ = self.read_all(rows, self.candidates(rows)[:1])
        return features, probs

    def read_all(self, rows: Any, layers: Sequence[str], each: Callable | None = None) -> Reading:
        """`read` for any number of rows, with `features` or `each` on the values; in float32."""
        count, size, read = rows.shape[0], self.block_rows(rows), []
        for piece in padding.pieces(count, size) or [slice(0)]:
            block = rows if count <= size else validation.take(rows, piece)
            if self.compiled:
                block = padding.pad_rows(validation.as_dense(block), _BLOCK_SIZES)
            values, probs, labels = self.read(block, layers)
            read.append((*map(each or self.features, values), probs, labels))
        # Every block is dispatched before the first is awaited. Joining makes a copy, since a base
        # may reuse its buffers and JAX's are read-only.
        *parts, labels = zip(*read, strict=True)
        *features, probs = (np.concatenate(part, dtype=np.float32)[:count] for part in parts)
        labels = None if labels[0] is None else np.hstack(labels)
        return [_filled(values, rows) for values in features], probs, labels


def as_base(model: Any) -> Base:
    """`model`, if it is a base."""
    if not isinstance(model, Base):
        raise InputError(
            f"A {type(model).__name__} is not a base. "
            "Wrap the model with from_sklearn, from_torch, from_flax, from_onnx or from_function."
        )
    return model


@contextlib.contextmanager
def running(rows: Any) -> Iterator[None]:
    """Turns whatever a user's model raises on `rows` into an error that describes them."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        kind = f"{getattr(rows, 'dtype', 'these')} rows of the shape {list(rows.shape[1:])}"
        raise InputError(f"The model fails on {kind}: {error}") from error


def _filled(features: np.ndarray, rows: Any) -> np.ndarray:
    """`features` `[n, d]` without the NaN that an empty cell of `rows` can explain."""
    if not np.isnan(features).any() or features.shape[:-1] != rows.shape[:1]:
        return features
    explained = validation.gaps(rows).sum(1) > 0
    return np.where(explained[:, None], table_features.filled(features), features)
