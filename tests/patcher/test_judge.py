import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score

from patching_jax.bases.encoding import Encoded
from patching_jax.patcher import admission, ledger
from patching_jax.patcher.judge import shares
from patching_jax.patcher.judge.ruling import PATCH, PATCH_ALONE, Ruling
from patching_jax.patcher.judge.shares import Hearing

BOTH = (True, True)


def world(rows, shares=(0.5, 0.5), seed=0):
    """Labels, their log-likelihoods, and the best probabilities that there are."""
    random = np.random.default_rng(seed)
    y = random.choice(2, rows, p=shares)
    logits = np.outer(random.normal(2 * y - 1), [-1, 1])
    return y, logits, softmax(logits + np.log(shares), 1)


def hearing(y, base, patch, trees):
    rows = ledger.entries(Encoded({"x": np.float32(base)}, np.float32(base)), label=y)
    return Hearing(
        rows._replace(said=np.float32(np.stack([patch, trees], 1))), np.ones(len(y)), 1.0
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_shares_are_those_that_a_general_optimiser_finds(seed):
    random = np.random.default_rng(seed)
    likelihoods, weights = random.random((3, 200)) ** 4 + 1e-4, random.random(200)
    best = minimize(lambda z: -weights @ np.log(softmax(z) @ likelihoods), np.zeros(3))
    found = shares._shares(likelihoods, weights, np.zeros(3))
    np.testing.assert_allclose(found, softmax(best.x), atol=1e-3)


def test_a_member_that_is_no_better_does_not_take_over():
    y, logits, best = world(2000)
    noisy = softmax(logits + np.random.default_rng(1).normal(size=logits.shape), 1)
    assert shares.rule(Ruling(), hearing(y, best, noisy, noisy), BOTH) == Ruling()


def test_an_overconfident_base_gets_its_temperature_and_no_patch():
    y, logits, best = world(2000)
    sure = softmax(2 * logits, 1)
    assert shares.rule(Ruling(), hearing(y, sure, best, best), BOTH) == Ruling((0, 1, 0, 0), 0.5)


def test_the_member_that_is_right_answers_and_one_that_is_silent_cannot():
    y, _, best = world(500)
    heard = hearing(y, best[:, ::-1], best, best[:, ::-1])
    assert shares.rule(Ruling(), heard, BOTH).shares[PATCH] > 0.85
    assert not shares.rule(Ruling(), heard, (False, False)).patched


def test_labels_keep_the_balance_of_a_base_that_weighs_a_rare_class():
    def drawn(seed):
        y, logits, best = world(5000, (0.98, 0.02), seed)
        return y, softmax(logits, 1), best

    y, base, best = drawn(0)
    ruling = shares.balanced(PATCH_ALONE, hearing(y, base, best, best))
    y, base, best = drawn(1)
    kept, plain, wanted = (
        balanced_accuracy_score(y, labels)
        for labels in (ruling.labels(best, base.argmax(1)), best.argmax(1), base.argmax(1))
    )
    assert plain < wanted - 0.15 and kept > wanted - 0.03


def test_evidence_fades_by_time_and_leaves_out_copies():
    y, _, best = world(4)
    columns = {"number": range(4), "time": [3, 4, 1, 5], "late": [0, 0, 1, 0], "copy": [0, 0, 0, 1]}
    rows = ledger.entries(Encoded({"x": np.float32(best)}, np.float32(best)), label=y, **columns)
    heard = shares.hear(ledger.Ledger().add(rows), 0, 2)
    np.testing.assert_allclose(heard.weights, [2 ** (-1 / 400), 1, 2 ** (-2 / 400) / 4], 1e-6)


def test_a_breakdown_is_dated_and_chance_is_none():
    random = np.random.default_rng(0)
    before, calm, broken = (random.random(200) < rate for rate in (0.1, 0.1, 0.8))
    assert admission.breakdown(before, calm) is None
    assert admission.breakdown(before, np.concatenate([calm, broken])) == pytest.approx(200, abs=5)
