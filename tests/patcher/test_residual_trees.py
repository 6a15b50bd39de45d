import jax
import lightgbm
import numpy as np
import pytest
from scipy.special import softmax

from patching_jax.patcher import residual_trees


@pytest.mark.parametrize("classes", [2, 3])
def test_the_arrays_answer_as_lightgbm_does_in_numpy_and_in_jax(classes, monkeypatch):
    boosters, train = [], lightgbm.train
    monkeypatch.setattr(
        lightgbm, "train", lambda *a, **k: boosters.append(train(*a, **k)) or boosters[-1]
    )
    x = np.random.default_rng(0).normal(size=(700, 5)).astype("f")
    base, y = softmax(x[:, -classes:], 1), x[:, :classes].argmax(1)
    forest = residual_trees.fit(x[:500], base[:500], y[:500], np.ones(500), seed=0)

    steps = np.mean([one.predict(np.c_[x, base], raw_score=True) for one in boosters], 0)
    steps = steps.reshape(len(x), -1)
    logits = 0.7 * np.log(base + 1e-4) + np.pad(steps, ((0, 0), (classes - steps.shape[1], 0)))
    found = residual_trees.predict(forest, x, np.pad(base, ((0, 0), (0, 1))))  # A later class.
    np.testing.assert_allclose(found, np.pad(softmax(logits, 1), ((0, 0), (0, 1))), atol=1e-5)
    np.testing.assert_allclose(
        jax.jit(residual_trees.predict)(forest, x, base), found[:, :-1], atol=1e-5
    )
    assert np.mean(found.argmax(1)[500:] == y[500:]) > 0.85


def test_a_sample_of_a_long_ledger_keeps_the_shares_of_rare_classes_and_heavy_rows():
    rows, even = np.arange(40_000), np.full((40_000, 2), 0.5, "f")
    x, rare = np.float32(rows % 2)[:, None], (rows % 20 == 0).astype(int)  # A tenth where x is 0.
    for weights, share in ((np.ones(40_000), 0.1), (1 + 5.0 * rare, 0.4)):
        forest = residual_trees.fit(x, even, rare, weights, seed=0)
        assert abs(residual_trees.predict(forest, x[:1], even[:1])[0, 1] - share) < 0.04
    weights[0] = 1e30
    assert np.isfinite(residual_trees.fit(x, even, rare, weights, seed=0).values).all()
