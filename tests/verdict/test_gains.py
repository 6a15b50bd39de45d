import numpy as np
import pytest
from scipy import stats

from patching_jax.verdict import gains
from patching_jax.verdict.metrics import Metric


def test_the_interval_is_about_that_of_a_paired_t_test(draw):
    made = draw(250, 0.15)
    right = [100.0 * (said.labels == made.truth) for said in (made.patch, made.base)]
    expected = stats.ttest_rel(*right).confidence_interval()
    gain = gains.gain(made, Metric())
    assert gain.value == pytest.approx(np.mean(expected))
    assert 1 <= np.ptp(gain.interval) / np.ptp(expected) < 1.3


@pytest.mark.parametrize(("run", "spread"), [(1, 0), (20, 0), (1, 1.5)])
def test_the_interval_covers_with_runs_and_weights(draw, run, spread):
    random, missed = np.random.default_rng(1), 0
    for _ in range(200):
        made = draw(1000, 0.05, run=run)._replace(weights=random.lognormal(0, spread, 1000))
        low, high = gains.gain(made, Metric()).interval
        missed += not low <= 5 <= high
    assert missed <= 14


def test_a_lower_loss_is_a_gain(draw):
    gain = gains.gain(draw(500, 0.15), Metric("log_loss"))
    assert gain.better
    assert gain.value == gain.base - gain.patch


def test_three_rare_rows_prove_nothing(draw):
    made = draw(2000, 0, 0)
    rows = np.union1d(np.flatnonzero(made.truth == 0), np.flatnonzero(made.truth)[::400])
    made = made.take(rows)
    made = made._replace(base=made.base._replace(labels=0 * made.truth))
    gain = gains.gain(made, Metric("balanced_accuracy"), anytime=True)
    assert gain.value == 50
    assert not gain.better


def test_a_harmed_segment_leads_and_many_harmless_ones_raise_no_alarm(draw, joined):
    made = joined([draw(8000, 0, 0.4), draw(200, -0.3, 0.4), draw(10, -0.3, 0.4)])
    shops = np.repeat([*map(str, range(80)), "007", "few"], [*[100] * 80, 200, 10])
    segments = gains.by_segment(made, Metric(), {"shop": shops})
    assert len(segments) == 81
    assert [segment.value for segment in segments if segment.gain.worse] == ["007"]
    assert segments[0].to_json()["harmed"] is True
    alone = gains.gain(made.take(shops == "007"), Metric())
    assert segments[0].gain.margin > 1.7 * alone.margin
