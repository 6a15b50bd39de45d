import jax
import lightgbm
import numpy as np
import pytest
from scipy.special import softmax

import patching_jax as pj
from patching_jax.patcher import members, residual_trees
from patching_jax.patcher.judge.ruling import PATCH_ALONE
from patching_jax.storage.trees import digest


@pytest.mark.parametrize("classes", [2, 3])
def test_the_arrays_answer_as_lightgbm_does_in_numpy_and_in_jax(classes, monkeypatch):
    boosters, train = [], lightgbm.train
    monkeypatch.setattr(
        lightgbm, "train", lambda *a, **k: boosters.append(train(*a, **k)) or boosters[-1]
    )
    x = np.random.default_rng(0).normal(size=(700, 5)).astype("f")
    base, y = softmax(x[:, -classes:], 1), x[:, :classes].argmax(1)
    forests = []
    for rows in (slice(400), slice(400, 500)):
        given = x[rows], base[rows], y[rows], np.ones(len(y[rows]))
        forests.append(residual_trees.fit(*given, seed=0, below=forests))

    best, random, step = (one.predict(np.c_[x, base], raw_score=True) for one in boosters)
    steps = ((best + random) / 2 + step).reshape(len(x), -1)
    logits = 0.7 * np.log(base + 1e-4) + np.pad(steps, ((0, 0), (classes - steps.shape[1], 0)))
    found = residual_trees.predict(forests, x, np.pad(base, ((0, 0), (0, 1))))  # A later class.
    np.testing.assert_allclose(found, np.pad(softmax(logits, 1), ((0, 0), (0, 1))), atol=1e-5)
    np.testing.assert_allclose(
        jax.jit(residual_trees.predict)(forests, x, base), found[:, :-1], atol=1e-5
    )
    assert np.mean(found.argmax(1)[500:] == y[500:]) > 0.85


def test_a_sample_of_a_long_ledger_keeps_the_shares_of_rare_classes_and_heavy_rows():
    rows, even = np.arange(40_000), np.full((40_000, 2), 0.5, "f")
    x, rare = np.float32(rows % 2)[:, None], (rows % 20 == 0).astype(int)  # A tenth where x is 0.
    for weights, share in ((np.ones(40_000), 0.1), (1 + 5.0 * rare, 0.4)):
        forest = residual_trees.fit(x, even, rare, weights, seed=0)
        assert abs(residual_trees.predict([forest], x[:1], even[:1])[0, 1] - share) < 0.04
    weights[0] = 1e30
    assert np.isfinite(residual_trees.fit(x, even, rare, weights, seed=0).values).all()


def test_a_step_follows_its_own_rows_from_where_the_trees_below_left_off():
    x, even = np.float32(np.arange(2000) % 2)[:, None], np.full((2000, 2), 0.5, "f")
    y = (np.random.default_rng(0).random(2000) < np.where(x[:, 0], 0.9, 0.2)).astype(int)
    below = [residual_trees.fit(x, even, y, np.ones(2000), seed=0)]
    before = residual_trees.predict(below, x[:2], even[:2])[:, 1]
    for labels, expected in ((y, before), (np.where(x[:, 0], y, 1 - y), [0.7, before[1]])):
        step = residual_trees.fit(x, even, labels, np.ones(2000), 0, below)
        found = residual_trees.predict([*below, step], x[:2], even[:2])[:, 1]
        np.testing.assert_allclose(found, expected, atol=0.06)


@pytest.mark.slow
def test_trees_grow_by_steps_until_a_third_of_the_ledger_is_new_or_a_class_is(tmp_path):
    x = np.random.default_rng(0).normal(size=(4400, 2)).astype("f")
    y = np.where(x.prod(1) > 0, 1, 2 * (np.arange(len(x)) >= 4200))
    base = pj.from_function(lambda x: (softmax(x, 1), x))
    patcher, states = pj.Patcher(base), []
    for rows in np.split(np.arange(len(x)), [2400, 2700, 3000, 3900, 4200]):
        states.append(patcher.partial_fit(x[rows], y[rows])._state)
        if len(states) == 3:
            patcher.save(tmp_path / "state")
            answers = patcher.predict_proba(x[:50])
    assert [state.grown for state in states] == [2400, 2400, 2400, 3900, 3900, 4400]
    assert [len(state.forests) for state in states] == [1, 2, 2, 1, 2, 1]
    assert states[2].forests[0] is states[0].forests[0]
    loaded = pj.Patcher.load(tmp_path / "state", base)
    assert digest(loaded._state.forests) == digest(states[2].forests)
    np.testing.assert_array_equal(loaded.predict_proba(x[:50]), answers)

    # Under small deliveries, trees without a share wait for a whole new ledger.
    due = states[0]._replace(grown=1200)
    assert due.answering[1] and members.grow_trees(due, 50).grown == 2400
    assert members.grow_trees(due._replace(ruling=PATCH_ALONE), 50).grown == 1200
    assert members.grow_trees(due._replace(ruling=PATCH_ALONE, grown=0), 50).grown == 2400
