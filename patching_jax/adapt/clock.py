"""Turns a user's times, in any unit, into typical steps."""

from typing import NamedTuple

MAX_STEPS = 1e6  # Further away than this is all the same, and must fit in float32.
_WINDOW = 256
_LABELS_A_STEP = 10  # Rows that arrive one by one make up a step together.


class Clock(NamedTuple):
    """The `latest` time, the recent `gaps` between times, and the `labels` at each recent time."""

    latest: float
    gaps: tuple[float, ...] = ()
    labels: tuple[int, ...] = (0,)

    def step(self) -> float:
        """How long a typical step lasts. There must be a gap."""
        # One long pause says nothing of the usual pace.
        gaps = sorted(self.gaps)[: -1 if len(self.gaps) > 2 else None]
        finished = self.labels[:-1]
        return sum(gaps) / len(gaps) * max(1.0, _LABELS_A_STEP * len(finished) / sum(finished))

    def steps_to(self, time: float) -> float:
        """The typical steps from the latest time to `time`; one, if no gap has been seen yet."""
        if time == self.latest:
            return 0.0
        steps = (time - self.latest) / self.step() if self.gaps else 1.0
        return min(max(float(steps), -MAX_STEPS), MAX_STEPS)

    def at(self, time: float, labels: int) -> "Clock":
        """The clock once `labels` labels have arrived at `time`, the latest time or a later one."""
        if time == self.latest:
            return self._replace(labels=(*self.labels[:-1], self.labels[-1] + labels))
        gaps = (*self.gaps, time - self.latest)[-_WINDOW:]
        return Clock(time, gaps, (*self.labels[-_WINDOW:], labels))
