"""Says what changed at an event, from the replay's rows on either side of it."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from patching_jax.patcher.events import Event
from patching_jax.report import page
from patching_jax.report.replay import right
from patching_jax.verdict.metrics import confusion

CHANGES = {"drift": "A new concept began.", "return": "An earlier concept came back."}
_LEAST_ROWS, _SIDE_ROWS, _MOST_LINES = 10, 300, 25
_CLEAR = 3  # Standard errors.


class Finding(NamedTuple):
    """An event, at the `row` of the file where it took effect."""

    row: int
    kind: str
    detail: str


def count(findings: Sequence[Finding]) -> str:
    """How often each kind of change occurred, in one sentence."""
    kinds = collections.Counter(finding.kind for finding in findings)
    told = [
        f"{k.replace('_', ' ')} {kinds[k]:,}" for k in (*CHANGES, "new_class", "shift") if kinds[k]
    ]
    return f"Events: {', '.join(told)}." if told else "No change within the stream was found."


def section(findings: Sequence[Finding]) -> list[page.Html]:
    """That sentence, and the latest `findings`."""
    more = f" These are the last {_MOST_LINES}; events.csv has all." * (len(findings) > _MOST_LINES)
    lines = [(f"{row:,}", detail) for row, _, detail in findings[-_MOST_LINES:]]
    table = page.table(["from row", "what happened"], lines, prose=True)
    return [*page.section("Events", count(findings) + more), *[table] * bool(lines)]


def sides(replay: np.recarray, place: int, changes: Sequence[int]) -> tuple[Any, Any]:
    """The rows before `place` and from there on, as far as the places of other `changes`."""
    first = max((edge for edge in changes if edge < place), default=0)
    last = min((edge for edge in changes if edge > place), default=np.inf)
    _, before, after, _ = np.split(replay, np.searchsorted(replay.place, [first, place, last]))
    return before[-_SIDE_ROWS:], after[:_SIDE_ROWS]


def described(
    event: Event,
    classes: Sequence[str],
    before: np.recarray,
    after: np.recarray,
    moved: Sequence = (),
) -> str:
    """`event` with what the rows show, and the columns that `moved` most."""
    if event.kind == "new_class":
        slot = classes.index(str(event.fields["name"]))
        if len(own := after.labels[after.truth == slot]):
            usual = classes[int(np.bincount(own[:, 0]).argmax())]
            return (
                f"{event.detail} It has {len(own):,} of the next {len(after):,} labelled rows. The "
                f"base takes it mostly for {usual!r}, and the "
                f"patch found {np.mean(own[:, 1] == slot):.0%} of them."
            )
    if event.kind not in CHANGES:
        return event.detail
    if len(after) < _LEAST_ROWS:
        return f"{CHANGES[event.kind]} Too few labels follow to say what changed."
    (base, patch), compared = right(after).mean(), len(before) >= _LEAST_ROWS
    was = f" (before: {right(before)['base'].mean():.0f}%)" * compared
    told = (
        f"{CHANGES[event.kind]} On the next {len(after):,} labelled rows, the base was right on "
        f"{base:.0f}%{was} and the patch on {patch:.0f}%."
    )
    old, new = (confusion(side.truth, side.labels[:, 0], len(classes)) for side in (before, after))
    old = old if compared else np.diag(new.sum(1))  # Against no mistakes, and the same labels.
    # The mistake of the base whose rate within its class has changed most.
    if (scores := _apart(old, new) * (1 - np.eye(len(classes)))).max() >= _CLEAR:
        label, answer = np.unravel_index(scores.argmax(), scores.shape)
        then, now = (f"{side[label, answer] / side[label].sum():.0%}" for side in (old, new))
        told += f" The base took {now} of the class {classes[label]!r} for {classes[answer]!r}"
        told += f" (before: {then})." if compared else "."
    if (scores := _apart(old.sum(1), new.sum(1))).max() >= _CLEAR:
        slot = int(scores.argmax())
        then, now = (f"{side[slot].sum() / side.sum():.0%}" for side in (old, new))
        told += f" The class {classes[slot]!r} went from {then} to {now} of the labels."
    return told + f" The columns that moved most: {', '.join(map(repr, moved))}." * bool(moved)


def _apart(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The standard errors between the shares that counts `a` and `b` have of their last axis."""
    of_a, of_b = a.sum(-1, keepdims=True), b.sum(-1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        pooled = (a + b) / (of_a + of_b)
        error = np.sqrt(pooled * (1 - pooled) * (1 / of_a + 1 / of_b))
        return np.nan_to_num(np.abs(a / of_a - b / of_b) / error)
