"""Which rows to label: those that together stand for the most doubt."""

from collections.abc import Callable

import numpy as np

_POOL_FACTOR = 10
_LEAST_POOL = 2048
_GROUP_PICKS = 256
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def doubt(probs: np.ndarray) -> np.ndarray:
    """`[n]`, from 1 where the two likeliest classes of `probs` `[n, c]` tie to nearly 0."""
    second, first = np.sort(probs)[:, -2:].T
    return (1 - first + second) ** 4 + 1e-6


def choose(
    weights: np.ndarray, features_of: Callable[[np.ndarray], np.ndarray], budget: int
) -> np.ndarray:
    """The indices `[budget]` of distinct rows, the most useful first.

    Args:
        weights: `[n]`, positive: how much each row matters.
        features_of: Gives the features `[k, d]` of the rows at `k` indices.
        budget: From 1 to `n`.
    """
    spread = np.arange(len(weights)) * _GOLDEN_RATIO % 1  # Ties are taken from all over the rows.
    pool = np.lexsort((spread, -weights))[: max(_POOL_FACTOR * budget, _LEAST_POOL)]
    # A large budget is dealt out to groups of rows, which keeps the time linear in it.
    groups = -(-budget // _GROUP_PICKS)
    chosen = np.zeros(budget, np.intp)
    for group in range(groups):
        members, places = pool[group::groups], chosen[group::groups]
        places[:] = members[cover(features_of(members), weights[members], len(places))]
    return chosen


def cover(features: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """`count` rows, picked greedily so that every row has a similar one among them.

    This is facility location, with cosine similarity about the mean and rows weighted by `[n]`.
    """
    centred = features - features.mean(0)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)
    similarity = np.maximum(unit @ unit.T, 0)
    covered = np.zeros(len(unit), np.float32)
    gains = (weights @ similarity).astype(np.float64)
    picks = []
    for _ in range(count):
        picks.append(pick := int(gains.argmax()))
        gains[pick] = -np.inf
        # Only the rows that the pick covers better than before change the others' gains.
        (better,) = np.nonzero(similarity[pick] > covered)
        old, new = covered[better, None], similarity[pick, better, None]
        gains -= weights[better] @ (np.clip(similarity[better], old, new) - old)
        covered[better] = new[:, 0]
    return picks
