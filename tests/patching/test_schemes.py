"""The variants' masks and targets, on four rows worked out from the paper's section 4.4."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patching_jax.core.learner import Batch, Inputs
from patching_jax.patching import buffer, proposals, schemes
from patching_jax.patching.variants import patching
from patching_jax.storage import trees

pytestmark = pytest.mark.slow


def bits(text):
    return jnp.array([digit == "1" for digit in text])


BASE_WRONG = bits("1100")
ROUTED = {"base": bits("1010"), "semi_patch": bits("0101")}
PATCH_RIGHT = {"incl": bits("1110"), "semi_patch": bits("0111"), "excl": bits("1001")}


@pytest.mark.parametrize(
    ("method", "rows", "target"),
    [
        ("incl_noee", "1111", None),
        ("incl_baseee", "1111", "1100"),
        ("semi_baseee", "1110", "1100"),
        ("excl_baseee", "1100", "1100"),
        ("incl_patchee", "1111", "1110"),
        ("semi_patchee", "1101", "0111"),
        ("excl_patchee", "1100", "1001"),
        ("incl_baseee_rehearsal", "1111", "1100"),
    ],
)
def test_rows_and_targets(method, rows, target):
    patch, estimator, _ = schemes.VARIANTS[method]
    np.testing.assert_array_equal(schemes.patch_rows(patch, BASE_WRONG, ROUTED), bits(rows))
    assert (estimator is None) == (target is None)
    if target:
        found = schemes.estimator_target(estimator, BASE_WRONG, PATCH_RIGHT)
        np.testing.assert_array_equal(found, bits(target))


def batch(labels, drifted):
    """Four rows that the base calls class 0."""
    inputs = Inputs(jnp.eye(4), jnp.tile(jnp.array([0.9, 0.1]), (4, 1)), jnp.ones(2, bool))
    return Batch(inputs, jnp.array(labels), jnp.ones(4, bool), jnp.array(drifted))


def test_the_seven_variants_need_four_patches_and_four_estimators():
    state = jax.eval_shape(patching().init, jax.random.key(0), batch([0] * 4, True).inputs)
    assert (len(state.patches), len(state.estimators)) == (4, 4)


def test_before_the_drift_only_rehearsal_and_pretraining_use_the_rows():
    learner = patching(["excl_baseee", "incl_baseee_rehearsal", "incl_noee_pretrained"], hidden=[3])
    key, update = jax.random.key(0), jax.jit(learner.update)
    before, related, unrelated = batch([0, 0, 0, 1], False), [0, 0, 0, 1], [1, 1, 1, 0]
    start = jax.jit(learner.init)(key, before.inputs)

    state, info = update(start, before, key)
    assert info.patch_rows == {"excl": 0, "incl": 0, "pretrained": 4}
    assert trees.digest(state.estimators) == trees.digest(start.estimators)
    assert state.rehearsal.targets[: state.rehearsal.filled].tolist() == [0, 0, 0, 1]
    assert not learner.predict(state, before.inputs).routed.any()

    # The 50% rule, seen in the optimiser's step count.
    for labels, steps in ((related, 2), (unrelated, 1)):
        after, info = update(state, batch(labels, True), key)
        assert info.patch_rows == {"excl": sum(labels), "incl": 4, "pretrained": 4}
        assert after.patches["pretrained"].optimizer[0].count == steps
        assert after.rehearsal.filled == 4


def test_the_base_check_wants_nine_tenths_of_the_old_accuracy():
    everything = jnp.ones(10, bool)
    watch = proposals.record(proposals.start(), jnp.arange(10) < 8, everything, False)
    returned = [
        bool(proposals.has_returned(proposals.record(watch, jnp.arange(10) < n, everything, True)))
        for n in (3, 7, 8)
    ]
    assert returned == [False, False, True]
    assert not proposals.has_returned(proposals.start())


@given(st.lists(st.lists(st.booleans(), min_size=6, max_size=6), max_size=4))
def test_the_buffer_holds_the_latest_chosen_rows_and_mixes_one_to_one(masks):
    ring, kept = buffer.empty((1,), capacity=4), []
    for step, mask in enumerate(map(np.array, masks)):
        rows = np.arange(6) + 6 * step
        x, y, mixed = jax.jit(buffer.mix)(ring, rows[:, None] * 1.0, rows, mask, jax.random.key(0))
        assert mixed.sum() == mask.sum() * (2 if kept else 1)
        assert set(np.asarray(y)[1::2][np.asarray(mixed)[1::2]]) <= set(kept)
        np.testing.assert_array_equal(x[:, 0], y)
        ring = jax.jit(buffer.add)(ring, rows[:, None] * 1.0, rows, mask)
        kept = [*kept, *rows[mask]][-4:]
        assert sorted(np.asarray(ring.targets)[: ring.filled]) == kept
