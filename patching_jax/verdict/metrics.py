"""The metrics that a user can choose, and how much each row moves them.

A row's influence is the change in a score, to first order, that comes of the row being there. The
influences sum to zero, and their spread gives a standard error for any metric by one method.
"""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from patching_jax.core.errors import InputError, check_choice
from patching_jax.verdict.evidence import Evidence, Said

# A class that is yet to be learned has the probability 0, and must not make the loss infinite.
LEAST_PROBABILITY = 1e-4
NAMES = ("accuracy", "balanced_accuracy", "f1", "auc", "log_loss", "precision_at_K")
_TITLES = {"f1": "F1", "auc": "AUC"}
_TOP = re.compile(r"precision_at_([1-9][0-9]*)")


class Influence(NamedTuple):
    """The influence of the `rows` `[n]` on a score, and its `step` if one answer changes."""

    rows: np.ndarray
    step: float


@dataclasses.dataclass(frozen=True)
class Metric:
    """A score of answers, in percent but for the log loss.

    Attributes:
        name: One of `NAMES`, with a number for K.
        positive: The class that F1, AUC and precision are about. By default it is the second of
            two; over more classes, F1 and AUC are the means of each class against the rest.
    """

    name: str = "accuracy"
    positive: int | None = None

    def __post_init__(self) -> None:
        if str(self.name).startswith("precision_at") and not self.top:
            raise InputError(f"Write {self.name!r} with a number of rows, as in precision_at_100.")
        check_choice("metric", NAMES[-1] if self.top else self.name, NAMES)

    @property
    def top(self) -> int:
        """The K of `precision_at_K`; 0 for the other metrics."""
        return int(found[1]) if (found := _TOP.fullmatch(str(self.name))) else 0

    @property
    def title(self) -> str:
        """The name in a sentence."""
        return _TITLES.get(self.name, self.name.replace("_", " "))

    @property
    def heading(self) -> str:
        """The name above a column or beside an axis."""
        return self.title + " (%)" * (not self.is_loss)

    @property
    def is_loss(self) -> bool:
        """Whether it is the log loss, which is no percentage, and better when lower."""
        return self.name == "log_loss"

    @property
    def unit(self) -> str:
        """What follows a score."""
        return "" if self.is_loss else "%"

    @property
    def scale(self) -> int:
        """What turns a mean over rows into a score."""
        return 1 if self.is_loss else 100

    @property
    def positive_class(self) -> int:
        """`positive`, or else the second class."""
        return 1 if self.positive is None else self.positive

    def show(self, value: float, sign: str = "") -> str:
        """A score as text without its unit. With the `sign` "+", a gain."""
        return "n/a" if np.isnan(value) else f"{value:{sign}z.{3 if self.is_loss else 1}f}"

    def check(self, classes: int) -> None:
        """Refuses a number of classes for which the metric has no meaning."""
        if self.top and self.positive is None and classes > 2:
            raise InputError(f"With {classes} classes, {self.name} needs the `positive` class.")

    def score(self, evidence: Evidence, said: Said) -> float:
        """The score of what was `said` of the rows of `evidence`; NaN if they cannot give one."""
        means = [np.average(v, weights=w) for v, w in self._means(evidence, said)]
        return self.scale * float(np.mean(means)) if means else np.nan

    def influence(self, evidence: Evidence, said: Said) -> Influence:
        """How the rows move `score`, in its unit. All weights must be above zero."""
        rows, steps = np.zeros(evidence.rows), []
        for values, weights in self._means(evidence, said):
            shares = weights / weights.sum()
            rows += shares * (values - shares @ values)
            steps.append(shares.max())
        # A class's AUC is each of its two means, so a row moves it in full.
        scale = self.scale * (2 if self.name == "auc" else 1) / max(len(steps), 1)
        return Influence(scale * rows, scale * max(steps, default=np.nan))

    def _means(self, evidence: Evidence, said: Said) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The values `[n]` and weights `[n]` of the means over rows whose mean the score is."""
        self.check(said.probs.shape[1])
        truth, weights = evidence.truth, evidence.weights
        classes = np.unique(truth[weights > 0])
        if len(classes) < (2 if self.name == "auc" else 1):
            return
        if self.name in ("f1", "auc") and (self.positive is not None or said.probs.shape[1] <= 2):
            classes = classes[classes == self.positive_class]
        if self.name == "auc":
            for c in classes:
                yield from _ranks(truth == c, said.probs[:, c], weights)
        elif self.name == "f1":
            counts = (1.0 * (truth == c) + (said.labels == c) for c in classes)
            yield from ((count == 2, weights * count) for count in counts)
        elif self.name == "balanced_accuracy":
            yield from ((said.labels == c, weights * (truth == c)) for c in classes)
        elif self.is_loss:
            given = said.probs[np.arange(len(truth)), truth].astype(float)
            yield -np.log(given.clip(LEAST_PROBABILITY)), weights
        elif self.top:
            order = np.lexsort([-said.probs[:, self.positive_class], weights == 0, evidence.period])
            periods, chosen = evidence.period[order], np.zeros(len(truth), bool)
            chosen[order] = np.arange(len(truth)) - np.searchsorted(periods, periods) < self.top
            yield truth == self.positive_class, weights * chosen
        else:
            yield said.labels == truth, weights


def confusion(truth: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """`[classes, classes]`: how often each of the answers `labels` was given, by the `truth`."""
    pairs = truth.astype(int) * classes + labels
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def _ranks(member: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Iterator[tuple]:
    """The share of the other side that each row ranks rightly against (DeLong et al., 1988)."""
    levels, level = np.unique(scores, return_inverse=True)
    for side in (member, ~member):
        at = np.bincount(level, weights * ~side, len(levels))
        below = (at.cumsum() - at / 2)[level] / at.sum()
        yield below if side is member else 1 - below, weights * side
