import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patching_jax.adapt.standardiser import Standardiser


def follow(x, sizes, max_dims=100):
    now = Standardiser.init(x.shape[1], max_dims)
    for part in np.split(x, np.cumsum(sizes)):
        now, change = now.update(part)
    return now, change


@given(st.lists(st.integers(1, 15), max_size=6))
def test_moments_do_not_depend_on_how_rows_are_batched(sizes):
    x = np.random.default_rng(0).normal(size=(100, 3)) * [1e-6, 1, 0] + [0, 1.7e9, 0.1]
    now, _ = follow(x, sizes)
    np.testing.assert_allclose(now.mean, x.mean(0))
    np.testing.assert_allclose(now.spread, [*x.std(0)[:2], 0], rtol=1e-5)


@pytest.mark.parametrize("max_dims", [3, 100])
def test_a_boundary_keeps_its_scores_when_the_coordinates_change(max_dims):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 8 if max_dims == 3 else 3)) + 5
    x[30:] = 1.2 * x[30:] - 1
    (old, _), (new, change) = follow(x[:30], [], max_dims), follow(x, [30], max_dims)
    boundary = rng.normal(size=4)
    before, after = old.apply(x) @ boundary, new.apply(x) @ change.matrix @ boundary
    np.testing.assert_allclose(after, before, atol=0.03 * before.std() if max_dims == 3 else 1e-5)


def test_the_basis_follows_the_principal_directions():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 12)) + 0.05 * rng.normal(size=(300, 12))
    now, _ = follow(x, [1, 1, 8, 90, 100], max_dims=2)
    exact = np.linalg.svd((x - x.mean(0)) / x.std(0))[2][:2]
    np.testing.assert_allclose(now.basis.T @ now.basis, exact.T @ exact, atol=0.01)


def test_one_wild_value_does_not_flatten_its_column():
    x = np.random.default_rng(3).normal(size=(200, 1))
    x[150] = 1e30
    assert follow(x, [100])[0].spread[0] < 2
