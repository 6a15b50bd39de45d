"""Says what changed at an event, from the scored rows on either side of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patching_jax.patcher import moved_columns
from patching_jax.report.scorecard import Finding

_LEAST_ROWS = 10
_CLEAR = 3  # Standard errors.
_OPENINGS = {"drift": "A new concept began.", "return": "An earlier concept came back."}


class Scored(NamedTuple):
    """Labelled rows with their answers.

    Attributes:
        places: `[n]`, their positions in the order followed.
        truth: `[n]`, the slots of their labels.
        probs: `[n, 2, c]`, the base's and the repaired model's.
        cells: `[n, columns]`, as `moved_columns.cells` gives them.
    """

    places: np.ndarray
    truth: np.ndarray
    probs: np.ndarray
    cells: np.ndarray

    def take(self, index: slice | np.ndarray) -> "Scored":
        """The rows at `index`."""
        return Scored(*(field[index] for field in self))

    @property
    def answers(self) -> np.ndarray:
        """`[2, n]`."""
        return self.probs.argmax(axis=2).T


def described(
    event: Finding,
    before: Scored,
    after: Scored,
    classes: Sequence[str],
    columns: Sequence[str] | None,
) -> Finding:
    """`event` with what the rows show."""
    if event.kind == "new_class":
        return event._replace(detail=event.detail + _newcomer(event, after, classes))
    if event.kind not in _OPENINGS:
        return event
    told = [_OPENINGS[event.kind]]
    if len(after.truth) < _LEAST_ROWS:
        return event._replace(detail=f"{told[0]} Too few labels follow to say what changed.")
    base, repaired = (after.answers == after.truth).mean(axis=1)
    compared = len(before.truth) >= _LEAST_ROWS
    was = f" (before: {np.mean(before.answers[0] == before.truth):.0%})" if compared else ""
    told.append(
        f"On the next {len(after.truth):,} labelled rows, the base was right on {base:.0%}{was} "
        f"and the repaired model on {repaired:.0%}."
    )
    told += _mistake(before if compared else None, after, classes)
    if compared:
        told += _share(before, after, classes)
    if compared and columns and after.cells.size:
        moved = moved_columns.sentence(before.cells, after.cells, columns).strip()
        told.append(moved or "No single column has clearly moved.")
    return event._replace(detail=" ".join(told))


def _newcomer(event: Finding, after: Scored, classes: Sequence[str]) -> str:
    slots = [slot for slot, name in enumerate(classes) if event.detail.endswith(f" {name!r}.")]
    own = after.take(np.isin(after.truth, slots))
    if not len(own.truth):
        return ""
    usual = classes[int(np.bincount(own.answers[0]).argmax())]
    return (
        f" It has {len(own.truth):,} of the next {len(after.truth):,} labelled rows. The base "
        f"takes it mostly for {usual!r}, and the repaired model found "
        f"{np.mean(own.answers[1] == own.truth):.0%} of them."
    )


def _mistake(before: Scored | None, after: Scored, classes: Sequence[str]) -> list[str]:
    """The mistake of the base whose rate within its class has changed most."""
    (new, new_rows), (old, old_rows) = (_confusion(r, len(classes)) for r in (after, before))
    if before is None:
        old_rows = new_rows  # Against no mistakes at all.
    scores = _apart(old, old_rows, new, new_rows) * (1 - np.eye(len(classes)))
    label, answer = np.unravel_index(scores.argmax(), scores.shape)
    if scores.max() < _CLEAR:
        return []
    was = f" (before: {old[label, answer] / old_rows[label, 0]:.0%})" * (before is not None)
    return [
        f"The base took {new[label, answer] / new_rows[label, 0]:.0%} of the class "
        f"{classes[label]!r} for {classes[answer]!r}{was}."
    ]


def _share(before: Scored, after: Scored, classes: Sequence[str]) -> list[str]:
    """The class whose share of the labels has changed most."""
    old, new = (np.bincount(rows.truth, minlength=len(classes)) for rows in (before, after))
    scores = _apart(old, old.sum(), new, new.sum())
    slot = int(scores.argmax())
    if scores[slot] < _CLEAR:
        return []
    shares = f"{old[slot] / old.sum():.0%} to {new[slot] / new.sum():.0%}"
    return [f"The class {classes[slot]!r} went from {shares} of the labels."]


def _confusion(rows: Scored | None, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The base's answers `[c, c]` by label, and the rows `[c, 1]` of each label."""
    counts = np.zeros((classes, classes))
    if rows is not None:
        np.add.at(counts, (rows.truth, rows.answers[0]), 1)
    return counts, counts.sum(axis=1, keepdims=True)


def _apart(a: np.ndarray, of_a: np.ndarray, b: np.ndarray, of_b: np.ndarray) -> np.ndarray:
    """The standard errors between the shares `a / of_a` and `b / of_b`; 0 where one is of none."""
    with np.errstate(invalid="ignore", divide="ignore"):
        pooled = (a + b) / (of_a + of_b)
        error = np.sqrt(pooled * (1 - pooled) * (1 / of_a + 1 / of_b))
        return np.nan_to_num(np.abs(a / of_a - b / of_b) / error)
