"""A layer's values as one vector a row, with wide maps averaged down to a size that fits."""

import itertools
import math
from typing import Any

POOLED_WIDTH = 4096
MAX_FEATURES = 32_768


def to_features(values: Any) -> Any:
    """NumPy or JAX values `[n, *positions, channels]` as float32 features `[n, d]`.

    A map wider than `POOLED_WIDTH` is averaged over the finest grid that is not, or over all its
    positions if the channels alone are wider.
    """
    xp = values.__array_namespace__()
    values = values.astype("float32")
    positions, channels = values.shape[1:-1], values.shape[-1]
    for axis, cells in enumerate(_grid(positions, channels), start=1):
        if cells < values.shape[axis]:
            edges = [cell * values.shape[axis] // cells for cell in range(cells + 1)]
            before = (slice(None),) * axis
            windows = [values[(*before, slice(a, b))] for a, b in itertools.pairwise(edges)]
            values = xp.stack([window.mean(axis) for window in windows], axis=axis)
    return values.reshape(len(values), -1)


def channels_last(values: Any, usually_first: bool) -> Any:
    """Maps `[n, ...]` of unknown layout with their channels last. Square sides give it away."""
    first = usually_first
    if values.ndim > 3 and values.shape[1] != values.shape[-1]:
        first = {values.shape[1]: False, values.shape[-1]: True}.get(values.shape[2], first)
    return values.transpose(0, *range(2, values.ndim), 1) if first else values


def _grid(positions: tuple[int, ...], channels: int) -> tuple[int, ...]:
    for cells in range(min(max(positions, default=1), POOLED_WIDTH), 0, -1):
        grid = tuple(min(cells, size) for size in positions)
        if math.prod(grid) * channels <= POOLED_WIDTH:
            break
    return grid
