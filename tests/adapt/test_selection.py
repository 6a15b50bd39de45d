import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from patching_jax.adapt import selection


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(-1e6, 0)), min_size=1), st.data())
def test_picks_are_distinct_start_with_the_best_and_leave_copies_for_last(pool, data):
    values, acquisition = map(np.array, zip(*pool, strict=True))
    budget = data.draw(st.integers(1, len(pool)))
    picks = selection.spread_out(values[:, None].astype(np.float32), acquisition, budget)
    assert len(set(picks)) == len(picks) == budget
    assert picks[0] == acquisition.argmax()
    different = min(budget, len(set(values)))
    assert len(set(values[picks[:different]])) == different


def test_gain_rises_near_the_boundary_and_with_variance():
    near, far, known = selection.log_gain(np.array([0, 1, 0]), np.array([1, 1, 1e-3]), 0.01)
    assert near > far > known
