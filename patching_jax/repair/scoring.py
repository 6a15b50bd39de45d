"""The scores of the base and of the repaired model, gathered batch by batch."""

import numpy as np
from scipy.special import logit

from patching_jax.report.scorecard import Scores

# A class that is yet to be learned has the probability 0, and must not make the loss infinite.
LEAST_PROBABILITY = 1e-4
# For the AUC, scores are counted in steps of their logit, so memory does not grow with the rows.
_LARGEST_LOGIT, _STEPS, _LEAST_STEPS = 24, 2**16, 2**10
_BINS = 10
_METHODS = np.arange(2)[:, None]


class Tally:
    """Counts for two methods, the base first, on `classes` classes."""

    def __init__(self, classes: int) -> None:
        self._confusion = np.zeros((2, classes, classes), np.int64)
        self._flips = np.zeros((2, classes), np.int64)
        self._loss = np.zeros(2)
        self._bins = np.zeros((2, _BINS, 3))
        # Each class is ranked against the rest; of two, that is the same ranking twice.
        self._ranks = np.arange(classes)[1 if classes == 2 else 0 :]
        steps = max(_STEPS // len(self._ranks), _LEAST_STEPS)
        self._ranked = np.zeros((2, len(self._ranks), 2, steps + 1), np.int64)

    def add(self, truth: np.ndarray, probs: np.ndarray) -> "Tally":
        """Scores rows by their labels `truth` `[n]` and `probs` `[2, n, c]`."""
        answers, probs = probs.argmax(axis=2), probs.astype(np.float64).clip(0, 1)
        right = answers == truth
        np.add.at(self._confusion, (_METHODS, truth, answers), 1)
        np.add.at(self._flips, (_METHODS, truth), right & ~right[::-1])
        self._loss -= np.log(probs[:, np.arange(len(truth)), truth].clip(LEAST_PROBABILITY)).sum(1)
        said, came = (probs[..., 1], truth) if probs.shape[2] == 2 else (probs.max(axis=2), right)
        counted = np.stack(np.broadcast_arrays(1, said, came), axis=2)
        np.add.at(self._bins, (_METHODS, (said * _BINS).astype(int).clip(max=_BINS - 1)), counted)
        level = (logit(probs[..., self._ranks]) / _LARGEST_LOGIT).clip(-1, 1)
        steps = ((level + 1) * (self._ranked.shape[3] - 1) / 2).astype(int)
        member = (truth[:, None] == self._ranks).astype(int)
        ranks = np.arange(len(self._ranks))
        np.add.at(self._ranked, (_METHODS[..., None], ranks, member, steps), 1)
        return self

    def scores(self) -> Scores:
        """The scores so far; NaN where there are no rows for one."""
        totals = self._confusion[0].sum(axis=1)
        rows, (present,) = totals.sum() or np.nan, np.nonzero(totals)
        recalls = self._confusion[:, present, present] / totals[present]
        others, members = np.moveaxis(self._ranked, 2, 0)
        in_order = (members * (others.cumsum(axis=2) - others / 2)).sum(axis=2)
        pairs = (totals * (totals.sum() - totals))[self._ranks]
        aucs = in_order[:, pairs > 0] / pairs[pairs > 0]
        values = {
            "accuracy": 100 * self._confusion.trace(axis1=1, axis2=2) / rows,
            "balanced_acc": 100 * recalls.sum(axis=1) / (len(present) or np.nan),
            "auc": 100 * aucs.sum(axis=1) / (aucs.shape[1] or np.nan),
            "log_loss": self._loss / rows,
            "calibration": 100 * np.abs(self._bins[..., 1] - self._bins[..., 2]).sum(axis=1) / rows,
        }
        return Scores(values, self._confusion, self._flips, self._bins)
