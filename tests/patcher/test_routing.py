import numpy as np

from patching_jax.few_labels import router
from patching_jax.few_labels.learner import Record
from patching_jax.patcher.judge import routing
from patching_jax.patcher.judge.ruling import Routing, Ruling


def verdict(
    base_right,
    patch_right,
    *,
    depth=router.NEW,
    pool=None,
    trusted=False,
    repeats=False,
    changed=-1,
):
    """The verdict on 20 rows of class 0, of which the base and the patch get so many right."""
    base, own = (np.eye(3, dtype="f")[1 - (np.arange(20) < n)] for n in (base_right, patch_right))
    record = Record(
        np.zeros(20, np.int32),
        base,
        0.5 * own,
        base[:, 0] if pool is None else np.full(20, pool, "f"),
        np.full(20, pool is not None),
        np.arange(20) == changed,
        (np.arange(20) >= 19 * repeats).astype("f"),
        np.full(20, depth, np.int32),
        shifted=trusted,
        apart=True,
        clear=True,
        base_error=0.05,
    )
    return routing.rule(record, pool is not None, trusted)


def test_labels_decide_who_answers():
    assert verdict(5, 15).share == 1
    assert verdict(15, 15).share == 0
    assert verdict(5, 20, repeats=True).share == 0
    assert verdict(15, 15, trusted=True).share == 1
    assert verdict(19, 10, trusted=True).share == 0
    assert verdict(0, 10, pool=0.99).share < 0.25 < 0.75 < verdict(0, 20, pool=0.4).share


def test_a_change_that_the_pool_finds_voids_its_earlier_answers():
    shares = [verdict(0, 20, pool=said, changed=19).share for said in (0.01, 0.99)]
    assert shares[0] == shares[1] < verdict(0, 20, pool=0.01, changed=9).share


def test_old_rows_leave_the_base_only_if_their_own_labels_say_so():
    assert verdict(0, 20, depth=router.CORE).drifted == router.CORE
    assert verdict(16, 20, depth=router.CORE, pool=0.99).drifted == router.CORE
    assert verdict(19, 20, depth=router.CORE, pool=0.8).drifted == router.NEW
    assert verdict(0, 20, pool=0.99).drifted == router.NEW


def test_new_rows_that_stray_among_the_old_do_not_take_the_core_from_the_base():
    strays = np.repeat([router.NEW, router.OUTSIDE, router.FRINGE, router.CORE], [14, 2, 3, 1])
    assert verdict(0, 20, depth=strays, pool=0.99).drifted == router.FRINGE


def test_a_ruling_mixes_new_rows_and_leaves_the_old_to_the_base():
    ruling = Ruling((0, 0, 1, 0), routing=Routing(0.75, np.log(3), router.OUTSIDE))
    base, patch, scores = (np.tile(np.float32(p), (3, 1)) for p in ([1, 0], [0.6, 0.4], [0, 1]))
    depths = np.array([router.NEW, router.OUTSIDE, router.FRINGE])
    probs = ruling.probabilities(base, [patch, base], (depths, scores))
    few = 0.98 * 0.25 + 0.01
    np.testing.assert_allclose(probs[:, 0], [0.75 * few + 0.25 * 0.6, 0.6, 1], rtol=1e-6)
    assert {k: v for k, v in ruling.by_member().items() if v} == {"patch": 0.25, "few_labels": 0.75}
