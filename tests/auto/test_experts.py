"""The experts for tables, each against a plain oracle or a case worked out on paper."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.neighbors import KNeighborsClassifier

from patching_jax.auto import embedding, trend, window
from patching_jax.auto.expert import Lesson, View
from patching_jax.auto.experts import neighbours, shares, trees
from patching_jax.bases.function_base import from_function
from patching_jax.shell.patcher import Patcher

pytestmark = pytest.mark.slow

ROWS, CLASSES = 512, 3


def view_of(queries, x, y, weights=1.0, base_probs=None, growing=False):
    """`queries` beside a full window of the rows `x`."""
    ring = window.empty(ROWS, 128, x.shape[1], CLASSES, {})
    rows = ring.rows._replace(hashed=x, labels=y, weights=np.full(ROWS, weights, "f"))
    ring = ring._replace(rows=rows, seen=jnp.int32(ROWS), held=jnp.int32(ROWS))
    growing, standardiser = np.full(x.shape[1], growing), embedding.identity(x.shape[1])
    view = View(
        queries, None, None, base_probs, np.ones(CLASSES, bool), growing, standardiser, ring
    )
    return jax.tree.map(jnp.asarray, view)


def lesson_of(view, labels, mask, seed=0):
    return Lesson(view, labels, mask, mask.astype("f"), ROWS, 0, jax.random.key(seed))


def chequered(rows, seed):
    """Two of five features decide the class, and no line parts the first two classes."""
    x = np.random.default_rng(seed).uniform(-1, 1, (rows, 5)).astype("f")
    return x, np.where(x[:, 0] > 0.5, 2, (x[:, 0] > -0.2) ^ (x[:, 1] > 0.3)).astype("i")


@given(st.integers(0, 1000))
def test_smallest_finds_what_a_sort_does(seed):
    values = np.random.default_rng(seed).integers(200, size=(4, ROWS)).astype("f")
    places = np.array(jax.jit(neighbours.smallest, static_argnums=1)(values, 8))
    np.testing.assert_array_equal(np.take_along_axis(values, places, 1), np.sort(values)[:, :8])
    assert all(len(set(row)) == 8 for row in places)


def test_neighbours_vote_as_scikit_learns_do():
    (x, y), (queries, _) = chequered(ROWS, 0), chequered(200, 1)
    view = view_of(queries, x, y)
    metric = jax.jit(neighbours.fit_metric, static_argnums=1)(view, 5)
    votes = np.array(jax.jit(neighbours.Neighbours().vote)(neighbours._placed(metric, x), view))
    for voted, weights in [
        (np.expm1(votes[:, 0]) / 50, lambda distance: (distance**2 + 1e-4) ** -3),
        (votes[:, 1] / 4, "uniform"),
    ]:
        oracle = KNeighborsClassifier(32, weights=weights).fit(metric.place(x), y)
        same = np.isclose(voted, oracle.predict_proba(metric.place(queries)), atol=1e-4)
        assert same.all(1).mean() > 0.97  # Ties may fall either way.


def test_neighbours_keep_the_windows_rows_placed_between_refits():
    x, y = chequered(ROWS, 0)
    view, expert = view_of(np.roll(x, 20, 0)[:64], x, y), neighbours.Neighbours()
    whole = neighbours._placed(neighbours.fit_metric(view, 5), x)
    behind = whole._replace(points=whole.points.at[-20:].set(9), squares=0 * whole.squares)
    learned, _ = jax.jit(expert.learn)(behind, (), lesson_of(view, y[:64], np.arange(64) < 20))
    np.testing.assert_array_equal(learned.points, whole.points)
    np.testing.assert_array_equal(learned.squares, np.r_[np.zeros(ROWS - 20), whole.squares[-20:]])


def test_the_metric_weighs_features_by_their_fisher_ratio():
    x, y = chequered(ROWS, 0)
    x = x * np.float32([1, 100, 1, 0, 1])
    fit = jax.jit(neighbours.fit_metric, static_argnums=1)
    metric = fit(view_of(x, x, y, growing=[False] * 4 + [True]), 5)
    means = np.stack([x[y == label].mean(0) for label in range(CLASSES)])
    share = means[y][:, :3].var(0) / x[:, :3].var(0) + 1e-3
    share /= 1.05 - share
    expected = [*np.sqrt(share / share.sum()) / x[:, :3].std(0), 0, 0]
    np.testing.assert_allclose(metric.gain[np.argsort(metric.columns)], expected, rtol=1e-3)


@pytest.fixture(scope="module")
def grown():
    """Params after 100 trees have passed through a ring of 16."""
    expert, (x, y) = trees.Trees(trees=16, depth=3, pool=128), chequered(ROWS, 0)
    view = view_of(x[-128:], x, y)
    params, learn = expert.init(None, view), jax.jit(expert.learn)
    for seed in range(10):
        params, _ = learn(params, (), lesson_of(view, y[-128:], np.ones(128, bool), seed))
    return jax.device_get(params)


def walk(forest, row):
    total = 0
    for columns, thresholds, values in zip(*forest, strict=True):
        node = 0
        while node < len(columns):
            node = 2 * node + (2 if row[columns[node]] > thresholds[node] else 1)
        total = total + values[node - len(columns)]
    return total


def test_a_forests_logits_are_the_sum_of_its_leaves(grown):
    x, _ = chequered(ROWS, 0)
    expected = np.stack([walk(grown["forest"], row) for row in x])
    np.testing.assert_allclose(trees.logits(grown["forest"], jnp.asarray(x)), expected, atol=1e-5)
    np.testing.assert_allclose(grown["margins"], expected, atol=1e-5)


def test_the_newest_tree_is_a_newton_step_from_the_others(grown):
    x, y = chequered(ROWS, 0)
    newest = jax.tree.map(lambda part: part[:1], grown["forest"])
    steps = np.stack([walk(newest, row) for row in x])
    probs, leaf = softmax(grown["margins"] - steps, 1), (steps == steps[0]).all(1)
    gradient, curvature = (np.eye(CLASSES)[y] - probs)[leaf], (probs * (1 - probs))[leaf]
    np.testing.assert_allclose(steps[0], gradient.sum(0) / (curvature.sum(0) + 1) / 4, atol=1e-4)


def test_the_rows_that_are_searched_stand_for_the_window_and_hold_every_large_residual():
    random = np.random.default_rng(0)
    moments = np.float32(random.random((4096, 4)) * (random.random((4096, 1)) < 0.7))
    moments[::100] = 20
    places, scaled = map(np.asarray, trees._draw_rows(jax.random.key(0), moments))
    assert moments[places].any(1).all() and set(range(0, 4096, 100)) <= set(places)
    for end in (1000, 4096):
        np.testing.assert_allclose(scaled[places < end].sum(0), moments[:end].sum(0), rtol=0.1)
    assert not np.any(trees._draw_rows(jax.random.key(0), 0 * moments)[1])


def test_trees_learn_what_no_line_can(grown):
    x, y = chequered(1000, 1)
    assert np.mean(trees.logits(grown["forest"], jnp.asarray(x)).argmax(1) == y) > 0.93


def test_shares_vote_for_the_class_that_the_base_expects_too_seldom():
    expert, (x, y) = shares.Shares(), chequered(ROWS, 0)
    view = view_of(x[:128], x, y, base_probs=np.full((128, CLASSES), 1 / 3, "f"))
    lesson = lesson_of(view, np.zeros(128, "i"), np.arange(128) < 16)
    params, _ = expert.learn(expert.init(None, view), (), lesson)
    rows = np.sum(0.5 ** (np.arange(16) / 16))
    expected = np.log((np.array([rows, 0, 0]) + 1) / (rows / 3 + 1))
    np.testing.assert_allclose(expert.vote(params, view)[0, 0], expected, rtol=1e-5)


def test_only_features_that_keep_setting_records_count_as_growing():
    rng, time = np.random.default_rng(0), np.arange(2000)
    columns = time, -time // 120, rng.normal(size=2000), time % 240, time >= 1000, 0 * time
    state, observe = trend.start(len(columns)), jax.jit(trend.observe)
    for block in np.split(np.stack(columns, 1).astype("f"), 40):
        state = observe(state, block, np.ones(50, bool))
    assert state.growing.tolist() == [True, True, False, False, False, False]


def test_many_classes_are_learned_with_the_shortcuts_for_them():
    rng = np.random.default_rng(0)
    means, labels = rng.normal(size=(200, 24)), rng.integers(200, size=1500)
    x = (means[labels] + 0.3 * rng.normal(size=(1500, 24))).astype("f")
    patcher = Patcher(from_function(lambda x: (np.full((len(x), 200), 1 / 200), x)))
    assert patcher.partial_fit(x[:1200], labels[:1200]).score(x[1200:], labels[1200:]) > 0.95


@pytest.mark.parametrize("classes", [8, 256])
def test_sums_by_class_equal_numpys(classes):
    rng = np.random.default_rng(0)
    values, labels = rng.normal(size=(300, 5)).astype("f"), rng.integers(classes, size=300)
    expected = np.zeros((classes, 5))
    np.add.at(expected, labels, values)
    np.testing.assert_allclose(neighbours._by_class(values, labels, classes), expected, atol=1e-5)


@pytest.mark.parametrize("first", [0, 30, 64, 65, 100, 127, 128 + 90, -3])
def test_a_block_is_written_around_the_end_of_a_ring(first):
    mask = np.random.default_rng(0).random(window.BLOCK) < 0.7
    ring, block = np.arange(256).reshape(128, 2), -1 - np.arange(128).reshape(64, 2)
    expected = ring.copy()
    expected[(first + np.flatnonzero(mask)) % 128] = block[mask]
    written = window.write(jnp.array(ring), jnp.int32(first), jnp.array(block), jnp.array(mask))
    np.testing.assert_array_equal(written, expected)
