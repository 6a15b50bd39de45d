"""A model's output as class probabilities."""

from typing import Any

import numpy as np

from patching_jax.core.errors import InputError, check_choice

_KINDS = ("auto", "logits", "probabilities")
SUM_TOLERANCE = 0.02  # What rounding to bfloat16 or to two decimals can do.
_ROWS_TO_SETTLE = 8
_LOGIT_OF_A_LABEL = 3.0  # Sure, but not so sure that a patch could never overrule it.


class Kind:
    """What a network's output is. With "auto", the first few rows settle that for good.

    One row cannot: rounding to half precision hides whether it is a distribution.
    """

    def __init__(self, name: str) -> None:
        check_choice("kind of output", name, _KINDS)
        self.name = name

    def of(self, output: Any) -> str:
        """The kind to take `output` `[n, c]` for."""
        if self.name != "auto" or output.ndim < 2 or output.size == len(output):
            return self.name
        rows = np.asarray(output, np.float32).reshape(len(output), -1)
        rows = np.unique(rows[np.isfinite(rows).all(1)], axis=0)
        many = len(rows) >= _ROWS_TO_SETTLE
        halved = not (rows.view(np.uint32) % 2**13).any()  # Then 10 bits or fewer are left.
        tolerance = SUM_TOLERANCE if many or halved else 1e-4
        kind = "probabilities" if len(rows) and are_distributions(rows, tolerance) else "logits"
        if many:
            self.name = kind
        return kind


def to_probabilities(output: Any, kind: str) -> Any:
    """A NumPy or JAX output `[n, c]` as probabilities. One number a row stands for two classes.

    With `kind="auto"`, rows that are already distributions are kept and the others are logits.
    """
    xp = output.__array_namespace__()
    if output.ndim == 0 or sum(size > 1 for size in output.shape[1:]) > 1:
        raise InputError(f"The base's output has the shape {list(output.shape)}, not [rows, c].")
    tolerance = 1e-4 if output.dtype.itemsize >= 4 else SUM_TOLERANCE
    output = output.reshape(len(output), -1).astype("float32", copy=False)
    if output.shape[1] == 1:
        if kind == "auto":
            raise InputError(
                "The base gives one number a row. Say what it is: "
                'output="logits" or output="probabilities".'
            )
        other = xp.zeros_like(output) if kind == "logits" else 1 - output
        output = xp.concat([other, output], axis=1)
    if kind == "probabilities":
        return output
    odds = xp.exp(output - output.max(1, keepdims=True))
    softmax = odds / odds.sum(1, keepdims=True)
    if kind == "logits":
        return softmax
    is_distribution = (output.min(1) >= 0) & (abs(output.sum(1) - 1) <= tolerance)
    return xp.where(is_distribution[:, None], output, softmax)


def are_distributions(rows: np.ndarray, tolerance: float = 1e-4) -> bool:
    """Whether all `rows` `[n, c]` are. A product sums short rows many times faster than `sum`."""
    sums = rows.dot(np.ones(rows.shape[1], rows.dtype))
    return rows.shape[1] > 1 and bool(rows.min() >= 0 and abs(sums - 1).max() <= tolerance)


def rescaled(probs: Any) -> Any:
    """8-bit probabilities `[n, c]`, with the rows that rounding took too far from 1 put right."""
    raised = probs + np.float32(1e-9)
    sums = raised.sum(1, keepdims=True)
    close = abs(sums - 1) < 0.99 * SUM_TOLERANCE
    return probs.__array_namespace__().where(close, probs, raised / sums)


def of_labels(slots: Any, classes: int) -> Any:
    """Probabilities `[n, classes]` for a model that gives only the `slots` `[n]` of its labels."""
    return to_probabilities(_LOGIT_OF_A_LABEL * (slots[:, None] == np.arange(classes)), "logits")


def slots(labels: Any, classes: np.ndarray) -> np.ndarray:
    """The place `[n]` of each of a model's `labels` among its `classes`."""
    matches = np.reshape(labels, (-1, 1)) == classes
    if not (known := matches.any(1)).all():
        raise InputError(
            f"The model answers {np.ravel(labels).tolist()[known.argmin()]!r}, which is none of "
            "the classes of its scores. Wrap it with from_function."
        )
    return matches.argmax(1)


def narrowed(probs: np.ndarray) -> np.ndarray:
    """Probabilities `[n, c]` in float32. A winner that rounding would tie stays the winner."""
    return probs if probs.dtype == np.float32 else favouring(probs.astype("f"), probs.argmax(1))


def favouring(probs: Any, winners: Any) -> Any:
    """NumPy or JAX float32 `probs` `[n, c]`, with each row's largest moved to its `winners`."""
    xp, leaders = probs.__array_namespace__(), probs.argmax(1)
    if xp is np and (leaders == winners).all():
        return probs
    leads, wins = (slots[:, None] == np.arange(probs.shape[1]) for slots in (leaders, winners))
    best, own = (xp.where(mask, probs, 0).sum(1, keepdims=True) for mask in (leads, wins))
    return xp.where(leads == wins, probs, xp.where(wins, best * np.float32(1 + 2**-23), own))
