import pytest

from patching_jax.adapt.clock import Clock


def after(times, labels=50):
    clock = Clock(times[0])
    for time in times:
        clock = clock.at(time, labels)
    return clock


def test_a_step_is_the_usual_gap_whatever_one_long_pause():
    assert after([0, 60, 120, 1e6, 1e6 + 60]).steps_to(1e6 + 240) == pytest.approx(3)


def test_single_rows_make_up_a_step_together():
    assert after(range(30), labels=1).step() == pytest.approx(10)


def test_with_no_gap_yet_any_other_time_is_one_step_away():
    clock = after([5.0, 5.0])
    assert (clock.steps_to(5.0), clock.steps_to(1e9), clock.labels) == (0, 1, (100,))


def test_its_memory_is_bounded():
    assert after(range(300))[1:] == after(range(900))[1:]
