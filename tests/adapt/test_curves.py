import jax
import numpy as np
import pytest

from patching_jax.adapt import curves

forecast, judge = jax.jit(curves.forecast), jax.jit(curves.judge)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("period", "law"),
    [(np.inf, lambda t: (t / 6) ** 2 - 2), (8, lambda t: np.sin(2 * np.pi * t / 8 + 1))],
)
def test_it_finds_the_law_from_past_steps_and_forecasts_by_it(period, law):
    rows = np.random.default_rng(0).normal(size=(14, 200, 3))
    rows[..., -1], times = 1, np.arange(14.0).repeat(200)
    truth = np.array([[1, law(time), 0.2] for time in range(14)])
    signs, state = np.sign(np.einsum("snp,sp->sn", rows, truth)), curves.start(3)
    for step in range(curves.FIRST_STEP, 14):
        past = signs.ravel() * (times < step)
        stale = truth[[max(step - 2, 0), step - 1]]
        state = forecast(state, rows.reshape(-1, 3), past, times, (0.01, 0.01), step, stale)
        best, state = state.best(step), judge(state, rows[step], signs[step])
    np.testing.assert_array_equal(best, state.forecasts[2 + curves.PERIODS.index(period)])
    assert best @ truth[13] / np.linalg.norm(best) / np.linalg.norm(truth[13]) > 0.998


def test_a_short_record_must_be_clearer_than_a_long_one_to_leave_the_line():
    state = curves.Curves(None, np.array([[0], [1]]), jax.numpy.array([1.5, 1.0]))
    assert (state.best(5), state.best(15)) == (0, 1)
