import copy
import gc
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import linen as nn

from patching_jax import methods
from patching_jax.bases.flax_base import from_flax
from patching_jax.bases.function_base import from_function
from patching_jax.shell.patcher import Patcher
from patching_jax.storage import trees

pytestmark = pytest.mark.slow

COLUMNS = [f"x{i}" for i in range(12)]


def everything(patcher):
    state = patcher._state
    few, few_arrays = state.few.stored()
    learned = [candidate.state for candidate in state.candidates], state.forests, few_arrays
    records = state.ledger.stored(), state.tally.recent, state.weighting[1:], state.ids.stored()
    bare = tuple(candidate._replace(held=None) for candidate in state.candidates)
    rest = state._replace(candidates=bare, tally=state.tally[:-1], few=few)
    return trees.digest((learned, records)), rest._replace(weighting=0, ledger=0, forests=0, ids=0)


@pytest.fixture(scope="module")
def repaired(blobs):
    patcher = Patcher(blobs.base(), blobs.names).partial_fit(*blobs.original(300, 0))
    for seed in range(1, 5):
        patcher.partial_fit(*blobs.drifted(100, seed))
    return patcher


@pytest.fixture
def patcher(repaired):
    return copy.copy(repaired)


def test_it_answers_as_the_base_until_labels_show_better(blobs):
    patcher = Patcher(blobs.base(), blobs.names)
    x, _ = blobs.original(50, 9)
    for _ in range(2):
        np.testing.assert_array_equal(patcher.predict_proba(x), blobs.model(x)[0])
        patcher.partial_fit(*blobs.original(300, 0))
    assert not patcher.status().patched
    assert patcher.events_ == ()


def test_a_drift_is_repaired_and_its_end_is_noticed(blobs, patcher):
    assert patcher.score(*blobs.drifted(500, 9)) > 0.97
    assert (patcher.status().patched, patcher.status().concept) == (True, 1)
    patcher.partial_fit(*blobs.original(200, 5))
    assert patcher.score(*blobs.original(500, 9)) > 0.97
    assert (patcher.status().patched, patcher.status().concept) == (False, 0)
    assert [event.kind for event in patcher.events_] == ["drift", "return"]
    np.testing.assert_allclose([event.row for event in patcher.events_], [300, 700], atol=5)


def test_the_status_scores_every_batch_before_it_is_learned_even_a_short_one(blobs):
    patcher, right, base_right = Patcher(blobs.base(), blobs.names), [], []
    assert patcher.status().accuracy is None
    for x, y in [blobs.original(200, 0), blobs.drifted(1100, 1), blobs.drifted(7, 2)]:
        right += list(patcher.predict(x) == y)
        base_right += list(blobs.names[blobs.model(x)[0].argmax(1)] == y)
        patcher.partial_fit(x, y)
    expected = [np.mean(part) for part in (right, base_right, right[-500:], base_right[-500:])]
    assert patcher.status()[:5] == (1307, *expected)


def test_rollback_gives_the_base_back_and_learning_starts_afresh(blobs, patcher):
    x, _ = blobs.drifted(20, 9)
    np.testing.assert_array_equal(patcher.rollback().predict_proba(x), blobs.model(x)[0])
    patcher.partial_fit(*blobs.original(300, 0)).partial_fit(*blobs.drifted(300, 1))
    assert patcher.score(*blobs.drifted(500, 9)) > 0.97
    assert [event.kind for event in patcher.events_] == ["drift", "rollback", "drift"]
    assert patcher.events_[-1].row == pytest.approx(1000, abs=5)


@pytest.mark.parametrize(
    "names", [["cat", "dog", "fox", "ant", "bee"], [30, 10, 20, -5, 1000]], ids=["text", "gaps"]
)
def test_new_classes_are_appended_and_old_columns_keep_their_meaning(blobs, names):
    names = np.array(names)
    patcher = Patcher(blobs.base(), names[:3])
    for classes in (3, 4, 5):  # The fifth class outgrows the first capacity.
        x, slots = blobs.draw(400, classes, classes)
        patcher.partial_fit(x, names[slots])
    np.testing.assert_array_equal(patcher.classes_, names)
    x, slots = blobs.draw(300, 9, 5)
    probs = patcher.predict_proba(x)
    assert np.mean(probs.argmax(1) == slots) > 0.95
    np.testing.assert_allclose(probs.sum(1), 1, atol=1e-5)
    np.testing.assert_array_equal(patcher.predict(x), names[probs.argmax(1)])
    new = [event for event in patcher.events_ if event.kind == "new_class"]
    first_rows = [400 * (c - 3) + list(blobs.draw(400, c, c)[1]).index(c - 1) for c in (4, 5)]
    assert [event.row for event in new] == first_rows


def test_making_room_for_classes_keeps_what_was_learned(blobs, patcher):
    x, y = blobs.drifted(200, 9)
    patcher.partial_fit(x[:1], y[:1], classes=["ant", "bee", "cat"])
    assert patcher.classes_.tolist() == ["cat", "dog", "fox", "ant", "bee"]
    assert patcher.score(x, y) > 0.97


def test_a_batch_of_one_class_is_learned_from(blobs, patcher):
    x, y = blobs.drifted(60, 5)
    patcher.partial_fit(x[y == "dog"], y[y == "dog"])
    assert patcher.status().rows == 700 + np.sum(y == "dog")
    assert patcher.score(*blobs.drifted(500, 9)) > 0.97


def test_rows_that_come_alone_are_all_learned_and_survive_a_save(blobs, tmp_path):
    x, y = blobs.drifted(100, 5)
    unbroken = resumed = Patcher(blobs.base(), blobs.names)
    for row in range(100):
        if row == 53:
            assert unbroken._state.leader.taught == 48
            unbroken.save(tmp_path / "state")
            resumed = Patcher.load(tmp_path / "state", blobs.base())
        for one in {id(one): one for one in (unbroken, resumed)}.values():
            one.partial_fit(x[row : row + 1], y[row : row + 1])
    assert unbroken.status().rows == 100 and unbroken.score(*blobs.drifted(100, 6)) > 0.95
    for one in (unbroken, resumed):
        assert one.partial_fit(*blobs.drifted(1024, 7))._state.leader.state.window.seen == 1124
    assert everything(resumed) == everything(unbroken)


@pytest.mark.parametrize("call", ["predict", "predict_proba"])
def test_predicting_needs_memory_for_its_answers_and_a_constant(call):
    patcher = Patcher(from_function(lambda x: (np.full((len(x), 1000), 1e-3, "f"), x)), range(1000))

    def overhead(rows):
        tracemalloc.start()
        answers = getattr(patcher, call)(np.zeros((rows, 1), "f"))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - answers.nbytes

    assert overhead(30_000) < overhead(3000) + 27_000 * 50


def test_without_names_the_classes_are_the_outputs_numbers(blobs):
    patcher, (x, slots) = Patcher(blobs.base()), blobs.draw(40, 0)
    np.testing.assert_array_equal(patcher.predict(x), x[:, :3].argmax(1))
    assert not hasattr(patcher, "classes_")
    with pytest.raises(ValueError, match="mix text"):
        patcher.partial_fit(x, blobs.names[slots])
    assert patcher.partial_fit(x, slots).classes_.tolist() == [0, 1, 2]


def test_frames_are_matched_by_name_and_agree_with_arrays(blobs):
    x, y = blobs.drifted(400, 0)
    frame = pd.DataFrame(x, columns=COLUMNS, index=np.arange(400)[::-1])
    shuffled = frame[sorted(COLUMNS)].assign(note="ignored")  # x0, x1, x10, x11, x2, ...
    on_arrays = Patcher(blobs.base(), blobs.names).partial_fit(x[:200], y[:200])
    on_arrays.partial_fit(jnp.asarray(x[200:]), list(y[200:]))
    on_frames = Patcher(blobs.base(), blobs.names).partial_fit(frame[:200], y[:200])
    on_frames.partial_fit(shuffled[200:], pd.Series(y[200:], dtype="category"))
    np.testing.assert_array_equal(on_frames.predict_proba(shuffled), on_arrays.predict_proba(x))
    with pytest.raises(ValueError, match="missing from x: 'x7'"):
        on_frames.predict(frame.drop(columns="x7"))
    pinned = Patcher(blobs.base(), columns=COLUMNS)
    np.testing.assert_array_equal(pinned.predict_proba(shuffled), blobs.model(x)[0])


def spoiled(x, value):
    x = x.copy()
    x[-1, 3] = value
    return x


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (spoiled(x, -np.inf), y), "infinity.* row 1099, column 3"),
        (lambda x, y: (spoiled(x, np.inf), y), "infinity"),
        (lambda x, y: (spoiled(x, 1e30), y), "features hold"),
        (lambda x, y: (x[:, :5], y), r"shape \[5\], not \[12\]"),
        (lambda x, y: (x[0], y[:1]), "single row"),
        (lambda x, y: (x, y[1:]), "1100 rows, but y has 1099"),
        (lambda x, y: (x, [*y[1:], None]), "missing"),
        (lambda x, y: (x, np.zeros(len(x))), "mix text"),
        (lambda x, y: (x, [f"id{row}" for row in range(len(x))]), "the limit is 1,024"),
    ],
)
def test_bad_input_changes_nothing_even_late_in_a_long_batch(blobs, patcher, spoil, message):
    x, y = blobs.original(1100, 5)
    y[0] = "emu"
    before = everything(patcher)
    with pytest.raises(ValueError, match=message):
        patcher.partial_fit(*spoil(x, y))
    assert everything(patcher) == before


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: (x[:, :3], x), "If they are logits"),
        (lambda x: (np.full((len(x), 3), 0.5), x), "sums to 1.5"),
        (lambda x: (np.full((len(x), 3), np.nan), x), "NaN"),
        (lambda x: (np.full((len(x), 4), 0.25), x), "4 outputs, but classes names 3"),
        (lambda x: (np.full((len(x), 2000), 1 / 2000), x), "the limit is 1,024"),
        (lambda x: (np.eye(3)[[0] * len(x)], np.zeros((len(x), 40_000))), "the limit is 32,768"),
        (lambda x: (np.eye(3)[[0] * len(x)], x[:, :5]), "5 features a row, where it gave 12"),
    ],
)
def test_a_bad_base_changes_nothing(blobs, patcher, model, message):
    patcher.base, before = from_function(model), everything(patcher)
    with pytest.raises(ValueError, match=message):
        patcher.partial_fit(*blobs.original(5, 0))
    assert everything(patcher) == before


def test_bad_arguments_are_named(blobs):
    with pytest.raises(ValueError, match="Did you mean 'incl_noee'"):
        Patcher(blobs.base(), method="incl_noe")
    with pytest.raises(ValueError, match="Wrap the model"):
        Patcher(blobs.model)
    with pytest.raises(ValueError, match="seed"):
        Patcher(blobs.base(), seed=-1)


def test_empty_batches_predictions_and_queries_change_nothing(blobs, patcher):
    before, (x, y) = everything(patcher), blobs.original(30, 5)
    for empty in (x[:0], [], pd.DataFrame()):
        patcher.partial_fit(empty, [])
        assert patcher.predict_proba(empty).shape == (0, 3)
        assert patcher.predict(empty).shape == (0,)
    patcher.predict(pd.DataFrame(x))
    patcher.score(x, y)
    patcher.query(x, 5)
    patcher.predict_then_fit(x, [None] * 30, np.zeros(30, bool))
    assert everything(patcher) == before


def test_predict_then_fit_is_the_two_calls_in_turn(blobs, patcher):
    twin, (x, y) = copy.copy(patcher), blobs.drifted(90, 5)
    labelled = np.arange(90) % 3 > 0
    probs, base_probs = patcher.predict_then_fit(x, np.where(labelled, y, None), labelled)
    np.testing.assert_array_equal(probs, twin.predict_proba(x))
    np.testing.assert_array_equal(base_probs, blobs.model(x)[0])
    assert everything(patcher) == everything(twin.partial_fit(x[labelled], y[labelled]))


@pytest.mark.parametrize("method", ["ridge", "excl_patchee"])
def test_other_methods_go_by_name_and_grow_too(blobs, method):
    patcher = Patcher(blobs.base(), blobs.names, method)
    assert patcher.score(*blobs.original(100, 9)) > 0.97
    patcher.partial_fit(*blobs.drifted(3000, 0))
    assert patcher.score(*blobs.drifted(300, 9)) > 0.9
    candidate = patcher._state.leader
    grown = patcher._state.runner.grow(candidate, 5).state
    for old, new in zip(jax.tree.leaves(candidate.state), jax.tree.leaves(grown), strict=True):
        np.testing.assert_array_equal(new[tuple(map(slice, old.shape))], old)


def test_every_method_has_a_learner_of_its_name():
    assert len(methods.FOR_PATCHER) == 9
    assert [
        methods.assemble(method, methods.design(method)).methods for method in methods.FOR_PATCHER
    ] == [(method,) for method in methods.FOR_PATCHER]


class Forgetful(nn.Module):
    """Its hidden layers keep only the three inputs that it was trained on."""

    @nn.compact
    def __call__(self, x):
        def keep(width):
            return nn.Dense(
                width,
                kernel_init=lambda _, size, *__: (
                    np.eye(size[0], 3, dtype="f") @ np.eye(3, size[1], dtype="f")
                ),
            )

        return keep(3)(nn.relu(keep(4)(nn.relu(keep(8)(x)))))


@pytest.fixture(scope="module")
def forgetful():
    return from_flax(Forgetful(), Forgetful().init(jax.random.key(0), np.zeros((1, 12))))


def test_the_layer_is_chosen_on_the_drift_however_late_it_comes(blobs, forgetful, tmp_path):
    def moved(rows, seed):
        x, y = blobs.original(rows, seed)
        return np.roll(x, 6, axis=1), y

    patcher = Patcher(forgetful, blobs.names).partial_fit(*blobs.original(600, 0))
    assert patcher.status().layer == "Dense_1:input"
    patcher.partial_fit(*moved(100, 1)).save(tmp_path / "state")
    resumed = Patcher.load(tmp_path / "state", forgetful)
    for seed in range(2, 7):
        patcher.partial_fit(*moved(100, seed))
        resumed.partial_fit(*moved(100, seed))
    assert patcher.status().layer == "input"
    assert [event.kind for event in patcher.events_] == ["drift", "layer"]
    assert patcher.events_[-1].detail.startswith("Layer input won")
    assert patcher.score(*moved(300, 9)) > 0.97
    assert everything(resumed) == everything(patcher)


def test_other_layers_rest_while_nothing_drifts_and_catch_up_when_it_does(
    blobs, forgetful, tmp_path
):
    def learned(patcher):
        return [int(candidate.state.window.seen) for candidate in patcher._state.candidates]

    patcher = Patcher(forgetful, blobs.names)
    for seed in range(25):
        patcher.partial_fit(*blobs.original(100, seed))
    first, *others = learned(patcher)
    assert first == 2500 and max(others) <= 1100
    patcher.save(tmp_path / "state")
    resumed = Patcher.load(tmp_path / "state", forgetful)
    for seed in range(6):
        x, y = blobs.original(100, 30 + seed)
        for one in (patcher, resumed):
            one.partial_fit(np.roll(x, 6, axis=1), y)
    drift, layer = patcher.events_
    assert (drift.kind, layer.kind, patcher.status().layer) == ("drift", "layer", "input")
    assert [abs(change.row - 2500) < 10 for change in patcher._state.leader.changes] == [True]
    assert everything(resumed) == everything(patcher)


def test_a_state_that_is_still_held_is_never_written_over(blobs):
    patcher = Patcher(blobs.base(), blobs.names).partial_fit(*blobs.drifted(100, 0))
    kept, places = copy.copy(patcher), set()
    before = everything(kept)
    for seed in range(1, 9):
        patcher.partial_fit(*blobs.drifted(50, seed))
        places.add(patcher._state.leader.state.window.rows.hashed.unsafe_buffer_pointer())
        gc.collect()
    assert everything(kept) == before
    assert len(places) == 2


def test_a_single_large_batch_settles_the_layer(blobs, forgetful):
    x, y = blobs.original(700, 0)
    patcher = Patcher(forgetful, blobs.names).partial_fit(np.roll(x, 6, axis=1), y)
    assert patcher.events_[-1].detail.startswith("Layer input won")


def test_equally_good_layers_get_the_whole_trial_and_then_one_is_kept(blobs, forgetful):
    patcher = Patcher(forgetful, blobs.names).partial_fit(*blobs.drifted(700, 0))
    assert len(patcher._state.candidates) == 3
    patcher.partial_fit(*blobs.drifted(700, 1))
    assert len(patcher._state.candidates) == 1
    assert patcher.events_[-1].detail.startswith(f"Layer {patcher.status().layer} won")


def test_changing_batch_sizes_compile_nothing_new(blobs, forgetful, caplog):
    patcher = Patcher(forgetful, blobs.names).partial_fit(*blobs.drifted(700, 0))

    def compilations(sizes):
        caplog.clear()
        with jax.log_compiles():
            for rows in sizes:
                x, y = blobs.drifted(rows, rows)
                patcher.partial_fit(x, y).predict(x)
        return sum("Compiling" in message for message in caplog.messages)

    assert compilations([1, 16, 64, 128, 256, 1024]) > 0
    assert compilations([2, 3, 17, 50, 65, 99, 129, 300, 777, 1025, 1500]) == 0
