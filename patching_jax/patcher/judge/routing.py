"""Rules on the patch for few labels, and on whether rows of the old kind stay with the base.

Ten labels are too few to wait for answers that were served. So that patch is heard on each of its
labelled rows, by a forecast from the earlier labels alone. A lead in log score is the logarithm of
a likelihood ratio, so a lead of 3 is odds of 20 to 1. The base is given whichever of several
smoothings suits it best, so that being too sure does not lose it the rows that it gets right.

Shapes: `l` labelled rows, oldest first; `c` classes.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from patching_jax.few_labels.learner import Record
from patching_jax.few_labels.router import CORE, FRINGE, NEW, OUTSIDE
from patching_jax.patcher.judge.ruling import Routing, sharpened, smoothed

_LEAD, _LEAD_AFTER_ALARM = 3.0, 1.0
# What it takes to give up the old rows outside the reference, in its fringe and in its core.
_OLD_LEADS = np.array([0, 0.5, _LEAD])
# New rows that stray among the old are no sign that those have drifted, so they raise the bar.
_STRAY_SHARES = np.array([0, 0.03, 0.03])
_HALF_LIFE, _OLD_HALF_LIFE = 96, 32
_BASE_SMOOTHINGS = (0.01, 0.1, 0.3)
_SHARPNESSES = (3.0, 4.0, 5.0, 6.5, 8.0, 10.0)
_SHARES = np.linspace(0, 1, 5)
_EVEN_LABELS = 150  # With so many labels, the patch and the pool are taken to be equally good.


def rule(record: Record, pool_patched: bool, trust: bool) -> Routing:
    """The routing. With `trust`, the patch answers after a clear shift until labels object."""
    labels, classes = record.labels, record.scores.shape[1]
    at_label, base = (np.arange(len(labels)), labels), record.base_probs
    base_wrong = base.argmax(1) != labels
    base_scores = np.log([smoothed(base[at_label], classes, part) for part in _BASE_SMOOTHINGS])

    weights = _recent(record.weights * (record.depth == NEW), _HALF_LIFE)
    patch_probs = np.array([sharpened(record.scores, s)[at_label] for s in _SHARPNESSES])
    totals = np.log(patch_probs) @ weights
    belief = softmax(totals)
    lead = logsumexp(totals, b=1 / len(totals)) - np.max(base_scores @ weights)
    # A better log score must not be bought with more mistakes.
    extra_errors = weights @ (record.scores.argmax(1) != labels) - weights @ base_wrong
    if trust and record.shifted and record.clear:
        share = float(lead > -_LEAD and extra_errors < 3.5)
    else:
        needed = _LEAD_AFTER_ALARM if record.shifted else _LEAD
        share = float(lead > needed and extra_errors < 1.5)
    if pool_patched or np.any((record.patched | record.changed) & (weights > 0)):
        share *= _share(record, belief @ patch_probs, weights)
    drifted = _drifted(record, base_scores, base_wrong) if record.apart else CORE
    return Routing(share, float(belief @ _SHARPNESSES), drifted)


def _share(record: Record, patch_prob: np.ndarray, weights: np.ndarray) -> float:
    """The posterior mean of the patch's part in a mixture with the pool."""
    mixed = np.outer(_SHARES, patch_prob) + np.outer(1 - _SHARES, record.pool_prob)
    leaning = 4 * np.log(_EVEN_LABELS / (np.count_nonzero(weights) + 1))
    # Once a patch has answered in the pool, going back to the base is the pool's own choice too.
    started = np.cumsum(record.patched | record.changed) > 0
    current = np.cumsum(record.changed[::-1])[::-1] == 0
    totals = np.log(mixed + 1e-3) @ (weights * (started & current))
    return float(softmax(totals + leaning * _SHARES) @ _SHARES)


def _drifted(record: Record, base_scores: np.ndarray, base_wrong: np.ndarray) -> int:
    """The depth down to which the pool beats the base, or the base has broken down."""
    pool_scores = np.log(smoothed(record.pool_prob, record.scores.shape[1]))
    usual = min(record.base_error + 0.1, 0.9)
    broken = (1 + usual) / 2
    odds = np.log(np.where(base_wrong, broken / usual, (1 - broken) / (1 - usual)))

    def evidence(weights: np.ndarray) -> float:
        return max(np.min((pool_scores - base_scores) @ (weights * record.patched)), odds @ weights)

    new = record.depth == NEW
    old = _recent(record.weights * ~new, _OLD_HALF_LIFE)
    found = [evidence(old * (record.depth == band)) for band in (OUTSIDE, FRINGE, CORE)]
    bars = _OLD_LEADS + _STRAY_SHARES * max(evidence(new & (record.weights > 0)), 0)
    return int(np.argmax([0, *np.cumsum(found - bars)]))


def _recent(weights: np.ndarray, half_life: int) -> np.ndarray:
    """`weights` `[l]`, fading with the rows after them, and worth their effective sample size."""
    later = np.cumsum(weights[::-1] > 0)[::-1] - 1
    return weights * weights.sum() / (weights @ weights + 1e-30) * np.exp2(-later / half_life)
