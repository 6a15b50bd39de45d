import numpy as np
import pandas as pd
import pytest

import patching_jax as pj
from patching_jax.core import statistics
from patching_jax.core.learner import route
from patching_jax.report import ranking
from patching_jax.studies import metrics, prequential
from patching_jax.studies.prequential import Scores


def scores(accuracy):
    accuracy = np.array(accuracy, float)
    base = np.broadcast_to(accuracy[:, :1], accuracy.shape)
    return Scores(*[accuracy] * len(Scores._fields))._replace(base_accuracy=base)


def test_the_five_metrics_on_a_stream_worked_out_by_hand():
    # The base has 90 before the drift, so 81 counts as recovered. Batch 2 is not scored.
    by_method = {
        "baseline": [88, 92, 0, 50, 50, 50, 50, 50, 50],
        "incl_noee": [88, 92, 0, 50, 80, 81, 70, 90, 94],
        "auto": [88, 92, 99, 90, 90, 90, 90, 90, 90],
    }
    table = metrics.summarise(scores(np.transpose([*by_method.values()])), tuple(by_method), 2)
    np.testing.assert_allclose(table.avg_acc, [50, 77.5, 90])
    np.testing.assert_allclose(table.final_acc, [50, 83, 90])
    np.testing.assert_allclose(table.start_acc, [50, 74.2, 90])
    np.testing.assert_allclose(table.recovery_batches, [np.inf, 3, 1])
    np.testing.assert_allclose(table.adaptation_rank, [11.5 / 6, 6.5 / 6, np.nan])
    np.testing.assert_allclose(table.final_rank, [2, 1, np.nan])
    np.testing.assert_allclose(table.final_rank_all, [3, 1.7, 1.3])


def test_equal_shares_tie_whatever_their_last_digit():
    table = metrics.summarise(scores([[58, 57.999996]]), ("baseline", "guest"), None)
    assert list(table.final_rank_all) == [1.5, 1.5]


def test_without_a_drift_everything_is_scored_and_nothing_recovers():
    table = metrics.summarise(scores([[10], [20]]), ("auto",), None)
    assert table.avg_acc[0] == 15
    assert np.isnan(table.recovery_batches[0])


def test_adaptation_is_the_first_fifteen_scored_batches():
    accuracy = [[0, 0]] * 2 + [[1, 2]] * 15 + [[2, 1]] * 9
    table = metrics.summarise(scores(accuracy), ("baseline", "freezing"), 1)
    assert (list(table.adaptation_rank), list(table.final_rank)) == ([2, 1], [1, 2])


def test_scores_of_five_rows_and_one_of_padding():
    labels = np.array([0, 0, 0, 0, 0, -1])
    base, patch = np.eye(2)[[0, 0, 1, 1, 1, 0]], np.eye(2)[[1, 0, 0, 0, 1, 0]]
    routed = np.array([[True, False, True, False, True, True]])
    found = prequential.score(route(base, patch[None], routed), labels)
    expected = [40, 40, 60, 80, 60, 20, 60, 20, -0.6 * np.log(1e-4)]
    assert [float(part[0]) for part in found] == pytest.approx(expected)


def test_the_interval_is_students():
    assert statistics.interval([1, 2, 3, np.nan]) == pytest.approx((2, 4.3027 / 3**0.5), rel=1e-4)
    assert f"{statistics.interval([1, 2, 3]):.1f}" == "2.0 ± 2.5"
    assert (format(statistics.interval([1])), format(statistics.interval([]))) == ("1.00", "n/a")


def long(scores, **more):
    table = pd.DataFrame(scores).rename_axis("stream").reset_index()
    return table.melt("stream", var_name="method", value_name="avg_acc").assign(**more)


def test_friedman_on_a_case_worked_out_by_hand():
    # Rank sums of 5, 7 and 12 over 4 streams: 12 / 48 * (25 + 49 + 144) - 48 = 6.5.
    table = long({"c": [1, 1, 1, 1], "a": [3, 3, 3, 2], "b": [2, 2, 2, 3]})
    test = pj.friedman(pd.concat([table.assign(seed=0), table.assign(seed=1)]))
    assert test.ranks.to_dict() == {"a": 1.25, "b": 1.75, "c": 3} and test.blocks == 4
    assert test.p_value == pytest.approx(np.exp(-6.5 / 2))
    assert pj.friedman(table.assign(log_loss=table.avg_acc), "log_loss").ranks.index[0] == "c"
    assert pj.friedman(table[table.method != "b"]).p_value == pytest.approx(2 / 2**4)
    labels = pj.critical_difference_plot(table).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == list("abc")
    with pytest.raises(ValueError, match="two values of method"):
        pj.friedman(table[table.method == "a"])


def test_the_critical_difference_is_that_of_demsars_example():
    test = pj.friedman(long(np.zeros((14, 4))))
    assert (test.critical_difference, test.p_value) == pytest.approx((1.25, 1), abs=0.01)
    assert ranking.groups(np.array([1, 1.5, 2.2, 2.4, 5]), difference=1) == [(0, 1), (1, 3)]


@pytest.mark.parametrize(
    ("alarms", "changes", "expected"),
    [
        ([1, 0, 1, 1, 0, 2], (15, 50), (12.5, 3, 0)),
        ([0, 1, 0, 0, 0, 1], (20, 40), (20, 1, 1)),
        ([0] * 6, (20,), (np.inf, 0, 1)),
        ([0, 1, 0, 0, 0, 0], (), (np.nan, 1, 0)),
    ],
)
def test_the_first_alarm_after_a_change_detects_it(alarms, changes, expected):
    found = metrics.detection(np.array(alarms, float), np.arange(10, 70, 10), changes)
    np.testing.assert_allclose(list(found.values()), expected)
