"""Which rows to show a person: those that stand for the most doubt, or for what is new."""

from collections.abc import Callable
from itertools import compress

import numpy as np

from patching_jax.bases import encoding
from patching_jax.bases.protocol import Base
from patching_jax.core.validation import Rows
from patching_jax.few_labels.state import POOL_ROWS
from patching_jax.patcher.state import PatcherState
from patching_jax.patcher.step import encoded_pieces

_POOL_FACTOR = 10
_LEAST_POOL = 2048
_GROUP_PICKS = 256
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def query(state: PatcherState, base: Base, rows: Rows, budget: int) -> np.ndarray:
    """The indices `[budget]` of the `rows` most worth a label, the best first."""
    count, classes = rows.shape[0], len(state.classes)
    if state.few.can_choose(budget, classes):
        # Of many rows, a sample is on offer: another one after every label.
        random = np.random.default_rng([state.runner.seed, state.tally.rows])
        offered = np.sort(random.permutation(count)[:POOL_ROWS])
        encoded = encoding.encode(base, encoding.take(rows, offered), state.few.beside([]))
        return offered[state.few.choose(encoded, budget, classes)]
    weights, layer = np.ones(count, np.float32), state.layer(base, rows)
    # After a drift the base is confidently wrong, so only the doubt of those that learn counts.
    if state.repairing:
        for piece, _, encoded in encoded_pieces(base, rows, state.answering_layers):
            said = state.said(encoded, state.answering)
            heard = list(compress(said, state.answering)) or [state.answers(encoded).probs]
            weights[piece] = np.max([doubt(probs) for probs in heard], 0)
    return choose(
        weights,
        lambda some: encoding.encode(base, encoding.take(rows, some), [layer]).features[layer],
        budget,
    )


def typical(state: PatcherState, base: Base, rows: Rows, count: int) -> np.ndarray:
    """The indices of at most `count` of the `rows` that stand for what the reference lacks."""
    encoded = encoding.encode(base, rows, state.few.beside([]))
    scores = state.few.novelty(encoded)
    newest = np.argsort(-scores, kind="stable")[: max(len(scores) // 2, count)]
    features, weights = encoded.features[str(state.few.layer)][newest], np.ones(len(newest))
    return newest[cover(features, weights, min(count, len(newest)))]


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
