"""Learners that are not pure functions: River's, and scikit-learn's that have `partial_fit`.

They cannot be compiled, so a trial takes them through the same steps eagerly.
"""

import copy
import inspect
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import sklearn.base

from patching_jax.core import padding
from patching_jax.core.learner import Batch, Inputs, Learner, Prediction, route
from patching_jax.studies import streams
from patching_jax.studies.feeds import Feed


class Guest(NamedTuple):
    """A `model` of River or scikit-learn, and the name of its one method."""

    methods: tuple[str]
    model: Any

    def learner(self, feed: Feed, seed: int, delay: int) -> Learner:
        """One run of a copy of the model, whose labels come `delay` batches late.

        Its state counts the batches, to find their rows in `feed`.
        """
        of_river, size = hasattr(self.model, "learn_one"), feed.layout.batch_size
        model = (River if of_river else ScikitLearn)(self.model, feed.layout.classes, seed)
        take, present = feed.rows(seed, as_given=of_river), feed.labels(seed) >= 0

        def predict(time: int, inputs: Inputs) -> Prediction:
            probs = model.predict(take(time * size + np.flatnonzero(present[time])))
            padded = jnp.asarray(padding.pad_to(probs, size)[None])
            return route(inputs.base_probs, padded, jnp.array(True))

        def update(time: int, batch: Batch, key: Any) -> tuple[int, dict]:
            chosen, before = np.flatnonzero(batch.labelled), model.alarms
            if chosen.size:
                model.learn(take((time - delay) * size + chosen), np.asarray(batch.labels)[chosen])
            return time + 1, {"alarm": model.alarms - before}

        return Learner(self.methods, lambda *_: 0, predict, update)


def as_guest(entry: Any) -> Guest | None:
    """`entry` as a guest, if it is such a classifier or a pair of a name and one."""
    named = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[0], str)
    name, model = entry if named else (type(entry).__name__, entry)
    learns = hasattr(model, "learn_one") and hasattr(model, "predict_proba_one")
    if fit := getattr(model, "partial_fit", None):
        learns = "classes" in inspect.signature(fit).parameters
    return Guest((name,), model) if learns and not inspect.isclass(model) else None


class River:
    """A River classifier that takes batches. `alarms` counts the drifts that it has reported."""

    def __init__(self, model: Any, classes: int, seed: int) -> None:
        unseeded = getattr(model, "seed", 0) is None
        self._model = model.clone({"seed": seed}) if unseeded else copy.deepcopy(model)
        self._classes, self._counts = range(classes), hasattr(model, "n_drifts_detected")
        self.alarms = 0.0 if self._counts or hasattr(model, "drift_detector") else np.nan

    def predict(self, x: Any) -> np.ndarray:
        votes = np.array([self._vote(row) for row in streams.records(x)], float)
        votes += votes.sum(1, keepdims=True) == 0  # It has seen no label yet.
        return votes / votes.sum(1, keepdims=True)

    def learn(self, x: Any, y: np.ndarray) -> None:
        detector = getattr(self._model, "drift_detector", None)
        for row, label in zip(streams.records(x), y.tolist(), strict=True):
            self._model.learn_one(row, label)
            self.alarms += getattr(detector, "drift_detected", False)
        if self._counts:
            self.alarms = self._model.n_drifts_detected()

    def _vote(self, row: dict[Any, Any]) -> list[float]:
        try:
            vote = self._model.predict_proba_one(row)
        except NotImplementedError:
            vote = {self._model.predict_one(row): 1.0}
        return [vote.get(label, 0.0) for label in self._classes]


class ScikitLearn:
    """A classifier with `partial_fit`. Without `predict_proba`, it is certain."""

    alarms = np.nan

    def __init__(self, model: Any, classes: int, seed: int) -> None:
        self._model = sklearn.base.clone(model, safe=False)
        self._classes, self._started = classes, False
        if getattr(model, "random_state", 0) is None:
            self._model.random_state = seed

    def predict(self, x: np.ndarray) -> np.ndarray:
        if not self._started:
            return np.full((len(x), self._classes), 1 / self._classes)
        if hasattr(self._model, "predict_proba"):
            return np.nan_to_num(self._model.predict_proba(x), nan=1 / self._classes)
        return np.eye(self._classes)[self._model.predict(x)]

    def learn(self, x: np.ndarray, y: np.ndarray) -> None:
        self._model.partial_fit(x, y, classes=np.arange(self._classes))
        self._started = True
