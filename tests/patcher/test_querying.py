import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patching_jax.patcher import querying
from patching_jax.shell.patcher import Patcher


def test_the_picks_are_those_of_a_plain_greedy_search():
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(60, 5)), rng.random(60)
    unit = features - features.mean(0)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    picks = []
    for _ in range(12):
        covers = [weights @ (unit @ unit[[*picks, row]].T).max(1).clip(0) for row in range(60)]
        picks.append(int(np.argmax(covers)))
    assert querying.cover(features, weights, 12) == picks


@given(st.integers(1, 600), st.floats(0, 1), st.booleans())
def test_exactly_the_budget_is_picked_even_among_equal_rows(rows, share, equal):
    budget = max(1, round(share * rows))
    features = np.random.default_rng(rows).normal(size=(rows, 3)).astype("f") * (not equal)
    picks = querying.choose(np.ones(rows, "f"), features.__getitem__, budget)
    assert len(picks) == len(set(picks) & set(range(rows))) == budget


def test_a_query_spreads_over_the_groups_of_rows(blobs):
    x, slots = blobs.draw(300, 0, classes=3)
    patcher = Patcher(blobs.base())
    assert sorted(slots[patcher.query(x, 3)]) == [0, 1, 2]
    assert patcher.query(x, 0).tolist() == []
    for budget in (-1, 2.5, 301):
        with pytest.raises(ValueError, match="budget"):
            patcher.query(x, budget)


def test_the_end_of_a_long_sorted_table_is_not_overlooked():
    groups = np.arange(9000) // 3000
    picks = querying.choose(np.ones(9000, "f"), np.eye(3, dtype="f")[groups].__getitem__, 3)
    assert sorted(groups[picks]) == [0, 1, 2]


@pytest.mark.parametrize("method, seed", [("auto", 0), ("auto", 12), ("ridge", 0)])
def test_a_patch_asks_about_the_rows_that_it_doubts(blobs, method, seed):
    patcher = Patcher(blobs.base(), blobs.names, method).partial_fit(*blobs.drifted(400, seed))
    x, _ = blobs.drifted(200, seed + 1)
    x[[17, 101], :3] = [[1.5, 1.5, 0], [0, 1.5, 1.5]]  # Halfway between two classes.
    x[[17, 101], 3:] = 0
    assert {17, 101} <= set(patcher.query(x, 5))
