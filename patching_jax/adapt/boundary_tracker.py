"""`BoundaryTracker`: follows a drifting linear boundary through a user's time-stamped rows."""

import numbers
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd

from patching_jax import validation
from patching_jax.adapt import likelihood, motion, online, selection
from patching_jax.adapt.clock import Clock
from patching_jax.adapt.standardiser import Standardiser
from patching_jax.classes import Label, check_labels, to_slots
from patching_jax.errors import InputError, check_choice
from patching_jax.storage import state, trees
from patching_jax.times import check_times
from patching_jax.validation import Layout

_KIND = "BoundaryTracker"
_MODELS: dict[str, Any] = {"tracker": online.Tracking, "adapt": online.Projecting}
_MAX_BYTES = 2**30
_in_float32 = jax.enable_x64(False)  # So answers and files do not depend on the caller's setting.

# What a file calls the leaves of the standardiser and of each model, in order.
_SCALE_ARRAYS = [f"frame/{name}" for name in ("rows", "mean", "spread", "basis", "strengths")]
_FILTER_ARRAYS = ("mean", "covariance", "log_weights", "noise", "deficit")
_MODEL_ARRAYS = {
    "tracker": [f"model/state/{name}" for name in _FILTER_ARRAYS],
    "adapt": [f"model/{name}" for name in ("x", "labels", "times", "prior", "boundaries")],
}


class _Learned(NamedTuple):
    layout: Layout
    classes: tuple[Label, ...]
    dated: bool
    clock: Clock
    scale: Standardiser
    model: online.Tracking | online.Projecting


class BoundaryTracker:
    """A linear classifier that forecasts where its boundary is going.

    Features need no scaling. A time is a number in any unit or a date, either one for all rows of
    a call or one for each. A call that raises an `InputError` changes nothing.

    Args:
        method: `"tracker"`, or `"adapt"` for the method of Won, Jansen and Carbonell.
        seed: Fixes the order in which a batch is learned, and the first queries.
        max_dims: Rows with more features are cut to this many principal directions.
    """

    def __init__(self, method: str = "tracker", seed: int = 0, max_dims: int = 128) -> None:
        check_choice("method", method, _MODELS)
        self._method = method
        self._seed = _check_whole("seed", seed, least=0)
        self._max_dims = _check_whole("max_dims", max_dims, least=1)
        self._learned: _Learned | None = None
        self._origin: state.Origin | None = None

    def __repr__(self) -> str:
        return f"{_KIND}(method={self._method!r}, seed={self._seed}, max_dims={self._max_dims})"

    @property
    def classes_(self) -> np.ndarray:
        """The classes seen so far, sorted. They are the columns of `predict_proba`."""
        return np.sort(self._learned.classes if self._learned else [])

    @_in_float32
    def partial_fit(self, x: Any, y: Any, time: Any) -> Self:
        """Learns from the labels `y` of the rows `x`, which are no older than any before them."""
        learned = self._learned
        features, layout = self._check_features(x)
        labels = check_labels(y, len(features))
        slots, classes = to_slots(labels, learned.classes if learned else ())
        times, dated = self._check_times(time, len(features))
        if not len(features):
            return self
        if learned and times.min() < learned.clock.latest:
            raise InputError(
                f"The time {_show(times.min(), dated)} is before the latest one learned, "
                f"{_show(learned.clock.latest, dated)}. Give labels in the order of their times."
            )
        scale = learned.scale if learned else Standardiser.init(features.shape[1], self._max_dims)
        self._check_size(scale.parameters, len(classes))
        if learned is None:
            model = _MODELS[self._method].init(scale, len(classes))
            learned = _Learned(layout, classes, dated, Clock(times.min()), scale, model)
        learned = learned._replace(layout=layout, classes=classes)
        # A filter that meets one class after the other would take that for drift.
        shuffled = self._generator().permutation(len(features))
        for group in _by_time(times, shuffled):
            for start in range(0, len(group), online.BLOCK):
                rows = group[start : start + online.BLOCK]
                learned = _learn(learned, features[rows], slots[rows], float(times[rows[0]]))
        self._learned = learned
        return self

    def predict_proba(self, x: Any, time: Any = None) -> np.ndarray:
        """The probability `[n, classes]` of each of `classes_`; by default at the latest time."""
        features, _ = self._check_features(x)
        if (learned := self._learned) is None:
            raise InputError("The tracker has seen no labels. Call partial_fit first.")
        shape = (max(len(learned.classes), 2),)
        shares = self._ask(learned, learned.model.probabilities, features, time, shape)
        if len(learned.classes) == 1:
            return np.ones((len(features), 1))
        return shares[:, np.argsort(learned.classes)]

    def predict(self, x: Any, time: Any = None) -> np.ndarray:
        """The likeliest class `[n]` of each row at `time`, by default the latest time."""
        best = self.predict_proba(x, time).argmax(1)
        return self.classes_[best]

    def query(self, x: Any, budget: int, time: Any = None) -> np.ndarray:
        """The indices of the `budget` rows most worth labelling, best first and unlike each other.

        A budget larger than the pool gives all of it. The tracker is not changed.
        """
        features, _ = self._check_features(x)
        budget = min(_check_whole("The budget", budget, least=0), len(features))
        if (learned := self._learned) and len(learned.classes) > 1:
            acquisition = self._ask(learned, learned.model.acquisition, features, time)
        else:  # With no boundary yet, this noise makes the picks those of k-means++.
            self._check_times(time, len(features), optional=True)
            acquisition = self._generator().gumbel(size=len(features))
        if not budget:
            return np.zeros(0, np.intp)
        pool, _ = Standardiser.init(features.shape[1], features.shape[1]).update(features)
        return selection.spread_out(pool.apply(features), acquisition, budget)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the tracker to the file `path`, atomically."""
        meta: dict[str, Any] = {"method": self._method, "seed": self._seed}
        meta["max_dims"], arrays = self._max_dims, {}
        if learned := self._learned:
            meta |= {"layout": learned.layout, "classes": learned.classes}
            meta |= {"dated": learned.dated, "clock": learned.clock}
            names = _SCALE_ARRAYS + _MODEL_ARRAYS[self._method]
            arrays = dict(zip(names, jax.tree.leaves((learned.scale, learned.model)), strict=True))
        self._origin = state.save_after(self._origin, Path(path), _KIND, meta, arrays)

    @classmethod
    @_in_float32
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The tracker that `save` wrote to `path`. It goes on exactly as the saved one would."""
        meta, arrays, origin = state.load(Path(path), _KIND)
        loaded = cls(meta["method"], meta["seed"], meta["max_dims"])
        loaded._origin = origin
        if arrays:
            scale = Standardiser(*(arrays[name] for name in _SCALE_ARRAYS))
            classes, (latest, gaps, labels) = tuple(meta["classes"]), meta["clock"]
            like = jax.eval_shape(lambda: _MODELS[loaded._method].init(scale, len(classes)))
            names, (shapes, structure) = _MODEL_ARRAYS[loaded._method], jax.tree.flatten(like)
            if loaded._method == "tracker":  # Its shapes are fixed, so they are checked.
                arrays = trees.restore(dict(zip(names, shapes, strict=True)), arrays)
            model = jax.tree.unflatten(structure, [arrays[name] for name in names])
            layout, clock = Layout.from_json(meta["layout"]), Clock(latest, (*gaps,), (*labels,))
            loaded._learned = _Learned(layout, classes, meta["dated"], clock, scale, model)
        return loaded

    @_in_float32
    def _ask(
        self,
        learned: _Learned,
        question: Callable[[Standardiser, np.ndarray, float], np.ndarray],
        features: np.ndarray,
        time: Any,
        shape: tuple[int, ...] = (),
    ) -> np.ndarray:
        """The model's answers `[n, *shape]` to `question`, each row at its own time."""
        times, _ = self._check_times(time, len(features), optional=True)
        answers = np.zeros((len(features), *shape))
        for rows in _by_time(times, np.arange(len(features))):
            elapsed = _steps(learned.clock.steps_to(float(times[rows[0]])))
            answers[rows] = question(learned.scale, features[rows], elapsed)
        return answers

    def _check_features(self, x: Any) -> tuple[np.ndarray, Layout]:
        rows, layout = validation.check_rows(x, self._learned.layout if self._learned else Layout())
        if not len(rows):
            return np.zeros((0, 0)), layout
        validation.as_numbers(rows)  # Refuses text. Its float32 is too coarse for raw features.
        return np.asarray(rows, float).reshape(len(rows), -1), layout

    def _check_times(self, time: Any, rows: int, optional: bool = False) -> tuple[np.ndarray, bool]:
        """The time `[rows]` of each row, dates as seconds, and whether they were dates."""
        learned = self._learned
        if time is None and optional:
            return np.full(rows, learned.clock.latest if learned else 0.0), False
        return check_times(time, rows, learned.dated if learned else None)

    def _check_size(self, parameters: int, classes: int) -> None:
        cells = likelihood.scores_for(classes) * (len(motion.PLACE) * parameters) ** 2
        size = 4 * len(motion.MOTIONS) * cells
        if self._method == "tracker" and size > _MAX_BYTES:
            fits = int(parameters * (_MAX_BYTES / size) ** 0.5) - 1
            raise InputError(
                f"{classes} classes in {parameters - 1} dimensions need {size / 2**30:.1f} GiB. "
                f"Use a tracker with max_dims={fits} or less."
            )

    def _generator(self) -> np.random.Generator:
        rows = int(self._learned.scale.rows) if self._learned else 0
        return np.random.default_rng([self._seed, rows])


def _learn(learned: _Learned, x: np.ndarray, labels: np.ndarray, time: float) -> _Learned:
    before, clock = learned.clock, learned.clock.at(time, len(x))
    elapsed = _steps(-clock.steps_to(before.latest))
    stretch = clock.step() / before.step() if before.gaps else 1.0
    scale, change = learned.scale.update(x)
    block = online.Block(x, labels, len(learned.classes), scale, change, elapsed, stretch)
    return learned._replace(clock=clock, scale=scale, model=learned.model.learn(block))


def _steps(elapsed: float) -> float:
    return float(np.clip(elapsed, -online.MAX_STEPS, online.MAX_STEPS))


def _by_time(times: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """`rows` in groups of equal time, oldest first, each in the order given."""
    rows = rows[np.argsort(times[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(times[rows])) + 1) if len(rows) else []


def _show(time: float, dated: bool) -> str:
    return str(pd.Timestamp(time, unit="s", tz="UTC") if dated else float(time))


def _check_whole(what: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number, {least} or more, not {value!r}.")
    return int(value)
