import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patching_jax.bases.encoding import Encoded
from patching_jax.patcher import admission, ledger
from patching_jax.patcher.ledger import Fate, Ledger
from patching_jax.storage import trees


def rows(values, **columns):
    features = np.float32(values)[:, None]
    encoded = Encoded({"layer": features}, np.full((len(features), 2), 0.5, "f"))
    return ledger.entries(encoded, **{"fate": Fate.LEARNED} | columns)


@given(st.lists(st.tuples(st.integers(0, 9), st.sets(st.integers(0, 30))), min_size=1, max_size=8))
def test_it_behaves_as_a_list_whatever_its_blocks(turns):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger, "_BLOCKS", 2**14)
        kept, plain = Ledger().add(rows([0])), [[0, 0]]
        for turn, (count, chosen) in enumerate(turns, 1):
            new = 100 * turn + np.arange(count)
            before, was = kept, [list(row) for row in plain]
            kept, plain = kept.add(rows(new)), plain + [[value, 0] for value in new]
            places = np.array(sorted(place for place in chosen if 0 < place < len(plain)), int)
            kept = kept.change(places[::2], label=places[::2]).without(places[1::2])
            for place in places[::2]:
                plain[place][1] = place
            plain = [row for place, row in enumerate(plain) if place not in places[1::2]]
            assert before.column("label").tolist() == [label for _, label in was]
        whole = Ledger.restore(trees.flatten(kept.stored())).take()
    assert np.c_[whole.features["layer"], whole.label].tolist() == plain


def test_it_keeps_the_newest_rows_that_fit_and_counts_those_lost_unlearned(monkeypatch):
    monkeypatch.setattr(ledger, "BYTES", 2**17)
    fate = np.repeat([Fate.WAITING, Fate.CONTRARY, Fate.LEARNED], [3, 2, 3000])
    kept, lost = Ledger().add(rows(range(3005), fate=fate)).bounded(["layer"])
    room = ledger.capacity(kept.take())
    assert kept.take().features["layer"].ravel().tolist() == [0, 1, 2, *range(3005 - room, 3005)]
    assert lost == 2
    assert 0.9 < sum(a.nbytes for a in trees.flatten(kept.stored()).values()) / 2**17 < 1.01


def test_copies_are_told_from_rows_labelled_anew_and_from_habits():
    kept = Ledger().add(rows([1, 2, 3, *[9] * 40]))
    assert admission.copies(kept, rows([3, 4, 4, 9])).tolist() == [True, False, True, False]
    assert not admission.copies(kept, rows([1, 2, 3], label=[0, 0, 1])).any()


@pytest.mark.parametrize(
    ("known", "new", "latest"),
    [
        ([1, 2, 3], [4, 4, 400], 4),  # One row is mistyped.
        ([1, 2, 3, 400, 400], [4, 4], 4),  # The last delivery was.
        ([1, 2, 3], [400, 400], np.inf),  # A pause, for all that is known.
        ([1, 2, 2, 2, 400, 401], [3], np.inf),  # A late row after a pause.
        ([400, 401], [1, 2, 3], np.inf),  # Older rows.
    ],
)
def test_a_mistyped_time_is_told_from_a_pause(known, new, latest):
    times, deliveries = np.array(known, float), np.unique(known, return_inverse=True)[1]
    assert admission.plausible(times, deliveries, np.array(new, float), False) == latest


def test_rows_wait_for_the_class_whose_labels_come_later():
    def day(number, label, delivery):
        return rows(np.arange(20), time=number, label=label, delivery=delivery)

    prompt = Ledger().add(day(1, 1, 1)).add(day(2, 0, 2)).add(day(3, 1, 3))
    assert admission.complete_until(prompt) == np.inf
    assert (
        admission.complete_until(Ledger().add(day(1, 1, 1)).add(day(1, 0, 2)).add(day(2, 1, 2)))
        == 1
    )
