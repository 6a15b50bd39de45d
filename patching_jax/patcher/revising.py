"""Takes back what was learned: all of it, what wrong labels taught, or what some rows did."""

import numpy as np

from patching_jax.core import padding
from patching_jax.core.classes import to_slots
from patching_jax.patcher import intake, ledger, members
from patching_jax.patcher.events import Tally, event
from patching_jax.patcher.few_labels import FewLabels
from patching_jax.patcher.ids import Memory
from patching_jax.patcher.judge import hearing
from patching_jax.patcher.ledger import Entries, Fate
from patching_jax.patcher.state import PatcherState

_GIVEN = ("key", "digest", "stated_time", "sample_weight")


def roll_back(state: PatcherState) -> PatcherState:
    """`state` without its patches and its ledger."""
    return state.blank(state.few.rolled_back()).noting(event("rollback", state.tally.rows))


def settle(state: PatcherState) -> PatcherState:
    """`state`, learned again if labels have been corrected."""
    if not state.corrected or state.opening:
        return state
    rows = _replayable(state, state.ledger.take())
    lost = state.tally.rows - state.trial.origin - int(np.sum(rows.number >= 0))
    again = _replay(state, rows, state.few.without_labels(), state.ids)
    return again.noting(
        event("corrected", again.tally.rows, rows=state.corrected, kept=rows.size, cost=lost)
    )


def erase(state: PatcherState, keys: np.ndarray) -> tuple[PatcherState, int]:
    """`state` as if it had never met the ids with these `keys`, and how many of them it knew."""
    keys = np.unique(keys)
    labelled = state.ids.slots(keys) >= 0
    if not (known := int(np.sum(labelled | (state.observed_ids.slots(keys) >= 0)))):
        return state, 0
    ids, observed = state.ids.without(keys), state.observed_ids.without(keys)
    rows = state.ledger.take() if state.ledger.blocks else None
    gone = rows and rows.part(np.isin(rows.key, keys))
    few, kept = state.few.erased(keys, gone and gone.features), 0
    lost = state.tally.rows - state.trial.origin + state.few.observed
    state = state._replace(observed_ids=observed, events=())
    if rows and gone:
        # Rows from an older format have no ids, so any of them may be one that is to go.
        anonymous = (rows.delivery == 0) & (labelled.sum() > gone.size)
        lost -= int(np.sum(gone.number >= 0))
        rows = _replayable(state, rows.part(~np.isin(rows.key, keys) & ~anonymous))
        lost, kept = lost - int(np.sum(rows.number >= 0)), rows.size
    if rows and rows.size:
        state = _replay(state, rows, few, ids)
    else:
        state = state._replace(tally=Tally(), classes=state.classes[: state.outputs]).blank(few)
    return state.noting(event("erased", state.tally.rows, rows=known, kept=kept, cost=lost)), known


def close_period(state: PatcherState) -> PatcherState:
    """`state` as if all that came since its `opening` had been one delivery."""
    opening: PatcherState = state.opening
    (places,) = np.nonzero(state.ledger.column("delivery") > opening.deliveries)
    if len(places):
        merged = state.ledger.change(places, delivery=opening.deliveries + 1, heard=True)
        state = state._replace(ledger=merged, deliveries=opening.deliveries + 1)
    if len(places) and not state.corrected:
        speaker = (
            opening if opening.classes else opening._replace(classes=state.classes[: state.outputs])
        )
        state = hearing.answered(state, places, speaker._replace(own_threshold=state.own_threshold))
        tally = opening.tally._replace(rows=state.tally.rows, left_out=state.tally.left_out)
        state = state._replace(tally=tally, ruling=opening.ruling, since=opening.since)
        if np.any(state.ledger.column("number") >= opening.tally.rows):
            state = intake.scored(state, members.lesson(state.ledger, opening.tally.rows))
            state = hearing.conclude(opening, state)
    state = settle(state._replace(opening=None))
    return intake.finish(state, state)


def _replayable(state: PatcherState, rows: Entries) -> Entries:
    """Those of the `rows` that have all the features which are read."""
    read = [rows.features[candidate.layer][:, 0] for candidate in state.candidates]
    return rows.part(np.flatnonzero(~np.isnan(read).any(0)))


def _replay(state: PatcherState, rows: Entries, few: FewLabels, ids: Memory) -> PatcherState:
    """A new state that has been given `rows`, delivery by delivery."""
    first, names = [one.layer for one in state.candidates], np.array(state.classes, object)
    # A class goes with its last row. One that was only announced stays.
    unlabelled = padding.pad_to(state.weighting.labels, len(names)) == 0
    unlabelled[np.unique(state.ledger.column("label"))] = False
    classes = tuple(names[(np.arange(len(names)) < state.outputs) | unlabelled])
    few = few.on(few.layer or first[0]) if (few.layer or first[0]) in rows.features else few
    told = tuple(one for one in state.events if one.kind == "shift")
    new = hearing.routed(state._replace(classes=classes, tally=Tally(), events=told).blank(few))
    starts = np.flatnonzero(np.diff(rows.delivery)) + 1
    for part in map(rows.part, np.split(np.arange(rows.size), starts)):
        before, labels = new, names[part.label].tolist()
        slots, classes = to_slots(labels, new.classes)
        new = members.with_classes(new, classes, labels)._replace(deliveries=new.deliveries + 1)
        chosen = np.isin(part.fate, [Fate.ONE_CLASS, Fate.CONTRARY])
        given = {name: getattr(part, name) for name in _GIVEN}
        given["fate"] = np.where(chosen, part.fate, Fate.WAITING)
        part = ledger.entries(part.encoded, label=slots, **given)
        pieces = map(part.part, padding.pieces(part.size))
        part = ledger.join([hearing.heard(before, piece, len(classes))[0] for piece in pieces])
        new = intake.finish(before, intake.take(new, part, first)[0])
    moved = [new.classes.index(name) if name in new.classes else -1 for name in names]
    return new._replace(ids=ids.renumbered(moved))
