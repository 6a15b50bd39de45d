"""A ring of boosted trees in fixed shapes: the oldest tree makes way for a new one.

Each tree takes a Newton step on the window's rows, as in XGBoost (Chen and Guestrin, 2016). Its
splits come from a random pool, as in extremely randomised trees (Geurts, Ernst and Wehenkel, 2006),
and are chosen on a projection of the gradients, as in SketchBoost (Iosipoi and Vakhrushev, 2022).
So a tree costs a few matrix products, of one size for any number of features and classes.

Shapes: `t` trees, `l` leaves a tree, `p` splits in the pool, `w` rows in the window.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import embedding, window
from patching_jax.auto.expert import MANY_CLASSES, Expert, Lesson, View
from patching_jax.core.learner import role_key
from patching_jax.networks.fast_paths import random_bits

_SKETCH = 3
_SAMPLE = 256
_SEARCHED = 1024  # The rows on which splits are chosen. All of the window gives the leaves values.
_RATE, _PENALTY = 0.25, 1.0
_ROWS_PER_TREE = 100


class Forest(NamedTuple):
    """Complete binary trees, newest first, whose node `i` has the children `2i + 1` and `2i + 2`.

    Attributes:
        columns: `[t, l - 1]`, the feature that each node tests.
        thresholds: `[t, l - 1]`; larger values go right.
        values: `[t, l, c]`, the logits of each leaf.
    """

    columns: jax.Array
    thresholds: jax.Array
    values: jax.Array


@dataclasses.dataclass(frozen=True)
class Trees(Expert):
    """So many `trees` of one `depth`, each choosing from a `pool` of splits.

    Its params are the forest, its `margins` `[w, c]` on the window's rows, and the fraction of a
    tree that is `owed`.
    """

    trees: int = 48
    depth: int = 5
    pool: int = 512
    kind, first_weights, shared = "trees", (0.4,), True

    def init(self, key: jax.Array, example: View) -> dict:
        nodes = self.trees, 2**self.depth - 1
        values = jnp.zeros((self.trees, 2**self.depth, len(example.active)), jnp.float32)
        return {
            "forest": Forest(jnp.zeros(nodes, jnp.int32), jnp.zeros(nodes, jnp.float32), values),
            "margins": jnp.zeros_like(example.window.rows.base_probs),
            "owed": jnp.float32(0),
        }

    def vote(self, params: dict, view: View) -> jax.Array:
        return logits(params["forest"], view.hashed)[:, None]

    def learn(self, params: dict, training: tuple[()], lesson: Lesson) -> tuple:
        view, ring = lesson.view, lesson.view.window
        x, weights = ring.rows.hashed, window.usable(ring)[:, None]
        key = jax.random.fold_in(role_key(lesson.key, "trees"), ring.end)

        def replace_oldest(turn: jax.Array, carry: tuple[Forest, jax.Array]) -> tuple:
            forest, margins = carry
            margins -= logits(jax.tree.map(lambda part: part[-1:], forest), x)
            probs = jax.nn.softmax(margins, where=view.active)
            targets = jax.nn.one_hot(ring.rows.labels, len(view.active), dtype=x.dtype)
            moments = weights * (targets - probs), weights * probs * (1 - probs)
            tree, step = self._grow(jax.random.fold_in(key, turn), view, *moments)
            forest = jax.tree.map(
                lambda one, old: jnp.concatenate([one[None], old[:-1]]), tree, forest
            )
            return forest, margins + step

        said = logits(params["forest"], view.hashed)
        margins = lesson.store(params["margins"], said)
        # While rows are few, trees come faster, so that the ring fills early.
        rows_per_tree = jnp.clip(ring.held.astype(x.dtype) / 40, 4, _ROWS_PER_TREE)
        rows_per_tree *= max(len(view.active) // MANY_CLASSES, 1)
        owed = params["owed"] + lesson.size / rows_per_tree
        forest, margins = jax.lax.fori_loop(
            jnp.int32(0), owed.astype(jnp.int32), replace_oldest, (params["forest"], margins)
        )
        return {"forest": forest, "margins": margins, "owed": owed % 1}, ()

    def _grow(
        self, key: jax.Array, view: View, residuals: jax.Array, curvature: jax.Array
    ) -> tuple[Forest, jax.Array]:
        """A tree for the window's `residuals` and `curvature`, and its logits; each `[w, c]`."""
        ring, (pool_key, row_key, sketch_key) = view.window, jax.random.split(key, 3)
        columns, thresholds = _draw_splits(pool_key, view, self.pool)
        sketch = _uniform(sketch_key, (residuals.shape[1], _SKETCH)) - 0.5
        moments = jnp.concatenate([curvature.sum(1, keepdims=True), residuals @ sketch], 1)
        searched, moments = _draw_rows(row_key, moments)
        # With a last split that sends every row right, the same product gives a node's totals.
        tested = embedding.take_columns(ring.rows.hashed[searched], jnp.append(columns, 0))
        right = (tested > jnp.append(thresholds, -jnp.inf)).astype(jnp.float32)
        moments = moments.T

        def fit(sums: jax.Array) -> jax.Array:
            return jnp.sum(sums[:, 1:] ** 2, 1) / (jnp.maximum(sums[:, 0], 0) + 2 * _PENALTY)

        rows, chosen = jnp.arange(len(right)), []
        node = jnp.zeros(len(right), jnp.int32)
        sums = (moments @ right)[None]  # By node, moment and split.
        for level in range(self.depth):
            if level:  # A right child has what its parent had, less its sibling's.
                in_left = node == jnp.arange(0, 2**level, 2)[:, None]
                lefts = jnp.tensordot(in_left[:, None] * moments, right, 1)
                sums = jnp.stack([lefts, sums - lefts], 1).reshape(2**level, *sums.shape[1:])
            gains = fit(sums[..., :-1]) + fit(sums[..., -1:] - sums[..., :-1])
            # Many splits part a small node alike. Rounding must not choose among them.
            chosen.append(jnp.argmax(gains >= (1 - 1e-4) * gains.max(1, keepdims=True), 1))
            node = 2 * node + right[rows, chosen[-1][node]].astype(jnp.int32)
        splits = jnp.concatenate(chosen)
        columns, thresholds = columns[splits], thresholds[splits]
        node = _leaves(columns[None], thresholds[None], ring.rows.hashed)[:, 0]
        leaves = jax.nn.one_hot(node, 2**self.depth, dtype=right.dtype).T
        values = _RATE * jnp.clip(leaves @ residuals / (leaves @ curvature + _PENALTY), -4, 4)
        return Forest(columns, thresholds, values), values[node]


def logits(forest: Forest, x: jax.Array) -> jax.Array:
    """Rows `[n, k]` to the sum `[n, c]` of their leaves."""

    def add(total: jax.Array, tree: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        values, leaves = tree
        return total + values[leaves], None

    trees = forest.values, _leaves(forest.columns, forest.thresholds, x).T
    return jax.lax.scan(add, jnp.zeros((len(x), forest.values.shape[2]), x.dtype), trees)[0]


def _leaves(columns: jax.Array, thresholds: jax.Array, x: jax.Array) -> jax.Array:
    """The leaf `[n, t]` of each row `[n, k]` in each tree."""
    (trees, inner), rows = columns.shape, jnp.arange(len(x))[:, None]
    node = jnp.zeros((len(x), trees), jnp.int32)
    for _ in range(inner.bit_length()):
        at = jnp.arange(trees), node
        node = 2 * node + 1 + (x[rows, columns[at]] > thresholds[at])
    return node - inner


def _draw_rows(key: jax.Array, moments: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Places `[s]` in the window, and their `moments` `[w, m]`, scaled to stand for all rows.

    A row is drawn by the size of its moments, as in minimal variance sampling (Ibragimov and Gusev,
    2019), so that few of those which are still answered wrongly are missed.
    """
    count, size = min(_SEARCHED, len(moments)), jnp.linalg.norm(moments, axis=1)
    reach = jnp.cumsum(size)
    step = reach[-1] / count
    places = jnp.searchsorted(reach, (jnp.arange(count) + _uniform(key, ())) * step)
    places = jnp.minimum(places, len(moments) - 1)
    return places, moments[places] * (step / jnp.maximum(size[places], 1e-30))[:, None]


def _draw_splits(key: jax.Array, view: View, count: int) -> tuple[jax.Array, jax.Array]:
    """Columns and thresholds `[p]`. A column is drawn more often the more its values differ."""
    ring, (row_key, split_key) = view.window, jax.random.split(key)
    ages = (_uniform(row_key, (_SAMPLE + 1,)) * (ring.held - ring.waiting)).astype(jnp.int32)
    sample = window.read(ring.rows.hashed, ring.end - 1 - ages)
    differs = (sample[1:] != sample[:-1]) & ~view.growing
    odds = jnp.cumsum(jnp.sqrt(differs.sum(0, dtype=jnp.float32)) + 1e-6)
    draws = _uniform(split_key, (_SAMPLE + 1, count))
    columns = jnp.sum(odds[:-1] < odds[-1] * draws[0, :, None], 1, dtype=jnp.int32)
    # A threshold lies just beside one of two differing values, so it splits even a rare category.
    # The row's number rides in the last bits of its lot, since `argmax` is not vectorised.
    lots = ((differs[:, columns] + draws[1:]) * 2**15).astype(jnp.int32)
    row = jnp.max(lots * _SAMPLE + jnp.arange(_SAMPLE, dtype=jnp.int32)[:, None], 0) % _SAMPLE
    near, far = sample[row, columns], sample[row + 1, columns]
    return columns, near + (far - near) / 16


def _uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return (random_bits(key, shape) >> 8).astype(jnp.float32) / 2**24
