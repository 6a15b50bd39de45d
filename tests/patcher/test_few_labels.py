import copy

import jax
import numpy as np
import pandas as pd
import pytest

from patching_jax import Patcher, from_function
from patching_jax.core.errors import InputError
from patching_jax.patcher import few_labels, moved_columns

pytestmark = pytest.mark.slow

# The base then takes most rows for cats, and column 7 tells new rows from old.
SHIFT = 4 * np.eye(12, dtype="f")[0] + 5 * np.eye(12, dtype="f")[7]


@pytest.fixture
def referred(blobs):
    def referred(**options):
        patcher = Patcher(blobs.base(), blobs.names, **options)
        return patcher.set_reference(blobs.original(400, 0)[0])

    return referred


@pytest.fixture
def shifted(blobs):
    def shifted(rows, seed):
        x, y = blobs.original(rows, seed)
        return x + SHIFT, y

    return shifted


def shifts(patcher):
    return [event for event in patcher.events_ if event.kind == "shift"]


def arrays(patcher):
    return [np.asarray(leaf) for leaf in jax.tree.leaves(patcher._state.few.stored()[1])]


def test_a_shift_is_told_once_with_its_columns_whatever_the_batches(blobs, shifted):
    x = np.concatenate([blobs.original(300, 1)[0], shifted(700, 2)[0]])
    frame = pd.DataFrame(x, columns=list("abcdefghijkl"))
    events = []
    for size in (1000, 37):
        patcher = Patcher(from_function(lambda rows: blobs.model(np.asarray(rows))))
        patcher.set_reference(pd.DataFrame(blobs.original(400, 0)[0], columns=frame.columns))
        for start in range(0, 1000, size):
            patcher.observe(frame[start : start + size])
        events.append(shifts(patcher))
    (event,) = events[0]
    assert events[1] == [event]
    assert 300 < event.row < 500
    assert "within their classes" in event.detail
    assert event.detail.endswith("moved most: 'h', 'a'.")


def test_without_trust_no_answer_changes_before_a_label(blobs, referred, shifted):
    patcher, (x, _) = referred().observe(shifted(300, 1)[0]), shifted(100, 2)
    assert shifts(patcher) and not patcher.status().patched
    np.testing.assert_array_equal(patcher.predict_proba(x), blobs.model(x)[0])


def test_with_trust_new_rows_are_repaired_and_old_ones_stay_with_the_base(blobs, referred, shifted):
    patcher, test = referred(trust_unlabelled=True), shifted(300, 2)
    assert patcher.score(*test) < 0.5
    assert patcher.observe(shifted(300, 1)[0]).score(*test) > 0.95
    assert patcher.status().patched
    x, _ = blobs.original(200, 3)
    assert np.mean((patcher.predict_proba(x) == blobs.model(x)[0]).all(1)) > 0.98


def test_labels_overrule_trust(blobs, referred):
    x, y = blobs.original(1500, 1)
    x, y = x[y == "dog"] + SHIFT * (np.arange(12) == 7), y[y == "dog"]  # The base is still right.
    patcher = referred(trust_unlabelled=True).observe(x[:300])
    assert patcher.score(x[300:], y[300:]) < 0.8
    assert patcher.partial_fit(x[:10], y[:10]).score(x[300:], y[300:]) > 0.98


@pytest.mark.parametrize("names", [["cat", "dog", "fox"], ["cat", "fox"], ["dog"]])
def test_class_shares_alone_change_no_answer(blobs, referred, names):
    x, y = blobs.original(3000, 1)
    x = x[np.isin(y, names)]
    patcher = referred(trust_unlabelled=True).observe(x)
    assert ["shares" in event.detail for event in shifts(patcher)] == [True] * (len(names) < 3)
    np.testing.assert_array_equal(patcher.predict_proba(x), blobs.model(x)[0])


def test_ten_chosen_labels_repair_and_the_next_picks_are_others(referred, shifted):
    x, y = shifted(300, 1)
    patcher = referred().observe(x)
    first = patcher.query(x, 10)
    assert len(set(first)) == 10 and len(set(y[first[:3]])) == 3
    assert patcher.partial_fit(x[first], y[first]).score(*shifted(300, 2)) > 0.95
    assert not set(first) & set(patcher.query(x, 10))
    assert sorted(patcher.query(x[:7], 7)) == list(range(7))


def test_labels_may_come_before_the_rows_and_name_a_new_class(blobs):
    x, slots = blobs.draw(600, 1, classes=4)
    patcher = Patcher(blobs.base()).partial_fit(x[:15], slots[:15])
    assert patcher.score(x[400:], slots[400:]) < 0.85
    assert patcher.observe(x[15:400]).score(x[400:], slots[400:]) > 0.95


@pytest.mark.parametrize("labelled", [False, True])
def test_with_no_reference_the_first_rows_serve(blobs, shifted, labelled):
    patcher, (x, y) = Patcher(blobs.base(), blobs.names), blobs.original(300, 0)
    assert not shifts(patcher.partial_fit(x, y) if labelled else patcher.observe(x))
    assert len(shifts(patcher.observe(shifted(200, 1)[0]))) == 1


def test_a_stream_that_is_all_labelled_runs_none_of_it(blobs, monkeypatch):
    monkeypatch.delattr(few_labels, "_jit")
    patcher = Patcher(blobs.base(), blobs.names).partial_fit(*blobs.drifted(300, 0))
    assert patcher.score(*blobs.drifted(100, 1)) > 0.9
    assert len(patcher.query(blobs.drifted(100, 1)[0], 5)) == 5


@pytest.mark.filterwarnings("ignore:.*corrections")
def test_old_rows_leave_the_base_once_their_labels_have_drifted_too(blobs, referred):
    patcher, (x, y) = referred(), blobs.drifted(600, 1)
    patcher.partial_fit(x[:300] + SHIFT, y[:300])
    assert patcher.score(x[300:] + SHIFT, y[300:]) > 0.95
    assert patcher.score(*blobs.original(200, 2)) > 0.97
    assert patcher.partial_fit(x[300:400], y[300:400]).score(x[400:], y[400:]) > 0.95


@pytest.mark.filterwarnings("ignore:.*corrections")
def test_when_labels_swap_the_patch_answers_every_row(blobs, referred):
    patcher = referred().observe(blobs.drifted(300, 1)[0]).partial_fit(*blobs.drifted(12, 2))
    assert not shifts(patcher)
    assert patcher.score(*blobs.drifted(300, 3)) > 0.95


@pytest.mark.parametrize("stop", [0, 100, 450])
def test_a_saved_state_carries_on_the_same(blobs, shifted, tmp_path, stop):
    x = np.concatenate([blobs.original(300, 0)[0], shifted(300, 1)[0]])
    patcher = Patcher(blobs.base(), blobs.names, trust_unlabelled=True)
    patcher.partial_fit(*blobs.original(5, 4)).observe(x[:stop]).save(tmp_path / "state")
    both = patcher, Patcher.load(tmp_path / "state", blobs.base())
    patcher.predict(x)  # Which must change nothing.
    for one in both:
        one.observe(x[stop:]).partial_fit(*shifted(5, 2))
    assert both[1].trust_unlabelled and shifts(both[0]) == shifts(both[1]) != []
    np.testing.assert_array_equal(*(one.predict_proba(x) for one in both))


def test_rollback_keeps_only_the_reference(blobs, referred, shifted):
    x, y = shifted(300, 1)
    patcher = referred(trust_unlabelled=True).observe(x).partial_fit(x[:10], y[:10]).rollback()
    np.testing.assert_array_equal(patcher.predict_proba(x), blobs.model(x)[0])
    assert len(shifts(patcher.observe(x))) == 2


def test_memory_does_not_grow(blobs, referred):
    patcher = referred().observe(blobs.original(100, 1)[0])
    before = [array.shape for array in arrays(patcher)]
    assert [array.shape for array in arrays(patcher.observe(blobs.original(5000, 2)[0]))] == before


@pytest.mark.parametrize("rows", [1, 2, 300])
def test_rows_that_are_all_the_same_give_probabilities(blobs, referred, rows):
    x = np.tile(SHIFT, (rows, 1))
    patcher = referred(trust_unlabelled=True).observe(x).partial_fit(x[:12], ["dog"] * len(x[:12]))
    np.testing.assert_allclose(patcher.predict_proba(np.vstack([x, -x])).sum(1), 1, atol=1e-4)
    assert len(set(patcher.query(x, min(rows, 5)))) == min(rows, 5)


def test_bad_input_is_refused_and_changes_nothing(blobs, referred):
    patcher, (x, y) = referred(), blobs.original(100, 1)
    state = patcher._state
    for call, cause in [
        (lambda: patcher.set_reference(x[:49]), "too small: it has 49 rows"),
        (lambda: patcher.set_reference(x[:0]), "too small"),
        (lambda: patcher.set_reference(x[:, :5]), "shape"),
        (lambda: patcher.set_reference(x, y[:60]), "60 labels"),
        (lambda: patcher.set_reference(x, ["owl"] * 100), "'owl'"),
        (lambda: patcher.observe(np.vstack([x, np.full((1, 12), np.inf)])), "infinity"),
        (lambda: Patcher(blobs.base(), trust_unlabelled="no"), "True or False"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
    assert patcher._state is state and patcher.observe(x[:0])._state is state


def test_a_copy_is_not_changed_by_the_original(referred, shifted):
    patcher, test = referred(trust_unlabelled=True).observe(shifted(200, 1)[0]), shifted(50, 2)
    twin, before = copy.copy(patcher), patcher.predict_proba(test[0])
    patcher.observe(shifted(500, 3)[0]).partial_fit(*test).predict(test[0])
    np.testing.assert_array_equal(twin.predict_proba(test[0]), before)


def test_columns_of_text_and_gaps_are_named():
    random = np.random.default_rng(0)

    def table(towns, gaps):
        age = np.where(random.random(200) < gaps, np.nan, random.normal(size=200))
        columns = {"size": random.normal(size=200), "town": random.choice(towns, 200), "age": age}
        return moved_columns.cells(pd.DataFrame(columns))

    old, names = table(["Ayr", "Bude"], 0), ["size", "town", "age"]
    assert moved_columns.most(old, table(["Ayr", "Bude"], 0), names) == []
    assert moved_columns.most(old, table(["Ayr"], 0.9), names) == ["age", "town"]


def test_the_status_names_the_patch_for_few_labels_when_that_answers(referred, shifted):
    patcher = referred().observe(shifted(300, 1)[0])
    assert patcher.status().shares["few_labels"] == 0
    assert patcher.configure(trust_unlabelled=True).status().shares["few_labels"] == 1
    assert patcher.status().shares["base"] == 0


@pytest.mark.parametrize("rows", [60, 400, 700])
def test_naming_the_reference_again_keeps_the_alarm_and_another_replaces_it(blobs, shifted, rows):
    reference = blobs.original(rows, 0)[0]
    patcher = Patcher(blobs.base(), blobs.names).set_reference(reference)
    patcher.observe(shifted(300, 1)[0]).set_reference(reference).observe(shifted(300, 2)[0])
    assert len(shifts(patcher)) == 1
    patcher.set_reference(blobs.original(50, 3)[0])
    assert np.count_nonzero(patcher._state.few.state.reference.features.any(1)) == 50
