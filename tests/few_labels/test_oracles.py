"""Each part against a plain NumPy, SciPy or scikit-learn oracle."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import mannwhitneyu
from sklearn.kernel_ridge import KernelRidge

from patching_jax.few_labels import acquisition, alarm, geometry, patch, router
from patching_jax.few_labels.state import BLOCK, NO_LABEL, Queue, fold

pytestmark = pytest.mark.slow

ACTIVE = np.array([True, True, True, False])


def queue(features, size, **others):
    """A queue of `size` whose unused rows hold rubbish."""
    columns = {"features": features.astype("f"), **others}
    padded = {
        name: np.concatenate([np.full((size - len(a), *a.shape[1:]), 7, a.dtype), a])
        for name, a in columns.items()
    }
    return Queue(padded, np.int32(len(features)))


def standardised(fitted, rows):
    def drawn_in(x):
        return np.arcsinh((x - fitted.mean(0)) / (2 * fitted.std(0)))

    return drawn_in(rows) / np.sqrt(np.mean(np.sum(drawn_in(fitted) ** 2, 1)))


def gaussian(a, b):
    return np.exp(-cdist(a, b, "sqeuclidean") / 2)


def test_a_queue_holds_the_latest_rows_in_order():
    random, pushed = np.random.default_rng(0), []
    held = queue(np.zeros((0, 1)), 8)
    for count in random.integers(0, 12, 20):
        rows = random.normal(size=(11, 1)).astype("f")
        held = held.push({"features": rows[:count]})
        pushed += rows[:count].tolist()
        assert np.asarray(held.features)[np.asarray(held.held)].tolist() == pushed[-8:]


def test_folding_keeps_distances():
    rows = np.random.default_rng(0).random((20, 5000), "f")
    folded = fold(rows)
    assert folded.shape == (20, 1024)
    np.testing.assert_allclose(cdist(folded, folded), cdist(rows, rows), rtol=0.1)
    np.testing.assert_allclose(*(np.linalg.norm(a, axis=1) for a in (folded, rows)), rtol=0.15)


def test_the_alarm_is_a_rank_test_of_a_witness_from_other_rows():
    random = np.random.default_rng(0)
    old, new = random.normal(size=(90, 3)), random.normal(0.4, 1, (2 * BLOCK, 3))
    probs = random.dirichlet([1, 1], 2 * BLOCK).astype("f")
    reference = queue(old, 100, base_probs=probs[:90], labels=np.full(90, NO_LABEL, np.int32))
    evidence = jax.jit(lambda old, new: alarm.evidence(alarm.baseline(old), new))
    moved, _ = evidence(reference, queue(new, 2 * BLOCK, base_probs=probs))

    first, second, earlier, later = (
        standardised(old[::2], rows) for rows in (old[::2], old[1::2], new[:BLOCK], new[BLOCK:])
    )
    scores = (
        np.sort(gaussian(x, earlier))[:, :-1].mean(1) - gaussian(x, first).mean(1)
        for x in (later, second)
    )
    test = mannwhitneyu(*scores, alternative="greater", use_continuity=False)
    assert jax.scipy.stats.norm.sf(moved) == pytest.approx(test.pvalue, rel=1e-2)


def test_the_router_scores_each_of_its_rows_without_that_row():
    random = np.random.default_rng(0)
    old, new = random.normal(size=(20, 3)), random.normal(5, 1, (20, 3))
    fitted = jax.jit(router.fit)(queue(old, 24), queue(np.vstack([new, new[:3]]), 24))
    points, sides = standardised(old, np.vstack([old, new])), np.repeat([-1.0, 1.0], 20)
    model = KernelRidge(0.1, kernel="rbf", gamma=0.5)
    expected = [
        model.fit(np.delete(points, i, 0), np.delete(sides, i)).predict(points[[i]])[0]
        for i in range(40)
    ]
    np.testing.assert_allclose(fitted.left_out[fitted.used], expected, atol=1e-3)
    found = jax.jit(router.is_new)(fitted, np.array([[0, 0, 0], [5, 5, 5]], "f"))
    assert found.tolist() == [False, True]


def test_a_label_spreads_along_the_pool_and_not_across_a_gap():
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    ring = np.stack([np.cos(angles), np.sin(angles)], 1)
    rows = np.vstack([ring, 3 * ring, np.full((8, 2), 99)]).astype("f")
    embed = jax.jit(lambda rows, mask: geometry.embed(geometry.fit(rows, mask), rows))
    diffused = np.asarray(embed(rows, np.arange(128) < 120))[:, 3:]
    along, across = 66, 0  # Equally far from row 60, to within a tenth.
    assert diffused[60] @ diffused[along] > 0.1 > 0.02 > diffused[60] @ diffused[across]


def test_the_process_agrees_with_the_textbook():
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(12, 5)).astype("f"), random.integers(3, size=12)
    weights = np.array([0, 0, 1, 2, 1, 0, 1, 0.5, 1, 1, 1, 1], "f")
    mean = patch.Linear(random.normal(size=(5, 4)).astype("f"), np.zeros(4, "f"))
    known = np.arange(12) // 3 * 3

    @jax.jit
    def run():
        rows = patch.regression(x, labels, weights, ACTIVE)
        answers = patch.posterior(rows, mean)(x)
        return answers, patch.forecasts(rows, mean, known), acquisition.covariance(rows, x)

    gram, residuals = x @ x.T + (1.6 / 3) ** 2, np.eye(4)[labels] - ACTIVE / 3 - mean(x)

    def gain(count):
        (used,) = np.nonzero(weights[:count])
        noisy = gram[np.ix_(used, used)] + np.diag(0.2 / weights[used])
        return gram[:, used] @ np.linalg.inv(noisy), used

    answers, forecasts, covariance = run()
    everything, used = gain(12)
    np.testing.assert_allclose(answers, mean(x) + everything @ residuals[used], atol=1e-3)
    np.testing.assert_allclose(covariance, gram - everything @ gram[used], atol=1e-3)
    for row in used:
        some, before = gain(known[row])
        expected = mean(x[row]) + some[row] @ residuals[before]
        np.testing.assert_allclose(forecasts[row], expected, atol=1e-3)


def test_each_pick_leaves_the_least_variance():
    random = np.random.default_rng(0)
    x, importance = random.normal(size=(15, 8)), random.random(15)
    gram, allowed = x @ x.T, np.arange(15) > 2

    def left(picks):
        noisy = gram[np.ix_(picks, picks)] + 0.05 * np.eye(len(picks))
        return importance @ np.diag(gram - gram[:, picks] @ np.linalg.solve(noisy, gram[picks]))

    expected = []
    for _ in range(5):
        free = [row for row in np.flatnonzero(allowed) if row not in expected]
        expected.append(min(free, key=lambda row: left([*expected, row])))
    given = (values.astype("f") for values in (gram, importance, allowed))
    assert jax.jit(acquisition.choose)(*given, 5)[:5].tolist() == expected
