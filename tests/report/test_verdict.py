import collections
import json

import numpy as np
import pytest
from scipy import stats

from patching_jax.report.verdict import judge


def rows(random, count, gain, disagreement=0.2, run=1):
    """Who was right, if the patch leads by `gain` and the same happens `run` times in a row."""
    chance, won = random.random(count // run).repeat(run), (disagreement + gain) / 2
    return np.stack([(chance < won) | (chance > disagreement), chance >= won], axis=1)


def words(*parts):
    random = np.random.default_rng(0)
    runs = (np.concatenate([rows(random, *part) for part in parts]) for _ in range(200))
    return collections.Counter(judge(run, np.ones(len(run))).word for run in runs)


@pytest.mark.parametrize(
    "parts",
    [
        [(500, 0)],
        [(40, 0)],
        [(500, 0, 0.2, 10)],
        [(250, 0.1), (250, 0)],
        [(450, 0.5, 0.6), (50, -0.3, 0.4)],
    ],
)
def test_a_patch_that_is_no_better_is_rarely_called_so(parts):
    assert words(*parts)["better"] <= 10


def test_clear_differences_are_found_even_at_the_very_end():
    assert words((500, 0.15))["better"] > 190
    assert words((500, -0.09))["worse"] > 190
    assert words((460, 0.5, 0.6), (40, -0.5, 0.6))["worse"] > 190


def test_the_interval_is_about_that_of_a_paired_t_test():
    right = rows(np.random.default_rng(0), 250, 0.15)
    expected = stats.ttest_rel(*100.0 * right.T).confidence_interval()
    verdict = judge(right, np.ones(250))
    assert verdict.gain == pytest.approx(np.mean(expected))
    assert 1 <= np.ptp(verdict.interval) / np.ptp(expected) < 1.3


def test_weights_decide_for_a_patch_that_finds_a_rare_class():
    rare = np.random.default_rng(0).random(250) < 0.1
    alarm = np.random.default_rng(1).random(250) < 0.3
    right = np.stack([rare | ~alarm, ~rare], axis=1)
    assert judge(right, np.ones(250)).word == "worse"
    assert "weighted" in (verdict := judge(right, np.where(rare, 5, 0.55))).sentence
    assert verdict.word == "better"


@pytest.mark.parametrize(
    ("count", "options", "reason"),
    [
        (0, {}, "there are 0"),
        (29, {}, "there are 29"),
        (99, {"patched": False}, "no patch is answering"),
        (99, {"flattered": True}, "already learned"),
    ],
)
def test_what_makes_it_too_early(count, options, reason):
    verdict = judge(np.tile([True, False], (count, 1)), np.ones(count), **options)
    assert reason in verdict.sentence
    assert json.loads(json.dumps(verdict.to_json(), allow_nan=False))["verdict"] == "too_early"
