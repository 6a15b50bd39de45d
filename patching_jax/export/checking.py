"""Refuses an export unless it answers as the patcher does."""

import numpy as np

from patching_jax.bases.encoding import Encoded
from patching_jax.core.errors import InputError
from patching_jax.export import answers
from patching_jax.patcher.state import PatcherState

TOLERANCE = 1e-4
_ROUNDINGS = np.geomspace(1e-7, 1e-5, 256, dtype=np.float32)[:, None]
_MOST_ON_EDGE = 0.02


def compare(
    state: PatcherState, encoded: Encoded, labels: np.ndarray, probs: np.ndarray
) -> tuple[float, int]:
    """The largest difference from the patcher's probabilities, and the rows on an edge.

    Trees, neighbours and routing decide by thresholds. A row lies on an edge if the patcher
    itself gives the export's answer once the features are rounded otherwise.
    """
    expected, most = answers.of(state, encoded).probs, _MOST_ON_EDGE * len(probs)
    # Rounding may take a row across the threshold of a model that is part of the file.
    if np.sum(labels != np.take(state.classes, state.labels(probs, encoded.labels))) > most:
        raise InputError("The export would not give the patcher's classes.")
    errors = np.abs(probs - expected).max(1)
    (wrong,) = np.nonzero(~(errors <= TOLERANCE))
    if len(wrong) > 1 + most or not all(
        _on_edge(state, encoded.part(slice(row, row + 1)), probs[row]) for row in wrong
    ):
        raise InputError(
            f"The export would not be exact: on {len(wrong):,} of {len(errors):,} rows, its "
            f"probabilities differ from the patcher's by up to {errors.max():.1e}."
        )
    return float(np.delete(errors, wrong).max(initial=0)), len(wrong)


def _on_edge(state: PatcherState, row: Encoded, served: np.ndarray) -> bool:
    random = np.random.default_rng(0)

    def rounded(values: np.ndarray) -> np.ndarray:
        noise = random.uniform(-1, 1, (len(_ROUNDINGS), values.shape[1])).astype(np.float32)
        size = np.abs(values) + np.abs(values).mean() * (values != 0)
        return values + _ROUNDINGS * noise * size

    features = {layer: rounded(values) for layer, values in row.features.items()}
    nearby = answers.of(state, Encoded(features, row.probs.repeat(len(_ROUNDINGS), 0))).probs
    return bool(np.any(np.abs(nearby - served).max(1) <= TOLERANCE))
