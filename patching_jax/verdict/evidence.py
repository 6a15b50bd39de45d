"""What two models said of the same labelled rows."""

from typing import NamedTuple

import numpy as np


class Said(NamedTuple):
    """A model's `probs` `[n, c]`, and its `labels` `[n]`, which need not be the likeliest."""

    probs: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Said":
        """What it said of `rows`."""
        return Said(self.probs[rows], self.labels[rows])


class Evidence(NamedTuple):
    """Labelled rows in the order of time, the oldest first. Classes are numbers below `c`.

    Attributes:
        truth: `[n]`, the labels.
        weights: `[n]`, how much each row counts.
        period: `[n]`, the number of the delivery that labelled each row.
        time: `[n]`, NaN where there is none.
        base: What the base said.
        patch: What the patch said, before it had learned anything of a row's period.
    """

    truth: np.ndarray
    weights: np.ndarray
    period: np.ndarray
    time: np.ndarray
    base: Said
    patch: Said

    @property
    def rows(self) -> int:
        """How many rows there are."""
        return len(self.truth)

    def take(self, rows: np.ndarray | slice) -> "Evidence":
        """The evidence of `rows`."""
        columns = self.truth[rows], self.weights[rows], self.period[rows], self.time[rows]
        return Evidence(*columns, self.base.take(rows), self.patch.take(rows))


def plain(truth: np.ndarray, base: Said, patch: Said, period: np.ndarray | int = 0) -> Evidence:
    """Evidence whose rows count alike and have no time."""
    n = len(truth)
    return Evidence(truth, np.ones(n), np.broadcast_to(period, n), np.full(n, np.nan), base, patch)
