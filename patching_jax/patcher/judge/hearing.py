"""The end of a delivery: the judge hears the members, and rules."""

from typing import NamedTuple

import numpy as np

from patching_jax.core import padding
from patching_jax.patcher import admission, members, ordering
from patching_jax.patcher.judge import routing, shares
from patching_jax.patcher.judge.ruling import PATCH_ALONE, Routing, Ruling
from patching_jax.patcher.ledger import Entries
from patching_jax.patcher.state import Answers, PatcherState
from patching_jax.verdict.evidence import Evidence, Said

_RECORD_ROWS = 1000
_SHORT_DELIVERY, _LONG_DELIVERY = 16, 64
# `auto` needs 16 rows to begin, and 32 to notice a change.
_LEAST_TAUGHT, _MOST_TAUGHT = (16, 32), 2048


class Record(NamedTuple):
    """The ledger's `n` learned rows, but for late ones and copies, in the order of time.

    Attributes:
        evidence: What was answered before each row's period was learned.
        present: `[n]` bool, the rows that bear on the present: since a patch answers, if one has.
        numbers: `[n]`, each row's place among the learned rows.
        keys: `[n]`, the digest of its id, or 0.
    """

    evidence: Evidence
    present: np.ndarray
    numbers: np.ndarray
    keys: np.ndarray


def conclude(before: PatcherState, state: PatcherState) -> PatcherState:
    """`state`, whose members have learned all that came since `before`, with a new ruling."""
    if state.runner.method != "auto":  # The paper's methods take a drift for granted.
        return state._replace(ruling=PATCH_ALONE)
    changes = [e for e in state.events[len(before.events) :] if e.kind in ("drift", "return")]
    state = members.grow_trees(state, state.tally.rows - before.tally.rows)
    if changes and changes[-1].kind == "return" and not state.speaking[0]:
        # The base's own concept is back, and what was said under another is no evidence.
        state, rehearsed = state._replace(since=changes[-1].row), None
    else:
        state, rehearsed = _rehearse(before, state, bool(changes))
    ruled = _ruled(state)
    # While no patch answers, a breakdown is no reason to fit a temperature to a few rows.
    idle = not (before.ruling.patched or ruled.ruling.patched)
    if rehearsed is not None and state.since > before.since and idle:
        ruled = _ruled(state._replace(since=before.since, ruling=before.ruling))
    state = ruled
    if rehearsed is None or before.repairing or not state.ruling.patched:
        return state
    # No patch was served, so the rehearsal is all that tells of this one.
    return answered(state, rehearsed, routed(state), again=False)


def routed(state: PatcherState) -> PatcherState:
    """`state` with the rest of its ruling, which follows from what the members hold now."""
    few, found = state.few, Routing()
    if few.engaged:
        found = routing.rule(few.record(len(state.classes)), any(state.answering), few.trust)
    repairing = any(state.answering) or found.share > 0
    spared = state.weighting.spared(state.classes) & repairing
    ruling = state.ruling._replace(routing=found, spared=tuple(spared.tolist()))
    return state._replace(ruling=ruling)


def heard(
    speaker: PatcherState, rows: Entries, classes: int, again: bool = True
) -> tuple[Entries, Answers]:
    """At most 1,024 `rows` with the answers of `speaker`, whose members may speak `again`."""
    said = list(np.moveaxis(rows.said, 1, 0))
    said = speaker.said(rows.encoded, speaker.speaking) if again else said
    answers = speaker.answers(rows.encoded, said)
    return rows._replace(
        said=padding.pad_to(np.stack(said, 1), classes, -1),
        served=padding.pad_to(answers.probs, classes, -1),
        answer=answers.labels.astype(np.int32),
        patched=np.full(rows.size, speaker.repairing),
    ), answers


def answered(
    state: PatcherState, places: np.ndarray, speaker: PatcherState, again: bool = True
) -> PatcherState:
    """`state` with the rows at `places` of its ledger `heard` anew."""
    ledger = state.ledger
    for piece in padding.pieces(len(places)):
        rows, _ = heard(speaker, ledger.take(places[piece]), len(state.classes), again)
        columns = {name: getattr(rows, name) for name in ("said", "served", "answer", "patched")}
        ledger = ledger.change(places[piece], **columns)
    return state._replace(ledger=ledger)


def record(state: PatcherState) -> Record:
    """The rows that can tell how `state` does."""
    ledger, classes = state.ledger, len(state.classes)
    fair = (ledger.column("number") >= 0) & (ledger.column("late") == 0)
    fair &= ledger.column("copy") == 0
    if not fair.any():
        none, said = np.zeros(0, int), Said(np.zeros((0, classes)), np.zeros(0, int))
        nothing = Evidence(none, np.zeros(0), none, np.zeros(0), said, said)
        return Record(nothing, none > 0, none, none)
    rows = ledger.take(np.flatnonzero(fair), features=False)
    rows = rows.part(ordering.in_time(rows.time))
    base, served = (padding.pad_to(part, classes, -1) for part in (rows.base_probs, rows.served))
    labels = rows.answer if state.settings.threshold is None else state.labels(served, rows.answer)
    sides = Said(base, state.base_labels(base, rows.base_label)), Said(served, labels)
    evidence = Evidence(rows.label, rows.weight.astype(float), rows.delivery, rows.time, *sides)
    since = rows.number >= state.since
    present = since & rows.patched if np.any(since & rows.patched) else since
    return Record(evidence, present, rows.number, rows.key)


def were_wrong(state: PatcherState, before: int) -> np.ndarray:
    """`[k]` bool, for the latest answers that tell of the present, among numbers `before`."""
    number, label, answer, heard = map(state.ledger.column, ("number", "label", "answer", "heard"))
    return (label != answer)[(number >= 0) & (number < before) & (heard == 1)][-_RECORD_ROWS:]


def _ruled(state: PatcherState) -> PatcherState:
    found = shares.hear(state.ledger, state.since, len(state.classes))
    if found is None:
        return state
    ruling = shares.rule(state.ruling, found, state.speaking)
    # With weights on its classes, the user has chosen the balance.
    if ruling.patched and state.weighting.class_weight is None:
        ruling = shares.balanced(ruling, found)
    return state._replace(ruling=ruling)


def _rehearse(
    before: PatcherState, state: PatcherState, changed: bool
) -> tuple[PatcherState, np.ndarray | None]:
    """Hears members whose earlier words say nothing of them, and gives the places of those rows.

    That is so if they or a class are new, or if the answers broke down in this delivery. They are
    frozen half way through the rows since, and answer the rest.
    """
    first, leader = before.tally.rows, state.leader
    places, order = members.learned(state.ledger, first)
    if len(places) < _SHORT_DELIVERY or not any(state.speaking):
        return state, None
    label, answer = (state.ledger.column(name)[places[order]] for name in ("label", "answer"))
    found = admission.breakdown(were_wrong(state, first), label != answer)
    start, idle = found or 0, not before.ruling.patched
    since = len(order) - start
    half = start + max(since // 2, *(rows for rows in (0, *_LEAST_TAUGHT) if 5 * rows <= 4 * since))
    # It takes more to write off a patch than a base. Streams that need a patch are the wilder ones.
    lasting = found is not None and np.mean((label != answer)[half:]) > (0.5 if idle else 0.9)
    broke = found is not None and (len(order) >= _LONG_DELIVERY or (lasting and changed))
    new = [now and not then for now, then in zip(state.speaking, before.speaking, strict=True)]
    new_class = idle and label.max() >= state.outputs
    if not (broke or new_class or (idle and (any(new) or (changed and state.speaking[0])))):
        return state, None
    # On rows of one class, answering that class is perfect.
    if np.ptp(label[half:]) == 0:
        return state, None

    assert leader is not None
    rows, classes = state.ledger.take(places).part(order), len(state.classes)
    earlier = next((one for one in before.candidates if one.layer == leader.layer), None)
    taught = rows.part(slice(max(half - _MOST_TAUGHT, 0), half))
    frozen = state.runner.rehearsed(earlier, leader, taught, classes) if leader.patched else leader
    speaker = state._replace(candidates=(frozen,), forests=before.forests, grown=before.grown)
    if state.forests is not before.forests:
        speaker = members.with_trees(speaker, rows.number[half:].min(), state.grown != before.grown)
    ledger, rest = state.ledger, np.sort(places[order[half:]])
    for piece in padding.pieces(len(rest)):
        said = speaker.said(ledger.take(rest[piece]).encoded, speaker.speaking)
        ledger = ledger.change(rest[piece], said=np.stack(said, 1))
    ledger = ledger.change(np.sort(places[order[start:half]]), heard=False)
    if lasting or new_class:
        state = state._replace(since=int(rows.number[start:].min()), ruling=Ruling())
    return state._replace(ledger=ledger), rest
