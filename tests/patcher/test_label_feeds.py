"""Labels as they really come: weighted, late, sorted by class, or only for wrong answers."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.utils.class_weight import compute_sample_weight

import patching_jax as pj
from patching_jax.patcher import ordering
from patching_jax.patcher.candidates import Runner
from patching_jax.patcher.judge.ruling import spare

pytestmark = pytest.mark.slow

MEANS = 2.3 * np.eye(12)


def best(classes):
    """The best classifier for `draw` with equal shares. It is right on about nine rows in ten."""
    return pj.from_function(lambda x: (softmax(x @ MEANS[:classes].T, 1), x), fingerprint="best")


def draw(rows, shares, seed):
    random = np.random.default_rng(seed)
    y = random.choice(len(shares), rows, p=shares)
    return (MEANS[y] + random.normal(size=(rows, 12))).astype("f"), y


def batches(*columns, size=100):
    return [[c[i : i + size] for c in columns] for i in range(0, len(columns[0]), size)]


@pytest.fixture
def taught(monkeypatch):
    """What reaches the learner, call by call: features, weights, and which rows are late."""
    calls, learn = [], Runner.learn

    def spy(self, candidate, rows, *where):
        calls.append((rows.features[candidate.layer], rows.weight, rows.late))
        return learn(self, candidate, rows, *where)

    monkeypatch.setattr(Runner, "learn", spy)
    return calls


@pytest.mark.parametrize("class_weight", ["balanced", {1: 9}, {0: 0.5, 1: 2, 7: 3}, None])
def test_weights_are_scikit_learns_scaled_to_a_mean_of_one(taught, class_weight):
    x, y = draw(200, [0.9, 0.1], 0)
    pj.Patcher(best(2), class_weight=class_weight).partial_fit(x, y)
    expected = compute_sample_weight(class_weight, y)
    np.testing.assert_allclose(taught[0][1], expected / expected.mean(), 1e-5)


def test_sample_weights_are_relative_to_the_whole_call_and_to_earlier_ones(taught):
    x, y = draw(1200, [0.5, 0.5], 0)
    patcher = pj.Patcher(best(2)).partial_fit(x, y, sample_weight=np.repeat([10, 70], [1000, 200]))
    patcher.partial_fit(x[:3], y[:3], sample_weight=[2, 0, 2])
    weights = np.concatenate([weights for _, weights, _ in taught])
    np.testing.assert_allclose(weights, np.repeat([0.5, 3.5, 0.1], [1000, 200, 2]), 1e-2)
    assert patcher.status().rows == 1202


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": [1, -1, 1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": [1, 1, np.nan]}, r"sample_weight\[2\] is nan"),
        ({"sample_weight": [np.inf, 1, 1]}, "finite"),
        ({"sample_weight": [1, 1]}, r"3 rows, but sample_weight has the shape \[2\]"),
        ({"sample_weight": ["a", 1, 1]}, "must hold numbers"),
        ({"time": [1, 2]}, r"3 rows, but time has the shape \[2\]"),
        ({"time": [1, np.nan, 3]}, r"'nan' \(row 1\)"),
        ({"time": ["2024-01-01", "2024-01-02", "soon"]}, r"'soon' \(row 2\)"),
        ({"time": "2024-01-01"}, "earlier times were numbers"),
    ],
)
def test_bad_weights_and_times_change_nothing(arguments, message):
    x, y = draw(3, [0.5, 0.5], 0)
    patcher = pj.Patcher(best(2)).partial_fit(x, y, time=0)
    before = patcher._state
    with pytest.raises(ValueError, match=message):
        patcher.partial_fit(x, y, **arguments)
    assert patcher._state is before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"class_weight": "balance"}, 'must be "balanced" or a dictionary'),
        ({"class_weight": {"a": -1}}, "gives 'a' the weight -1"),
        ({"class_weight": {"a": np.nan}}, "finite"),
        ({"class_weight": {"B": 2}}, "names 'B', which is not among"),
        ({"class_weight": {1: 2}}, "mix text"),
        ({"class_weight": {"a": 0, "b": 0}}, "every class the weight 0"),
        ({"feedback": "correction"}, "Did you mean 'corrections'"),
        ({"threshold": 1.5}, "between 0 and 1"),
        ({"threshold": 0.2, "positive": "c"}, "positive is 'c'"),
        ({"maturity": "soon"}, "length of time"),
        ({"maturity": -1}, "length of time"),
        ({"trained_until": "then"}, "number or a date"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        pj.Patcher(best(2), ["a", "b"], **arguments)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_labels_of_one_class_do_not_cost_the_other(class_weight):
    x, y = draw(2000, [0.5, 0.5], 0)
    patcher = pj.Patcher(best(2), class_weight=class_weight).partial_fit(x[y == 0], y[y == 0])
    assert patcher.score(x[y == 1], y[y == 1]) > 0.9


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_balanced_detector_of_a_rare_class_keeps_its_recall(class_weight):
    patcher, (x, y) = pj.Patcher(best(2), class_weight=class_weight), draw(4000, [0, 1], 1)
    recalls = [patcher.score(x, y)]
    for rows, labels in batches(*draw(5000, [0.99, 0.01], 0), size=250):
        recalls.append(patcher.partial_fit(rows, labels).score(x, y))
    assert min(recalls) > recalls[0] - 0.05


def test_a_spared_class_keeps_the_bases_probability():
    probs, base = np.float32([[0.9, 0.1, 0], [0.2, 0.1, 0.7]]), np.float32([[0.1, 0.3, 0.6]] * 2)
    spared = spare(probs, base, np.array([False, False, True]))
    np.testing.assert_allclose(spared, [[0.36, 0.04, 0.6], [0.2, 0.1, 0.7]], atol=1e-6)


def test_rows_go_in_the_order_of_their_times_and_answers_in_the_callers(taught):
    x, y = draw(4, [0.5, 0.5], 0)
    days = pd.Series(pd.to_datetime(["2024-03-04", "2024-03-01", "2024-03-03", "2024-03-02"]))
    patcher = pj.Patcher(best(2))
    probs, _ = patcher.predict_then_fit(x, y, time=days)
    np.testing.assert_array_equal(probs, patcher.predict_proba(x))
    np.testing.assert_array_equal(taught[0][0], x[[1, 3, 2, 0]])
    patcher.partial_fit(x[:3], y[:3], time=["2024-03-05", "2024-03-04", "2024-03-02"])
    assert [late.tolist() for _, _, late in taught] == [[False] * 4, [True, False, False]]


def test_labels_from_before_a_change_do_not_undo_its_repair(tmp_path):
    x, y = draw(1600, [0.5, 0.5], 0)
    y, time = np.where(np.arange(1600) < 800, y, 1 - y), np.arange(1600)
    patcher = pj.Patcher(best(2), class_weight={0: 1, 1: 1.2})
    for rows, labels, times in batches(x[400:1200], y[400:1200], time[400:1200]):
        patcher.partial_fit(rows, labels, time=times)
    patcher.save(tmp_path / "state")
    patcher = pj.Patcher.load(tmp_path / "state", patcher.base)
    assert patcher.class_weight == {0: 1, 1: 1.2}
    patcher.partial_fit(x[:400], y[:400], time=time[:400])
    assert [event.kind for event in patcher.events_] == ["drift"]
    assert patcher.status().rows == 800
    assert patcher.score(x[1200:], y[1200:]) > 0.9


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 0, 3, 1]])
def test_a_call_sorted_by_class_does_no_harm(order):
    x, y = draw(800, [0.25] * 4, 0)
    rows = np.argsort(np.take(order, y), kind="stable")
    patcher, test = pj.Patcher(best(4)).partial_fit(x[rows], y[rows]), draw(4000, [0.25] * 4, 1)
    assert patcher.events_ == ()
    assert patcher.score(*test) > pj.Patcher(best(4)).score(*test) - 0.01


@pytest.mark.parametrize(
    ("runs", "lengths", "is_sorted"),
    [
        ([3, 1, 0, 2], 30, True),
        ([0, 1], [990, 10], True),
        ([0, 1, 0, 1], [200, 1, 99, 300], True),  # One label was corrected after the sort.
        ([3, 1, 0, 2, 5], 10, False),  # Runs in a short batch.
        ([0, 1], 100, False),  # Two of the four classes.
        ([0, 1, 2, 3] * 2, 100, False),
        ([0, 1], [299, 1], False),  # Chance.
        ([0], 500, False),
    ],
)
def test_a_sort_is_told_from_true_runs(runs, lengths, is_sorted):
    assert ordering.is_sorted(np.repeat(runs, lengths), classes=4) == is_sorted


@given(st.lists(st.integers(0, 2), min_size=1, max_size=4), st.integers(0, 99))
def test_a_shuffle_stays_within_one_time(days, seed):
    times, slots = np.repeat(days, 80), np.tile(np.repeat([0, 1], 40), len(days))
    order, shuffled = ordering.arrange(slots, times, 2, np.random.default_rng(seed))
    assert sorted(order) == list(range(len(slots)))
    assert (np.diff(times[order]) >= 0).all()
    assert shuffled == any(days.count(day) == 1 for day in days)


def test_labels_that_all_contradict_get_one_warning_even_in_small_calls():
    x, y = draw(1000, [0.5, 0.5], 0)
    patcher = pj.Patcher(best(2))
    wrong = np.flatnonzero(patcher.predict(x) != y)[:24]
    with pytest.warns(UserWarning, match='feedback="corrections"') as warned:
        for rows, labels in batches(x[wrong], y[wrong], size=4):
            patcher.partial_fit(rows, labels)
    assert [warning.filename for warning in warned] == [__file__]


def test_corrections_do_no_harm_without_drift_and_repair_one():
    patcher, test = pj.Patcher(best(4), feedback="corrections"), draw(4000, [0.25] * 4, 1)
    untouched = patcher.score(*test)

    def serve(x, y):
        for rows, truth in batches(x, y):
            patcher.predict_then_fit(rows, np.where(patcher.predict(rows) == truth, None, truth))

    x, y = draw(3000, [0.25] * 4, 0)
    with warnings.catch_warnings(action="error"):
        serve(x, y)
    assert patcher.status().rows == 3000
    assert patcher.score(*test) > untouched - 0.01
    serve(x[:1000], np.take([1, 0, 2, 3], y[:1000]))
    assert patcher.score(test[0], np.take([1, 0, 2, 3], test[1])) > untouched - 0.05


def test_corrections_without_the_confirmed_rows_are_not_learned():
    x, y = draw(1000, [0.5, 0.5], 0)
    patcher = pj.Patcher(best(2), feedback="corrections")
    wrong = patcher.predict(x) != y
    with pytest.warns(UserWarning, match="nothing was learned"):
        assert patcher.partial_fit(x[wrong], y[wrong]).status().rows == 0
    assert patcher.partial_fit(x, np.where(wrong, y, None)).status().accuracy == 1 - wrong.mean()
