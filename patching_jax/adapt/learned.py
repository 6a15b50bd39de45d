"""All that a `BoundaryTracker` has learned, as one immutable value, and as a file holds it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from patching_jax.adapt.clock import Clock
from patching_jax.adapt.online import BLOCK, Block, Projecting, Tracking
from patching_jax.adapt.standardiser import Standardiser
from patching_jax.core.classes import Label
from patching_jax.core.errors import InputError
from patching_jax.core.padding import pieces
from patching_jax.core.validation import Layout
from patching_jax.storage import trees

_NEARLY_A_YEAR = 300 * 24 * 3600
_LEAP_STEPS = 100
_TRUSTED_SHARE = 0.1  # A leap was true once time has gone on by this share of it.
_DOUBT_SHARE = 0.25


class Leap(NamedTuple):
    """A gap in time so long that it may be a slip.

    Attributes:
        to: Where it ended.
        before: What was known before it, and what rows dated inside it have taught since.
        rows: How many rows had been learned when it was made.
        doubts: The rows of each of the latest calls, while they have all been dated inside it.
    """

    to: float
    before: "Learned"
    rows: int
    doubts: tuple[int, ...] = ()


class Learned(NamedTuple):
    """The state of a `BoundaryTracker` that has seen labels."""

    layout: Layout
    classes: tuple[Label, ...]
    dated: bool
    clock: Clock
    scale: Standardiser
    model: Tracking | Projecting
    leap: Leap | None = None

    def learn(self, x: np.ndarray, labels: np.ndarray, time: float) -> "Learned":
        """The state after the rows `x` `[n, d]` and `labels` `[n]`, all of the newest `time`."""
        now = self._heading_for(time)
        for rows in pieces(len(x), BLOCK):
            before, clock = now.clock, now.clock.at(time, len(x[rows]))
            elapsed = -clock.steps_to(before.latest)
            stretch = clock.step() / before.step() if before.gaps else 1.0
            scale, change = now.scale.update(x[rows])
            block = Block(x[rows], labels[rows], len(now.classes), scale, change, elapsed, stretch)
            now = now._replace(clock=clock, scale=scale, model=now.model.learn(block))
        return now

    def turn_back(
        self, times: np.ndarray, fit: Callable[["Learned"], "Learned"]
    ) -> tuple["Learned", str]:
        """The state after `fit` on rows of which some are older than its latest, and a warning."""
        first, clock = float(times.min()), self.clock
        show: Any = functools.partial(pd.Timestamp, unit="s", tz="UTC") if self.dated else float
        now, latest, last_gap = show(first), show(clock.latest), (np.inf, *clock.gaps)[-1]
        slip = f"Took the time {latest} for a slip, as {now} follows it"
        if leap := self.leap:
            start = leap.before.clock.latest
            inside = (start <= times) & (times < (start + leap.to) / 2)
            # They must match the rows since the leap, or a share of them once calls keep coming.
            needed = (int(self.scale.rows) - leap.rows) * (_DOUBT_SHARE if leap.doubts else 1)
            if start <= first and inside.mean() > 0.5 and inside.sum() + sum(leap.doubts) >= needed:
                return fit(leap.before), f"{slip}, and dropped the labels since that leap."
            if inside.all():
                leap = leap._replace(before=fit(leap.before), doubts=(*leap.doubts, len(times)))
                note = f"They count only if {latest} proves to be a slip."
                return self._replace(leap=leap), f"Set aside the rows from {now}. {note}"
        # The very first time has nothing before it, and a file of format 1 has kept nothing.
        elif self.dated and _NEARLY_A_YEAR <= clock.latest - first <= last_gap:
            return fit(self._replace(clock=Clock(first, (), (sum(clock.labels),)))), f"{slip}."
        raise InputError(
            f"The time {now} is before the latest one learned, {latest}. "
            "Give labels in the order of their times."
        )

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its JSON values and its arrays, which a file names after their fields."""
        meta = {name: getattr(self, name) for name in ("layout", "classes", "dated", "clock")}
        arrays: dict[str, Any] = {"frame": self.scale, "model": self.model}
        if self.leap:
            before, arrays["before_leap"] = self.leap.before.stored()
            meta["leap"] = self.leap._asdict() | {"before": before}
        return meta, arrays

    @classmethod
    def restore(
        cls, kind: Any, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> "Learned":
        """The state for which `stored` gave these, with a model of this `kind`."""
        leap = None
        if kept := meta.get("leap"):
            before = cls.restore(kind, kept["before"], trees.under("before_leap/", arrays))
            rows = kept.get("rows", int(before.scale.rows))
            leap = Leap(kept["to"], before, rows, tuple(kept.get("doubts", ())))
        scale, parts = Standardiser(**trees.under("frame/", arrays)), trees.under("model/", arrays)
        classes, (latest, gaps, labels) = tuple(meta["classes"]), meta["clock"]
        if issubclass(kind, Tracking):  # Its shapes are fixed, so they are checked.
            model = trees.restore(jax.eval_shape(lambda: kind.init(scale, len(classes))), parts)
        else:
            model = kind(**parts)
        layout, clock = Layout.from_json(meta["layout"]), Clock(latest, (*gaps,), (*labels,))
        return cls(layout, classes, meta["dated"], clock, scale, model, leap)

    def _heading_for(self, time: float) -> "Learned":
        """The state with a way back, for as long as `time` or an earlier one may be a slip."""
        if self.dated:
            usual = min(self.clock.gaps, default=0.0)
            leaps = time - self.clock.latest >= max(_NEARLY_A_YEAR, 3 * usual)
        else:
            leaps = self.clock.steps_to(time) > _LEAP_STEPS
        leap = self.leap
        if leap and time - leap.to <= _TRUSTED_SHARE * (leap.to - leap.before.clock.latest):
            leap = leap._replace(doubts=())
        elif leap and leaps:  # A second slip, after the first.
            leap = leap._replace(to=time, doubts=())
        else:
            leap = Leap(time, self._replace(leap=None), int(self.scale.rows)) if leaps else None
        return self._replace(leap=leap)
