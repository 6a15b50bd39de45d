"""A model's output as class probabilities."""

from typing import Any

from patching_jax.errors import InputError, check_choice

_KINDS = ("auto", "logits", "probabilities")


def check_kind(kind: str) -> str:
    """`kind`, if it is a valid value of a base's `output` argument."""
    check_choice("kind of output", kind, _KINDS)
    return kind


def to_probabilities(output: Any, kind: str) -> Any:
    """A NumPy or JAX output `[n, c]` as probabilities. One number a row stands for two classes.

    With `kind="auto"`, rows that are already distributions are kept and the others are logits.
    """
    xp = output.__array_namespace__()
    if output.ndim == 0 or sum(size > 1 for size in output.shape[1:]) > 1:
        raise InputError(f"The base's output has the shape {list(output.shape)}, not [rows, c].")
    tolerance = 1e-4 if output.dtype.itemsize >= 4 else 2e-2
    output = output.reshape(len(output), -1).astype("float32")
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
