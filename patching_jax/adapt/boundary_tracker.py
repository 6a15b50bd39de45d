"""`BoundaryTracker`: follows a drifting linear boundary through a user's time-stamped rows."""

import numbers
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from patching_jax.adapt import likelihood, motion, selection
from patching_jax.adapt.clock import Clock
from patching_jax.adapt.learned import Learned
from patching_jax.adapt.online import MODELS
from patching_jax.adapt.standardiser import Standardiser
from patching_jax.core import concurrency, validation
from patching_jax.core.classes import check_labels, to_slots
from patching_jax.core.errors import InputError, check_choice
from patching_jax.core.times import check_times
from patching_jax.core.validation import Layout
from patching_jax.storage import state

_KIND = "BoundaryTracker"
_MAX_BYTES = 2**30
_in_float32 = jax.enable_x64(False)  # So answers and files do not depend on the caller's setting.


class BoundaryTracker:
    """A linear classifier that forecasts where its boundary is going.

    Features need no scaling. A time is a number in any unit or a date, either one for all rows of
    a call or one for each. A call that raises an `InputError` changes nothing.

    Args:
        method: `"tracker"`, or `"adapt"` for the method of Won, Jansen and Carbonell.
            `"tracker_still"` and `"baseline"` are the same two without their forecasts.
        seed: Fixes the order in which a batch is learned, and the first queries.
        max_dims: Rows with more features are cut to this many principal directions.
    """

    def __init__(self, method: str = "tracker", seed: int = 0, max_dims: int = 128) -> None:
        check_choice("method", method, MODELS)
        self._method = method
        self._seed = _check_whole("seed", seed, least=0)
        self._max_dims = _check_whole("max_dims", max_dims, least=1)
        self._learned: Learned | None = None
        self._origin: state.Origin | None = None
        self._lock = concurrency.Lock()

    def __repr__(self) -> str:
        return f"{_KIND}(method={self._method!r}, seed={self._seed}, max_dims={self._max_dims})"

    @property
    def classes_(self) -> np.ndarray:
        """The classes seen so far, sorted. They are the columns of `predict_proba`."""
        return np.sort(self._learned.classes if self._learned else [])

    @concurrency.exclusive
    @_in_float32
    def partial_fit(self, x: Any, y: Any, time: Any) -> Self:
        """Learns from the labels `y` of the rows `x`, which are no older than any before them.

        After a leap in time, rows dated before it are set aside, with a warning. Once they
        outweigh the rows since the leap, that was a slip, and the tracker goes on from them.
        """
        concurrency.refuse_fork()
        features, layout = self._check_features(x)
        labels = check_labels(y, len(features))
        times, dated = self._check_times(time, len(features))
        if not len(features):
            return self
        learned, call = self._learned, (features, labels, times, dated, layout)
        if learned and times.min() < learned.clock.latest:
            learned, note = learned.turn_back(times, lambda past: self._fit(past, *call))
            warnings.warn(note, stacklevel=4)
            self._learned = learned
        else:
            self._learned = self._fit(learned, *call)
        return self

    def predict_proba(self, x: Any, time: Any = None) -> np.ndarray:
        """The probability `[n, classes]` of each of `classes_`; by default at the latest time."""
        return self._probabilities(self._learned, x, time)

    def predict(self, x: Any, time: Any = None) -> np.ndarray:
        """The likeliest class `[n]` of each row at `time`, by default the latest time."""
        learned = self._learned  # Another thread may add a class meanwhile.
        best = self._probabilities(learned, x, time).argmax(1)
        return np.sort(learned.classes if learned else [])[best]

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
            acquisition = self._generator(learned).gumbel(size=len(features))
        if not budget:
            return np.zeros(0, np.intp)
        pool, _ = Standardiser.init(features.shape[1], features.shape[1]).update(features)
        return selection.spread_out(pool.apply(features), acquisition, budget)

    @concurrency.exclusive
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the tracker to the file `path`, atomically."""
        meta: dict[str, Any] = {"method": self._method, "seed": self._seed}
        learned, arrays = self._learned.stored() if self._learned else ({}, {})
        meta |= {"max_dims": self._max_dims, **learned}
        self._origin = state.save_after(self._origin, Path(path), _KIND, meta, arrays)

    @classmethod
    @_in_float32
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The tracker that `save` wrote to `path`. It goes on exactly as the saved one would."""
        concurrency.refuse_fork()
        meta, arrays, origin = state.load(Path(path), _KIND)
        loaded = cls(meta["method"], meta["seed"], meta["max_dims"])
        loaded._origin = origin
        if arrays:
            loaded._learned = Learned.restore(MODELS[loaded._method], meta, arrays)
        return loaded

    def _fit(
        self,
        learned: Learned | None,
        features: np.ndarray,
        labels: Any,
        times: np.ndarray,
        dated: bool,
        layout: Layout,
    ) -> Learned:
        slots, classes = to_slots(labels, learned.classes if learned else ())
        scale = learned.scale if learned else Standardiser.init(features.shape[1], self._max_dims)
        self._check_size(scale.parameters, len(classes))
        if learned is None:
            model = MODELS[self._method].init(scale, len(classes))
            learned = Learned(layout, classes, dated, Clock(times.min()), scale, model)
        learned = learned._replace(layout=layout, classes=classes)
        # A filter that meets one class after the other would take that for drift.
        shuffled = self._generator(learned).permutation(len(features))
        for rows in _by_time(times, shuffled):
            learned = learned.learn(features[rows], slots[rows], float(times[rows[0]]))
        return learned

    def _probabilities(self, learned: Learned | None, x: Any, time: Any) -> np.ndarray:
        features, _ = self._check_features(x)
        if learned is None:
            raise InputError("The tracker has seen no labels. Call partial_fit first.")
        shape = (max(len(learned.classes), 2),)
        shares = self._ask(learned, learned.model.probabilities, features, time, shape)
        if len(learned.classes) == 1:
            return np.ones((len(features), 1))
        return shares[:, np.argsort(learned.classes)]

    @_in_float32
    def _ask(
        self,
        learned: Learned,
        question: Callable[[Standardiser, np.ndarray, float], np.ndarray],
        features: np.ndarray,
        time: Any,
        shape: tuple[int, ...] = (),
    ) -> np.ndarray:
        """The model's answers `[n, *shape]` to `question`, each row at its own time."""
        concurrency.refuse_fork()
        times, _ = self._check_times(time, len(features), optional=True)
        answers = np.zeros((len(features), *shape))
        for rows in _by_time(times, np.arange(len(features))):
            elapsed = learned.clock.steps_to(float(times[rows[0]]))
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
        if self._method.startswith("tracker") and size > _MAX_BYTES:
            fits = int(parameters * (_MAX_BYTES / size) ** 0.5) - 1
            raise InputError(
                f"{classes} classes in {parameters - 1} dimensions need {size / 2**30:.1f} GiB. "
                f"Use a tracker with max_dims={fits} or less."
            )

    def _generator(self, learned: Learned | None) -> np.random.Generator:
        rows = int(learned.scale.rows) if learned else 0
        return np.random.default_rng([self._seed, rows])


def _by_time(times: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """`rows` in groups of equal time, oldest first, each in the order given."""
    rows = rows[np.argsort(times[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(times[rows])) + 1) if len(rows) else []


def _check_whole(what: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number, {least} or more, not {value!r}.")
    return int(value)
