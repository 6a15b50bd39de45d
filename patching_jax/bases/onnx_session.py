"""onnxruntime, as an ONNX base, the check of an export and an MLflow model all run it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from patching_jax.core import padding
from patching_jax.core.errors import InputError

Feed = dict[str, np.ndarray]


def start(model: bytes | Path, weights: Mapping[str, Any] | None = None, gpu: bool = False) -> Any:
    """A session on a `model`, with the content of any files of `weights`, by name."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised; printing them too is noise.
    # Idle threads would otherwise spin on the cores that JAX needs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if weights:
        files = list(weights), list(weights.values()), list(map(len, weights.values()))
        options.add_external_initializers_from_files_in_memory(*files)
    cuda = {"CUDAExecutionProvider"}.intersection(onnxruntime.get_available_providers())
    try:
        return onnxruntime.InferenceSession(
            model, options, [*cuda] * gpu + ["CPUExecutionProvider"]
        )
    except Exception as error:  # onnxruntime's errors share no narrower class.
        raise InputError(f"onnxruntime cannot run the model: {error}") from error


def run(session: Any, names: Sequence[str], feed: Feed, most: int | None = None) -> list[Any]:
    """The values `names`, for `most` rows at once, or as many as the graph has fixed."""
    count, fixed = len(next(iter(feed.values()))), session.get_inputs()[0].shape[0]
    fixed = fixed if isinstance(fixed, int) and fixed > 0 else None
    size, blocks = fixed or min(most or count, count), []
    try:
        if size == count:
            return session.run(names, feed)
        for piece in padding.pieces(count, size):
            rows = np.arange(piece.start, piece.start + fixed if fixed else piece.stop)
            block = {name: cells.take(rows, 0, mode="clip") for name, cells in feed.items()}
            blocks.append(session.run(names, block))
            if any(len(value) != len(rows) for value in blocks[-1]):
                raise ValueError(f"not all of {names} hold numbers for each row")
    except Exception as error:
        raise InputError(f"onnxruntime cannot run the model on these rows: {error}") from error
    return [np.concatenate(parts)[:count] for parts in zip(*blocks, strict=True)]
