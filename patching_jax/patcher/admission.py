"""Which labels are a fair sample of the present, and which would only look like drift."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from patching_jax.patcher.ledger import Entries, Fate, Ledger

# A row that comes more often than this is a habit of the stream, and not a file sent again.
_MOST_COPIES = 32
_RELABELLED = 0.05  # The share of copies with another label from which all are labelled anew.
_PURE = 0.9
_CLEAR = 2.5  # Standard deviations.
_LEAP, _MOST_SECONDS = 10, 300 * 86_400
_LAG_DELIVERIES, _LAG_ROWS, _LEAST_OF_CLASS = 6, 500, 10
# A rise in the share of wrong answers, its log-likelihood ratio, and the rows before it.
_BREAKDOWN, _CERTAIN, _ENOUGH_ROWS = 0.25, 10.0, 32


class Suspicion(NamedTuple):
    """A rank test over the latest deliveries whose labels all looked chosen in one way.

    Attributes:
        fate: What such labels get, if the test bears that out.
        surplus: By how much their ranks among all rows lean that way.
        variance: That of the surplus, if labels came regardless of the answers.
    """

    fate: int = Fate.WAITING
    surplus: float = 0.0
    variance: float = 0.0

    def after(self, probs: np.ndarray, answers: np.ndarray, labels: np.ndarray) -> "Suspicion":
        """After rows with the `probs` `[n, c]`, `answers` `[n]` and `labels` `[n]`, -1 for none.

        A drift can make every label contradict its answer too. But then the labelled rows look
        like the others, whereas chosen mistakes are the doubtful rows, and a chosen class its own.
        """
        given, count = labels >= 0, np.count_nonzero(labels >= 0)
        if count in (0, len(labels)):
            return Suspicion() if count else self
        usual = np.bincount(labels[given]).argmax()
        if np.mean(answers[given] != labels[given]) >= _PURE:
            fate, leaning = Fate.CONTRARY, -probs.max(1)
        elif np.all(labels[given] == usual) and usual < probs.shape[1]:
            fate, leaning = Fate.ONE_CLASS, probs[:, usual]
        else:
            return Suspicion()
        ranks = pd.Series(leaning).rank(pct=True).to_numpy()
        variance = ranks.var() * count * (len(labels) - count) / (len(labels) - 1)
        past = self if self.fate == fate else Suspicion()
        surplus = float(np.sum(ranks[given] - ranks.mean()))
        return Suspicion(fate, past.surplus + surplus, past.variance + float(variance))

    @property
    def verdict(self) -> int:
        """The fate of the latest labels."""
        return self.fate if self.surplus > _CLEAR * self.variance**0.5 else Fate.WAITING


def copies(ledger: Ledger, rows: Entries) -> np.ndarray:
    """`[n]` bool, the `rows` that have come before with their label.

    Rows that are labelled anew count as a whole, since the changed ones are no fair sample.
    """
    known = ledger.column("digest").astype(np.uint64)
    near = pd.Index(known).isin(rows.digest) & (ledger.column("fate") <= Fate.WAITING)
    digests = np.concatenate([known[near], rows.digest])
    labels = np.concatenate([ledger.column("label")[near], rows.label])
    order = np.argsort(digests, kind="stable")
    place = np.argsort(order)[-rows.size :]
    # How often each row has come before, and if so with which label last.
    turn, last = place - np.searchsorted(digests[order], rows.digest), labels[order][place - 1]
    relabelled = np.sum((turn > 0) & (last != rows.label)) > _RELABELLED * np.sum(turn > 0)
    return (turn > 0) & (turn < _MOST_COPIES) & (last == rows.label) & ~relabelled


def plausible(known: np.ndarray, deliveries: np.ndarray, new: np.ndarray, dated: bool) -> float:
    """The latest time to believe, of those `known` `[k]` from `deliveries` `[k]` and `new` `[n]`.

    Times beyond a long gap are mistyped if they are few, and the stream goes on before that gap.
    """
    times = np.concatenate([known[~np.isnan(known)], new])
    middle = np.sort(new)[(len(new) - 1) // 2]
    most = min(_LEAP * (middle - times.min()) or np.inf, _MOST_SECONDS if dated else np.inf)
    ahead = np.sort(times[times >= middle])
    for edge in ahead[:-1][np.diff(ahead) > most][:1]:
        leaps = np.unique(deliveries[known > edge])
        goes_on = not len(leaps) or (
            np.any(known <= edge) and len(leaps) <= deliveries[-1] - leaps[-1] + 1
        )
        if goes_on and np.sum(times > edge) < np.sum(times <= edge):
            return edge
    return np.inf


def complete_until(ledger: Ledger) -> float:
    """The time up to which all classes have their labels, where some get theirs later."""
    time, label, delivery = map(ledger.column, ("time", "label", "delivery"))
    firsts = np.searchsorted(delivery, delivery)
    behind = time <= np.concatenate([[np.nan], np.fmax.accumulate(time)])[firsts]
    recent = (delivery > delivery[-1] - _LAG_DELIVERIES) | (firsts >= len(time) - _LAG_ROWS)
    counts = np.bincount(label[recent])
    shares = np.bincount(label[recent], behind[recent]) / np.maximum(counts, 1)
    slow, quick = ((counts >= _LEAST_OF_CLASS) & s for s in (shares > 0.8, shares < 0.2))
    if not quick.any():
        return np.inf
    return min((np.nanmax(time[label == slot]) for slot in np.flatnonzero(slow)), default=np.inf)


def completed(ledger: Ledger) -> np.ndarray:
    """The places of rows held for their one class, whose time has got other labels too."""
    time, label, delivery, fate = map(ledger.column, ("time", "label", "delivery", "fate"))
    held, found = fate == Fate.ONE_CLASS, np.zeros(len(fate), bool)
    for number in np.unique(delivery[held]):
        rows = held & (delivery == number)
        span = (time >= time[rows].min()) & (time <= time[rows].max())
        found[rows] = np.any(span & (label != label[rows][0]))
    return np.flatnonzero(found)


def outdated(rows: Entries, changed: float | None, were_wrong: np.ndarray) -> np.ndarray:
    """`[n]` bool, the late `rows` from a concept that has ended.

    They are older than the last change, or the present answers suit them far worse than they suit
    the present: `were_wrong` `[k]`.
    """
    old = rows.time < (-np.inf if changed is None else changed)
    late = rows.late & ~old
    wrong = (rows.answer != rows.label)[late]
    foreign = late.any() and breakdown(were_wrong, wrong, anywhere=False) is not None
    return old | (late & foreign)


def breakdown(before: np.ndarray, wrong: np.ndarray, anywhere: bool = True) -> int | None:
    """The first of the answers `[n]` from which far more are `wrong` than `before` `[k]`, if any.

    Unless it may lie `anywhere`, only the first answer is tried.
    """
    later = np.arange(len(wrong), 0, -1)
    earlier = len(before) + len(wrong) - later
    wrong_later = wrong[::-1].cumsum()[::-1]
    wrong_earlier = before.sum() + wrong.sum() - wrong_later
    rise = wrong_later / later - wrong_earlier / np.maximum(earlier, 1)
    rate = (wrong_later + wrong_earlier) / (later + earlier)
    evidence = rise**2 * later * earlier / (later + earlier) / (2 * rate * (1 - rate) + 1e-9)
    evidence = (evidence * (rise > 0) * (earlier >= _ENOUGH_ROWS))[: None if anywhere else 1]
    start = int(evidence.argmax())
    return start if evidence[start] > _CERTAIN and rise[start] > _BREAKDOWN else None
