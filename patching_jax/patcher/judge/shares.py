"""Rules on the pool, by what each member said of rows before it had learned their delivery.

The members' shares are those of the likeliest mixture, found by expectation maximisation. The pool
has to beat the base at its best temperature (Guo et al., 2017), or a patch could take over merely
because the base is overconfident.

Shapes: `n` rows, `c` classes, `m` members that learn.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patching_jax.core import padding
from patching_jax.patcher.judge.ruling import BASE, PATCH, TEMPERED, Ruling, tempered
from patching_jax.patcher.ledger import Entries, Ledger
from patching_jax.patcher.ordering import in_time

_HALF_LIFE_DELIVERIES, _HALF_LIFE_ROWS, _HALF_LIVES = 12, 400, 5
_LEAST_HEARD, _MOST_CELLS = 256, 2**18
_LATE_WEIGHT = 0.25  # Members had learned what followed a late row, which flatters them.
_SHARPNESSES = np.exp2(np.arange(2, -11, -1, dtype=np.float32) / 2)
_FLOOR = 1e-4
_STEPS, _LEAST_SHARE = 60, 0.03
# Priors, as parts of the evidence. Large deliveries are served long after they were heard, which
# suits the slow members. Those that are small, in rows and beside the evidence, count as prompt.
_LATE_PRIOR, _PROMPT_PRIOR = np.array([[0, 0.005, 0.025, 0.03], [0, 0, 0.1, 0]])
_LARGE_ROWS, _LARGE_PART = 400, 0.05
# Leads in log score, in nats: to take over from the base, to temper it, and to go on with either.
_OPENS, _TEMPERS, _STAYS = 3.0, 6.0, 1.0
_ENOUGH_ROWS = 32
_TILTS = np.linspace(0, 2, 21)
_BALANCE_MARGIN, _SAFETY = 0.002, 0.6
_SPENT = 6  # The part of its lead that the pool gives for that, in units of the margin of safety.


class Hearing(NamedTuple):
    """The rows that bear on the present, their `weights` `[n]`, and a `slowness` from 0 to 1."""

    rows: Entries
    weights: np.ndarray
    slowness: float


def hear(ledger: Ledger, since: int, classes: int) -> Hearing | None:
    """The evidence among the rows that were learned from the number `since` on, if there is any."""
    number = ledger.column("number")
    (places,) = np.nonzero((number >= since) & ledger.column("heard") & ~ledger.column("copy"))
    if not len(places):
        return None
    sizes = np.unique(ledger.column("delivery")[places], return_counts=True)[1]
    size = float(sizes[-_HALF_LIFE_DELIVERIES:].mean())
    half_life = max(_HALF_LIFE_DELIVERIES * size, _HALF_LIFE_ROWS)
    most = min(_HALF_LIVES * half_life, max(_MOST_CELLS // classes, _LEAST_HEARD))
    ages = np.empty(len(places))
    ages[in_time(ledger.column("time")[places])] = np.arange(len(places))[::-1]
    rows = ledger.take(places[ages < most], features=False)
    # With the rows side by side in memory, NumPy sums over a few classes many times faster.
    base, said = (
        np.asfortranarray(padding.pad_to(part, classes, -1))
        for part in (rows.base_probs, rows.said)
    )
    # Weights that differ are worth their effective sample size.
    worth = rows.weight * (rows.weight.sum() / (rows.weight @ rows.weight))
    fading = np.exp2(-ages[ages < most] / half_life) * np.where(rows.late, _LATE_WEIGHT, 1)
    slowness = min(size / min(_LARGE_ROWS, _LARGE_PART * len(places)), 1) ** 2
    return Hearing(rows._replace(base_probs=base, said=said), worth * fading, slowness)


def rule(last: Ruling, hearing: Hearing, speaking: Sequence[bool]) -> Ruling:
    """The ruling that follows the `last`. Only members that are `speaking` `[m]` can answer."""
    rows, weights, slowness = hearing
    if last.patched and any(speaking) and rows.size < _ENOUGH_ROWS:
        return last
    base, at_label = rows.base_probs, (np.arange(rows.size), rows.label)
    softened = np.stack([tempered(base, sharpness)[at_label] for sharpness in _SHARPNESSES])
    scores = np.log(softened + _FLOOR) @ weights
    sharpness, to_beat = float(_SHARPNESSES[scores.argmax()]), scores.max()

    said = list(np.moveaxis(rows.said, 1, 0))
    likelihoods = np.stack(
        [base[at_label], softened[scores.argmax()], *(s[at_label] for s in said)]
    )
    prior = (slowness * _LATE_PRIOR + (1 - slowness) * _PROMPT_PRIOR) * [1, 1, *speaking]
    shares = _shares(likelihoods + _FLOOR, weights, prior)
    pool = Ruling(tuple(shares.tolist()), sharpness)
    probs = pool.pool(base, said)
    lead = np.log(probs[at_label] + _FLOOR) @ weights - to_beat
    # To take over, it must be right more often too, by a standard deviation. It may stay on less.
    wins = (probs.argmax(1) == rows.label).astype(int) - (base.argmax(1) == rows.label)
    slack = np.sqrt(weights**2 @ wins**2) * (1 if last.patched else -1)
    ahead = lead > (_STAYS if last.patched else _OPENS) and weights @ wins >= -slack
    if ahead and shares[PATCH:] @ speaking > 0:
        return pool
    gain = to_beat - np.log(likelihoods[BASE] + _FLOOR) @ weights
    worthwhile = gain > (_STAYS if last.shares[TEMPERED] else _TEMPERS)
    return Ruling((0.0, 1.0, 0.0, 0.0), sharpness) if worthwhile else Ruling()


def balanced(ruling: Ruling, hearing: Hearing) -> Ruling:
    """`ruling` with the least tilt towards rare classes that keeps the base's balanced accuracy.

    Both are expected under the pool's own probabilities, so that this needs no rare labels. That
    flatters the pool, so while labels are few it spends its lead in accuracy on a safety margin.
    """
    rows, weights, _ = hearing
    probs = ruling.pool(rows.base_probs, list(np.moveaxis(rows.said, 1, 0)))
    counts = weights @ probs
    met = counts >= 1
    if not met.any():
        return ruling

    # A tilt only favours the base's own answers, so it leaves alone the rows on which both agree.
    best = probs.argmax(1)
    same, mass = best == rows.base_label, weights[:, None] * probs
    agreed = np.bincount(best[same], mass[same, best[same]], len(counts))
    probs, mass, best, own = (part[~same] for part in (probs, mass, best, rows.base_label))

    def expected(labels: np.ndarray) -> tuple[float, float]:
        """Balanced accuracy, and the number of right answers."""
        found = agreed + np.bincount(labels, mass[np.arange(len(own)), labels], len(counts))
        return float(np.mean(found[met] / counts[met])), float(found.sum())

    (wanted, base_right), best_right = expected(own), expected(best)[1]
    safety = _SAFETY * np.sqrt(np.sum(1 / counts[met])) / met.sum()
    chosen = None
    for tilt in _TILTS:
        gains = np.where(met, counts.max() / np.maximum(counts, 1), 1) ** tilt
        tilted = ruling._replace(gains=tuple(gains.tolist()) if tilt else ())
        balance, right = expected(tilted.labels(probs, own))
        if chosen and best_right - right > _SPENT * safety * (best_right - base_right):
            break
        chosen = tilted if balance >= wanted - _BALANCE_MARGIN else chosen
        if balance >= wanted + safety:
            break
    return chosen or tilted


def _shares(likelihoods: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The mixture `[k]` under which rows are likeliest, from each part's `likelihoods` `[k, n]`."""
    shares = np.full(len(likelihoods), 1 / len(likelihoods))
    weights, likelihoods = weights / weights.sum(), likelihoods.astype(float)
    for _ in range(_STEPS):
        credit = shares * (likelihoods @ (weights / (shares @ likelihoods)))
        shares = (credit + prior) / (1 + prior.sum())
    shares *= shares >= _LEAST_SHARE
    return shares / shares.sum()
