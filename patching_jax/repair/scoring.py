"""The scores of the base and of the repaired model, gathered batch by batch."""

import array
from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from patching_jax.report.repair import Finding, Scorecard

# A class that is yet to be learned has the probability 0, and must not make the loss infinite.
LEAST_PROBABILITY = 1e-4
# For the AUC, scores are counted in steps of their logit, so memory does not grow with the rows.
_LARGEST_LOGIT, _STEPS = 24, 2**16


class Tally:
    """Counts for two methods, the base first."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._confusion = np.zeros((2, len(classes), len(classes)), np.int64)
        self._loss = np.zeros(2)
        self._batches = array.array("q")
        self._ranked = np.zeros((2, 2, _STEPS + 1), np.int64)

    @property
    def rows(self) -> int:
        """The rows scored so far."""
        return int(self._confusion[0].sum())

    def add(self, size: int, truth: np.ndarray, probs: np.ndarray) -> None:
        """Scores a batch of `size` rows by its labels `truth` `[n]` and `probs` `[2, n, c]`."""
        answers = probs.argmax(axis=2)
        np.add.at(self._confusion, (np.arange(2)[:, None], truth, answers), 1)
        self._loss -= np.log(probs[:, np.arange(len(truth)), truth].clip(LEAST_PROBABILITY)).sum(1)
        self._batches.extend([size, len(truth), *(answers == truth).sum(axis=1)])
        if len(self._classes) == 2:
            level = (logit(probs[:, :, 1].clip(0, 1)) / _LARGEST_LOGIT).clip(-1, 1)
            steps = ((level + 1) * _STEPS / 2).astype(int)
            np.add.at(self._ranked, (np.arange(2)[:, None], truth, steps), 1)

    def card(
        self,
        methods: tuple[str, str],
        start: int,
        findings: Sequence[Finding],
        order: np.ndarray | None,
    ) -> Scorecard:
        """The result of batches that began at the stream's position `start`."""
        sizes, labelled, *hits = np.array(self._batches).reshape(-1, 4).T
        totals = self._confusion[0].sum(axis=1)
        (present,) = np.nonzero(totals)
        recalls = self._confusion[:, present, present] / totals[present]
        scores = {
            "log_loss": self._loss / (self.rows or np.nan),
            "balanced_acc": 100 * recalls.sum(1) / (len(present) or np.nan),
        }
        if len(self._classes) == 2:
            first, second = self._ranked.swapaxes(0, 1)
            in_order = (second * (first.cumsum(axis=1) - first / 2)).sum(axis=1)
            scores["auc"] = 100 * in_order / (totals.prod() or np.nan)
        counts = start + sizes.cumsum(), labelled, np.stack(hits)
        return Scorecard(methods, *counts, self._classes, self._confusion, findings, scores, order)
