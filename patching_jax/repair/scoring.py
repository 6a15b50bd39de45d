"""The scores of the base and of the repaired model, gathered batch by batch."""

import array
from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from patching_jax.report.repair import Finding, Scorecard

# A class that is yet to be learned has the probability 0, and must not make the loss infinite.
LEAST_PROBABILITY = 1e-4


class Tally:
    """Counts for two methods, the base first. With two classes it keeps each score, for the AUC."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._confusion = np.zeros((2, len(classes), len(classes)), np.int64)
        self._loss = np.zeros(2)
        self._batches, self._ranked = array.array("q"), array.array("f")

    def add(self, size: int, truth: np.ndarray, probs: np.ndarray) -> None:
        """Scores a batch of `size` rows by its labels `truth` `[n]` and `probs` `[2, n, c]`."""
        answers = probs.argmax(axis=2)
        np.add.at(self._confusion, (np.arange(2)[:, None], truth, answers), 1)
        self._loss -= np.log(probs[:, np.arange(len(truth)), truth].clip(LEAST_PROBABILITY)).sum(1)
        self._batches.extend([size, len(truth), *(answers == truth).sum(axis=1)])
        if len(self._classes) == 2:
            self._ranked.extend(np.column_stack([truth, *probs[:, :, 1]]).flat)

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
        scores = {
            "log_loss": self._loss / max(totals.sum(), 1),
            "balanced_acc": 100 * (self._confusion[:, present, present] / totals[present]).mean(1),
        }
        if len(self._classes) == 2:
            truth, *ranked = np.frombuffer(self._ranked, np.float32).reshape(-1, 3).T
            areas = [roc_auc_score(truth, one) if len(present) == 2 else np.nan for one in ranked]
            scores["auc"] = 100 * np.array(areas)
        counts = start + sizes.cumsum(), labelled, np.stack(hits)
        return Scorecard(methods, *counts, self._classes, self._confusion, findings, scores, order)
