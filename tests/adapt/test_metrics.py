import numpy as np
import pytest

from patching_jax.adapt import metrics

# Steps 0 to 3 are not scored, but step 3 sets the first target.
CURVES = np.array([[[0.1] * 3] * 3 + [[0.7, 1.0, 0.9], [0.5, 0.95, 0.96], [0.6, 0.7, 0.8]]])


def test_a_worked_case():
    row = metrics.results({"baseline": CURVES}).iloc[0]
    assert row.alc == pytest.approx(4.51)
    assert row.avg_acc == pytest.approx(451 / 6)
    assert (row.l95, row.l95_never) == (2, 0.5)
    assert np.isnan(row.l97)
    assert row.l97_never == 1


def test_labels_to_match_count_a_miss_as_more_than_the_budget():
    methods = {"baseline": CURVES, "better": np.ones_like(CURVES), "worse": CURVES / 2}
    assert list(metrics.results(methods).labels_to_match) == [2, 1, 4]


def test_curves_count_queries_from_one():
    table = metrics.curves({"adapt": CURVES})
    assert list(table.columns) == ["method", "seed", "step", "labels", "accuracy"]
    assert table.set_index(["step", "labels"]).accuracy[4, 2] == pytest.approx(95)


def test_the_error_reduction_is_paired():
    fall = metrics.error_reduction(np.array([1.0, 5.0]), np.array([2.0, 6.0]))
    assert fall == (25, 0)
