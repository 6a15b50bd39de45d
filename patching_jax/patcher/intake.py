"""Enters answered rows in the ledger, and hands those that may teach to the members."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from patching_jax.core.classes import to_slots
from patching_jax.patcher import admission, members, ordering
from patching_jax.patcher.delivery import Delivery
from patching_jax.patcher.events import event
from patching_jax.patcher.few_labels import CELLS
from patching_jax.patcher.judge import hearing
from patching_jax.patcher.ledger import Entries, Fate, unlearned
from patching_jax.patcher.state import Clock, PatcherState, Trial


def layers(state: PatcherState, first: Sequence[str] = (), listening: bool = False) -> list[str]:
    """The layers that anyone reads: the candidates', or the `first` ones while there are none."""
    read = [one.layer for one in state.candidates] or list(first)
    read += state.opening.answering_layers if state.opening else []
    wanted = state.few.layer and (listening or state.few.listening)
    return state.few.beside(read) if wanted else list(dict.fromkeys(read))


def correct(state: PatcherState, delivered: Delivery) -> tuple[PatcherState, np.ndarray]:
    """`state` with the new labels of known ids, and the fates `[n]` of the rows.

    A corrected row that the ledger no longer holds comes anew, as does one that was held back.
    """
    fates, ledger = delivered.fates.copy(), state.ledger
    if not delivered.keys.any():
        return state, fates
    ledger = ledger.without(
        np.flatnonzero(np.isin(ledger.column("key"), delivered.keys[fates == Fate.WAITING]))
    )
    (changed,) = np.nonzero(fates == Fate.CORRECTED)
    keys, held = delivered.keys[changed], ledger.column("key")
    slots = to_slots(delivered.labels[changed].tolist(), state.classes)[0]
    (places,) = np.nonzero(np.isin(held, keys))
    new = dict(zip(keys.tolist(), slots, strict=True))
    ledger = ledger.change(places, label=np.array([new[key] for key in held[places].tolist()]))
    fates[changed[~np.isin(keys, held)]] = Fate.WAITING
    taught = np.count_nonzero(~unlearned(ledger.column("fate")[places]))
    ids = state.ids.add(keys, slots)
    return state._replace(ledger=ledger, ids=ids, corrected=state.corrected + int(taught)), fates


def take(
    state: PatcherState, rows: Entries, first: Sequence[str], asked: np.ndarray | None = None
) -> tuple[PatcherState, np.ndarray, np.ndarray]:
    """`state` after `rows`, and their fates and numbers `[n]`.

    Rows whose fate is `UNLABELLED` show how the others were chosen, and how late it is.
    """
    state = _bounded(state)
    state, rows = _dated(state, rows)
    fates, numbers = rows.fate.copy(), np.full(rows.size, -1)
    state = _leaving_out(state, np.sum((fates > Fate.CORRECTED) & (fates < Fate.UNLABELLED)))
    if (new := unlearned(fates)).any():
        state = _enter(state, rows, new, first, asked)
    if not state.ledger.blocks:
        return state, fates, numbers
    start = state.tally.rows
    state = _accept(state, _due(state))
    if new.any():
        fates[new] = state.ledger.column("fate")[-new.sum() :]
        numbers[new] = state.ledger.column("number")[-new.sum() :]
        state = _explained(state, fates[new])
    return members.teach(state, state.tally.rows - start), fates, numbers


def finish(before: PatcherState, state: PatcherState) -> PatcherState:
    """`state` at the end of a delivery that began at `before`."""
    if state.leader and np.any(state.ledger.column("number") >= (first := before.tally.rows)):
        # Until the members have learned, there is nothing new to rule on.
        if state.leader.taught == state.tally.rows:
            state = hearing.conclude(before, state)
        if state.few.listening:
            changed = state.trial.reported > before.trial.reported
            state = members.teach_few(state, members.lesson(state.ledger, first), changed)
    return hearing.routed(_bounded(state))


def scored(state: PatcherState, rows: Entries) -> PatcherState:
    """`state` with the answers to `rows` in its tally. A copy's would flatter the patch."""
    rows = rows.part(~rows.copy)
    base = state.base_labels(rows.base_probs, rows.base_label)
    return state._replace(tally=state.tally.scoring(rows.answer == rows.label, base == rows.label))


def _bounded(state: PatcherState) -> PatcherState:
    ledger, lost = state.ledger.bounded([*layers(state), *[CELLS] * bool(state.few.room)])
    return _leaving_out(state._replace(ledger=ledger), lost)


def _leaving_out(state: PatcherState, labels: Any) -> PatcherState:
    return state._replace(tally=state.tally._replace(left_out=state.tally.left_out + int(labels)))


def _dated(state: PatcherState, rows: Entries) -> tuple[PatcherState, Entries]:
    """Both, with no time that lies implausibly far ahead."""
    times, clock, ledger = rows.stated_time, state.clock, state.ledger
    if np.isnan(times).any():
        return state, rows
    known = ledger.column("time").astype(float)
    edge = admission.plausible(known, ledger.column("delivery"), times, bool(clock.dated))
    if edge < np.inf:
        (ahead,) = np.nonzero(known > edge)
        # Those rows came when the stream was at the latest time before them.
        then = np.fmax.accumulate(np.where(known > edge, np.nan, known))
        then[np.isnan(then)] = np.fmin.reduce(known, initial=times.min())
        ledger, latest = (
            ledger.change(ahead, time=then[ahead]),
            float(then.max(initial=times.min())),
        )
        clock = Clock(clock.dated, *(latest if t and t > edge else t for t in clock[1:]))
        count = len(ahead) + int(np.sum(times > edge))
        state = state.noting(event("mistyped", state.tally.rows, rows=count))
    times = np.minimum(times, edge)
    seen = float(times.max(initial=-np.inf if clock.seen is None else clock.seen))
    return state._replace(ledger=ledger, clock=clock._replace(seen=seen)), rows._replace(time=times)


def _enter(
    state: PatcherState,
    rows: Entries,
    new: np.ndarray,
    first: Sequence[str],
    asked: np.ndarray | None,
) -> PatcherState:
    """`state` with the `new` `[n]` of the `rows` in its ledger."""
    if not state.candidates:
        widths = {layer: rows.features[layer].shape[1] for layer in first}
        candidates = state.runner.start(widths, len(state.classes), state.tally.rows)
        state = state._replace(candidates=candidates, trial=Trial(origin=state.tally.rows))
    sample = rows.part(new | (rows.fate == Fate.UNLABELLED)) if not new.all() else rows
    suspicion = state.suspicion.after(sample.served, sample.answer, sample.label)
    rows = rows.part(new) if not new.all() else rows
    if asked is not None and np.isin(rows.digest, asked).mean() > 0.5:
        suspicion = admission.Suspicion()
    rows = rows._replace(
        fate=np.maximum(rows.fate, np.int8(suspicion.verdict)),
        delivery=np.full(rows.size, state.deliveries),
        copy=admission.copies(state.ledger, rows),
    )
    ids = state.ids.add(rows.key, rows.label) if rows.key.any() else state.ids
    return state._replace(ledger=state.ledger.add(rows), ids=ids, suspicion=suspicion)


def _due(state: PatcherState) -> np.ndarray:
    """The places of the rows that need wait no longer."""
    ledger, clock = state.ledger, state.clock
    waiting = ledger.column("fate") == Fate.WAITING
    if clock.seen is None:
        return np.flatnonzero(waiting)
    waiting[admission.completed(ledger)] = True
    mature = clock.seen - state.settings.wait
    until = admission.complete_until(ledger) if state.settings.maturity is None else mature
    return np.flatnonzero(waiting & ~(ledger.column("time") > until))


def _accept(state: PatcherState, places: np.ndarray) -> PatcherState:
    """`state` with the rows at `places` weighed and, unless they are outdated, numbered."""
    if not len(places):
        return state
    rows, clock, start = state.ledger.take(places, features=False), state.clock, state.tally.rows
    rows = rows._replace(late=rows.time < (-np.inf if clock.learned is None else clock.learned))
    old = admission.outdated(rows, clock.changed, hearing.were_wrong(state, start))
    order = ordering.merged(rows.label, rows.time, rows.delivery)
    order = order[~old[order]]
    numbers = np.full(rows.size, -1)
    numbers[order] = start + np.arange(len(order))
    weighting = state.weighting.add(len(state.classes), rows.label, rows.sample_weight)
    ledger = state.ledger.change(
        places,
        fate=np.where(old, Fate.OUTDATED, Fate.LEARNED),
        number=numbers,
        late=rows.late,
        weight=rows.sample_weight * weighting.factors(state.classes)[rows.label],
    )
    newest = np.fmax.reduce(rows.time, initial=np.nan if clock.learned is None else clock.learned)
    clock = clock._replace(learned=None if np.isnan(newest) else float(newest))
    tally = state.tally._replace(rows=start + len(order))
    state = state._replace(ledger=ledger, weighting=weighting, clock=clock, tally=tally)
    return scored(_leaving_out(state, old.sum()), rows.part(order))


def _explained(state: PatcherState, fates: np.ndarray) -> PatcherState:
    """`state` with an event if labels are now held back, unless a recent one says so."""
    causes = {Fate.ONE_CLASS: "one_class", Fate.CONTRARY: "contrary"}
    causes |= {Fate.WAITING: "slower_class"} if state.settings.maturity is None else {}
    since = state.tally.rows - state.ledger.size
    told = [one.fields["cause"] for one in state.events if one.kind == "held" and one.row >= since]
    new = [cause for fate, cause in causes.items() if fate in fates and cause not in told]
    return state.noting(*(event("held", state.tally.rows, cause=cause) for cause in new))
