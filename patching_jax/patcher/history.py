"""What a `Patcher` tells about itself."""

from typing import NamedTuple

import numpy as np

RECENT_ROWS = 500


class Event(NamedTuple):
    """Something that happened in the stream.

    Attributes:
        kind: `"drift"`, `"return"`, `"new_class"`, `"layer"`, `"rollback"` or `"shift"`.
        row: Where it happened, counted from 0 among the labelled rows. A change is found some
            rows after it begins, so its row may lie in an earlier batch. A shift is at the row
            that raised the alarm, counted among the observed rows.
        detail: A sentence for a log.
    """

    kind: str
    row: int
    detail: str


class Status(NamedTuple):
    """How a `Patcher` is doing. Each row is scored before its batch is learned from.

    Attributes:
        rows: The labelled rows so far.
        accuracy: The share of them that it got right; None before the first.
        base_accuracy: The same for the base alone.
        recent_accuracy: The share of the last 500.
        recent_base_accuracy: The same for the base alone.
        patched: False while the answers are exactly the base's.
        concept: The active concept. The stream starts in concept 0.
        layer: The engagement layer, or the leading one while several are on trial.
    """

    rows: int
    accuracy: float | None
    base_accuracy: float | None
    recent_accuracy: float | None
    recent_base_accuracy: float | None
    patched: bool
    concept: int
    layer: str | None


class Tally(NamedTuple):
    """Right answers: their counts, and for the latest rows `recent` and their `weights` `[n]`.

    `recent` is `[n, 2]` bool, for the patcher and the base.
    """

    rows: int = 0
    right: int = 0
    base_right: int = 0
    recent: np.ndarray = np.zeros((0, 2), bool)
    weights: np.ndarray = np.zeros(0, np.float32)

    def add(self, right: np.ndarray, base_right: np.ndarray, weights: np.ndarray) -> "Tally":
        """The tally after further rows, each `[n]`."""
        return Tally(
            self.rows + len(right),
            self.right + int(right.sum()),
            self.base_right + int(base_right.sum()),
            np.concatenate([self.recent, np.stack([right, base_right], 1)])[-RECENT_ROWS:],
            np.concatenate([self.weights, weights])[-RECENT_ROWS:],
        )

    def status(self, patched: bool, concept: int, layer: str | None) -> Status:
        """The tally as accuracies, beside the rest of a `Status`."""
        if not self.rows:
            return Status(0, None, None, None, None, patched, concept, layer)
        accuracy, base = self.right / self.rows, self.base_right / self.rows
        recent, recent_base = self.recent.mean(0).tolist()
        return Status(self.rows, accuracy, base, recent, recent_base, patched, concept, layer)
