import numpy as np
import pytest

from patching_jax.verdict import evidence
from patching_jax.verdict.evidence import Said
from patching_jax.verdict.metrics import Metric
from patching_jax.verdict.policies import recommend


@pytest.mark.parametrize(
    ("rows", "gains", "policy", "action"),
    [
        (3000, (0, 0, 0), "frozen", "keep"),
        (100, (0, 0.03, 0), "frozen", "wait"),
        (3000, (0.1, 0.1, 0.11), "recalibrated", "recalibrate"),
        (3000, (0, 0.1, 0.11), "patched", "patch"),
        (3000, (0, 0.08, 0.18), "retrained", "retrain"),
    ],
)
def test_the_cheapest_policy_that_is_not_clearly_behind(draw, rows, gains, policy, action):
    names = "recalibrated", "patched", "retrained"
    rivals = {name: draw(rows, gain) for name, gain in zip(names, gains, strict=True)}
    chosen, advice = recommend(rivals, Metric())
    assert (chosen, advice.action) == (policy, action)


def test_a_gain_that_begins_late_is_no_noise(draw, joined):
    late = joined([draw(2400, 0, 0.05), draw(600, 0.4, 0.5)])
    assert recommend({"patched": late}, Metric())[0] == "patched"


def test_a_policy_that_gives_a_rare_class_away_is_ruled_out():
    truth = 1 * (np.arange(2000) % 20 == 0)
    flags = truth | (np.arange(2000) % 7 == 0)
    made = evidence.plain(truth, *(Said(np.eye(2)[one], one) for one in (flags, 0 * flags)))
    chosen, advice = recommend({"recalibrated": made}, Metric())
    assert (chosen, advice.action) == ("frozen", "keep")
    assert "balanced accuracy" in advice.reason
