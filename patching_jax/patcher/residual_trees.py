"""The slow member for tables: boosted trees that correct the base's log-probabilities.

LightGBM (Ke et al., 2017) grows them. They are kept as arrays, and `predict` is a pure function of
those, in NumPy or JAX.

Shapes: `n` rows, `d` features, `c` classes, `t` trees, `k` nodes of all trees.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from patching_jax.storage.trees import stored_as

LEAST_ROWS = 32
MOST_CLASSES = 64  # Each class costs a tree in every round.
_DEPTH = 10
_ROUNDS, _STEP_ROUNDS, _MOST_TREES, _PATIENCE = 75, 8, 600, 5
_TRUST = 0.7  # A stale base is overconfident.
_FLOOR = 1e-4
_FOLDS = 5  # One tells when to stop.
# About so many rows teach a model of two classes, or of more. That bounds its cost.
_BINARY_SAMPLE, _SAMPLE = 24_000, 10_000
_HALF_LIFE, _LEAST_HALF_LIFE = 0.5, 200  # As a share of the rows, and in rows.
_SETTINGS = {
    "learning_rate": 0.16,
    "max_depth": _DEPTH,
    "max_bin": 63,
    "min_data_in_leaf": 10,
    "feature_fraction": 0.5,
    "lambda_l2": 1,
    "use_missing": False,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


@stored_as("roots", "columns", "thresholds", "children", "values")
class Forest(NamedTuple):
    """Trees in one table of nodes. A leaf is its own child.

    Attributes:
        roots: `[rounds, c]`; for two classes `[rounds, 1]`, which vote for the second.
        columns: `[k]`, the feature that each node tests.
        thresholds: `[k]`; larger values go right.
        children: `[2 k]`, each node's left and right one.
        values: `[k]`, the logit that each leaf adds.
    """

    roots: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    values: np.ndarray

    @property
    def classes(self) -> int:
        """How many it has met."""
        return max(self.roots.shape[1], 2)


def predict(forests: Sequence[Forest], features: Any, base_probs: Any) -> Any:
    """Probabilities `[n, c]` from `[n, d]` and the base's `[n, c]`, for the classes it has met."""
    xp = features.__array_namespace__()
    _, logits = _inputs(forests, features, base_probs[:, : forests[0].classes])
    odds = xp.exp(logits - logits.max(1, keepdims=True))
    unmet = base_probs.shape[1] - odds.shape[1]
    return xp.pad(odds / odds.sum(1, keepdims=True), ((0, 0), (0, unmet)))


def fit(
    features: np.ndarray,
    base_probs: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    seed: int,
    below: Sequence[Forest] = (),
) -> Forest:
    """The trees for rows in the order of time, of which the newer count for more.

    On top of the forests `below`, they are one short step.
    """
    import lightgbm

    (rows, classes), (x, logits) = base_probs.shape, _inputs(below, features, base_probs)
    weights = weights * np.exp2(-np.arange(rows)[::-1] / max(_HALF_LIFE * rows, _LEAST_HALF_LIFE))
    settings: dict[str, Any] = {**_SETTINGS, "seed": seed}
    if classes == 2:
        settings["objective"], logits = "binary", logits[:, 1] - logits[:, 0]
    else:
        settings |= {"objective": "multiclass", "num_class": classes}
    # Heavy rows and rare classes are drawn more often, and then weigh that much less.
    odds = weights / np.sqrt(np.bincount(labels, weights)[labels] + 1e-30)
    sample = _BINARY_SAMPLE if classes == 2 else _SAMPLE
    least = 1 if rows <= sample else sample / rows / 8
    chances = np.clip(sample * odds / odds.sum(), least, 1)
    weights, random = weights / chances, np.random.default_rng(seed)

    def data(part: np.ndarray) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            x[part], labels[part], weight=weights[part], init_score=logits[part]
        )

    if below:
        booster = lightgbm.train(settings, data(random.random(rows) < chances), _STEP_ROUNDS)
        return _parsed(booster.model_to_string(), classes)
    folds, models = random.permutation(rows) % _FOLDS, ""
    # Best splits follow a sharp boundary, and random ones a noisy. Their mean beats each.
    for fold, extra_trees in enumerate((False, True)):
        drawn = random.random(rows) < chances
        train, check = data(drawn & (folds != fold)), data(drawn & (folds == fold))
        settings["extra_trees"] = extra_trees
        stopping: Any = [lightgbm.early_stopping(_PATIENCE, verbose=False)]
        rounds = min(_ROUNDS, _MOST_TREES // classes)
        booster = lightgbm.train(settings, train, rounds, [check], callbacks=stopping)
        models += booster.model_to_string()
    forest = _parsed(models, classes)
    return forest._replace(values=forest.values / 2)


def _inputs(forests: Sequence[Forest], features: Any, base_probs: Any) -> tuple[Any, Any]:
    """What trees split `[n, d + c]`, and the logits `[n, c]` of the base and the `forests`."""
    xp = features.__array_namespace__()
    x, logits = xp.concatenate([features, base_probs], 1), _TRUST * xp.log(base_probs + _FLOOR)
    cells, starts = x.reshape(-1), xp.arange(len(x), dtype=np.int32)[:, None] * x.shape[1]
    for forest in forests:
        roots, columns, thresholds, children, values = map(xp.asarray, forest)
        node = xp.broadcast_to(roots.reshape(-1), (len(x), roots.size))
        for _ in range(_DEPTH):
            right = cells.take(starts + columns.take(node)) > thresholds.take(node)
            node = children.take(2 * node + right)
        steps = values.take(node).reshape(len(x), *roots.shape).sum(1)
        logits += xp.pad(steps, ((0, 0), (logits.shape[1] - steps.shape[1], 0)))
    return x, logits


def _parsed(models: str, classes: int) -> Forest:
    """From LightGBM's text, where a child `~k` is its tree's leaf `k`. Leaves go after splits."""

    def field(name: str, dtype: type) -> list[np.ndarray]:
        return [np.array(one.split(), dtype) for one in re.findall(f"(?m)^{name}=(.*)", models)]

    columns, leaves = field("split_feature", np.int32), field("leaf_value", np.float32)
    splits, ends = np.array([len(one) for one in columns]), np.array([len(one) for one in leaves])
    first_split, first_leaf = np.cumsum(splits) - splits, splits.sum() + np.cumsum(ends) - ends
    sides = np.stack([np.concatenate(field(f"{side}_child", int)) for side in ("left", "right")])
    below = np.where(
        sides < 0, first_leaf.repeat(splits) + ~sides, first_split.repeat(splits) + sides
    )
    own = (splits.sum() + np.arange(ends.sum())).repeat(2)
    roots = np.where(splits > 0, first_split, first_leaf).astype(np.int32)
    return Forest(
        roots.reshape(-1, 1 if classes == 2 else classes),
        np.pad(np.concatenate(columns), (0, ends.sum())),
        np.pad(np.concatenate(field("threshold", np.float32)), (0, ends.sum())),
        np.concatenate([below.T.ravel(), own]).astype(np.int32),
        np.pad(np.concatenate(leaves), (splits.sum(), 0)),
    )
