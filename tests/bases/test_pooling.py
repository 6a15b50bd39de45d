import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patching_jax.bases import pooling


def test_a_narrow_map_is_only_flattened():
    maps = np.arange(48.0).reshape(2, 2, 3, 4)
    np.testing.assert_array_equal(pooling.to_features(maps), maps.reshape(2, 24))


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_wide_map_is_averaged_over_tiles(xp):
    maps = np.random.default_rng(0).random((2, 8, 8, 256), np.float32)
    tiles = maps.reshape(2, 4, 2, 4, 2, 256).mean((2, 4))
    np.testing.assert_allclose(pooling.to_features(xp.asarray(maps)), tiles.reshape(2, -1), 1e-5)


@given(st.lists(st.integers(1, 12), max_size=3), st.sampled_from([1, 3, 64, 700, 5000]))
def test_any_map_fits_and_keeps_its_channels_apart(positions, channels):
    maps = np.broadcast_to(np.arange(channels, dtype=np.float32), (1, *positions, channels))
    features = pooling.to_features(maps)
    assert features.shape[1] <= max(pooling.POOLED_WIDTH, channels)
    np.testing.assert_allclose(features.reshape(-1, channels) - np.arange(channels), 0, atol=1e-2)


@pytest.mark.parametrize(
    ("shape", "usually_first", "expected"),
    [
        ((1, 8, 5, 5), False, (1, 5, 5, 8)),
        ((1, 5, 5, 8), True, (1, 5, 5, 8)),
        ((1, 8, 4, 5), True, (1, 4, 5, 8)),
        ((1, 9, 4), False, (1, 9, 4)),
    ],
)
def test_channels_are_found(shape, usually_first, expected):
    assert pooling.channels_last(np.zeros(shape), usually_first).shape == expected
