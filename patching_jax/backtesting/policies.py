"""The ways of keeping a model in service. Each answers rows, and is told which have labels now."""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from patching_jax.backtesting import training
from patching_jax.backtesting.history import History
from patching_jax.bases import encoding
from patching_jax.bases.protocol import Base
from patching_jax.bases.sklearn_base import from_sklearn
from patching_jax.core import validation
from patching_jax.core.classes import Label, to_slots
from patching_jax.shell.patcher import Patcher
from patching_jax.verdict.evidence import Said
from patching_jax.verdict.metrics import LEAST_PROBABILITY

_PRIOR = 1.0  # The pull of a recalibration towards none, in rows.


class Service(NamedTuple):
    """What all policies share.

    Attributes:
        history: The rows. A policy reads no label but those of the rows that `learn` names.
        threshold: The probability from which the `positive` class is answered, if one is set.
        positive: Its slot.
        outputs: The classes of a base that was given. A model that is trained here names its own.
    """

    history: History
    threshold: float | None
    positive: int
    outputs: tuple[Label, ...]

    def said(self, classes: Any, probs: np.ndarray, labels: np.ndarray) -> Said:
        """In the history's slots, `probs` `[n, c]` and `labels` `[n]` that are among `classes`."""
        slots, _ = to_slots(list(classes), self.history.classes)
        placed = np.zeros((len(probs), len(self.history.classes)), np.float32)
        placed[:, slots] = probs
        if self.threshold is None:
            return Said(placed, slots[labels])
        flagged = placed[:, self.positive] >= self.threshold
        return Said(placed, np.where(flagged, self.positive, 1 - self.positive))


class Frozen:
    """The model as it was deployed. The other policies start as this one."""

    def __init__(self, service: Service, base: Base) -> None:
        self.service, self.history, self.base = service, service.history, base

    @property
    def classes(self) -> tuple[Label, ...]:
        """The class of each of the base's outputs."""
        return self.service.outputs or self.base.classes or ()

    def learn(self, period: int, rows: slice) -> None:
        """Takes the labels of the `rows` of `period`. Periods come in order."""

    def answer(self, rows: slice) -> tuple[Any, np.ndarray, np.ndarray]:
        """Its classes, and among those the probabilities `[n, c]` and labels `[n]` of `rows`."""
        x = validation.as_rows(self.history.rows(rows), self.base.columns)
        found = encoding.encode(self.base, x, [], rows.start)
        return self.classes, found.probs, found.labels


class Recalibrated(Frozen):
    """The model under a temperature and a bias for each class: for two, Platt's scaling."""

    def __init__(self, service: Service, base: Base) -> None:
        super().__init__(service, base)
        self._logits = np.zeros((len(self.history.truth), len(self.classes)))
        self._first, self._fitted = len(self._logits), np.zeros(0)

    def learn(self, period: int, rows: slice) -> None:
        self._first, history = min(self._first, rows.start), self.history
        known, (slots, _) = slice(self._first, rows.stop), to_slots(self.classes, history.classes)
        # Rows of a class that the model lacks have no output to fit.
        usable, truth = np.nonzero(history.truth[known, None] == slots)
        weights = training.weights(history, known)[usable]
        self._fitted = _calibrate(self._logits[known][usable], truth, weights)

    def answer(self, rows: slice) -> tuple[Any, np.ndarray, np.ndarray]:
        classes, probs, labels = super().answer(rows)
        self._logits[rows] = np.log(probs.clip(LEAST_PROBABILITY**2))
        if len(self._fitted):
            probs = special.softmax(_scaled(self._fitted, self._logits[rows]), axis=1)
            own = self.base.threshold
            if not self.base.own_rule:  # No probability can tell what such a model would answer.
                labels = probs.argmax(axis=1) if own is None else 1 * (probs[:, 1] >= own)
        return classes, probs, labels


class Patched(Frozen):
    """The model behind a default `Patcher`, which gets one `partial_fit` for each period."""

    patcher: Patcher | None = None

    def learn(self, period: int, rows: slice) -> None:
        history, threshold, positive, _ = self.service
        if self.patcher is None:
            flagged = None if threshold is None else history.classes[positive]
            self.patcher = Patcher(self.base, self.classes, threshold=threshold, positive=flagged)
        ids = np.arange(rows.start, rows.stop)
        time = history.time.values[rows] if history.time else ids
        weights = None if history.weights is None else history.weights[rows]
        x, y = history.rows(rows), history.labels(rows)
        self.patcher.partial_fit(x, y, sample_weight=weights, time=time, ids=ids)

    def answer(self, rows: slice) -> tuple[Any, np.ndarray, np.ndarray]:
        if self.patcher is None:
            return super().answer(rows)
        answers = self.patcher.answer(self.history.rows(rows))
        return self.patcher.classes_.tolist(), answers.probs, answers.labels


class Retrained(Frozen):
    """A clone of `model`, fitted to all labelled rows whenever `every` more periods have labels.

    Attributes:
        weighted: Whether the model takes weights.
        until: Where the rows end that the present model was retrained on.
    """

    def __init__(self, service: Service, base: Base, model: Any, every: int) -> None:
        super().__init__(service, base)
        self._model, self._every, self._rounds = model, every, 0
        self.weighted, self.until = bool(training.weight_keyword(model)), 0

    def learn(self, period: int, rows: slice) -> None:
        if (rounds := (period + 1) // self._every) > self._rounds:
            self._rounds = rounds
            fitted, self.weighted = training.fit(self._model, self.history, rows.stop, True)
            self.base, self.until = from_sklearn(fitted), rows.stop


class RetrainedPatched(Patched):
    """The latest model of `retrained`, with a patch that learns the labels that came since."""

    def __init__(self, retrained: Retrained) -> None:
        super().__init__(retrained.service, retrained.base)
        self._retrained = retrained

    def learn(self, period: int, rows: slice) -> None:
        if self.base is not self._retrained.base:
            self.base, self.patcher = self._retrained.base, None
        if rows.start >= self._retrained.until:
            super().learn(period, rows)


def _scaled(parameters: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return logits * np.exp(parameters[0]) + parameters[1:]


def _calibrate(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The log of the inverse temperature, and the biases `[c]`, of the least weighted log loss."""
    at_label, total = (np.arange(len(truth)), truth), _PRIOR + weights.sum()

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probs = special.log_softmax(_scaled(parameters, logits), axis=1)
        errors = np.exp(log_probs) * weights[:, None]
        errors[at_label] -= weights
        slope = np.append(np.exp(parameters[0]) * np.sum(errors * logits), errors.sum(axis=0))
        value = _PRIOR * parameters @ parameters / 2 - weights @ log_probs[at_label]
        return value / total, (slope + _PRIOR * parameters) / total

    return optimize.minimize(loss, np.zeros(1 + logits.shape[1]), jac=True, method="L-BFGS-B").x
