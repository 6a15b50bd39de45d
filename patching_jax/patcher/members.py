"""How the members learn from the ledger.

With several candidate layers, each gets a learner of its own. The one with the most right answers
leads, and the others are dropped once they have had a fair trial. While nothing needs repair there
can be no trial, and they rest.
"""

import math
from collections.abc import Sequence

import numpy as np

from patching_jax.core import padding
from patching_jax.core.classes import Label
from patching_jax.patcher import ordering, residual_trees
from patching_jax.patcher.candidates import UPDATE_ROWS, Candidate
from patching_jax.patcher.events import event
from patching_jax.patcher.few_labels import CELLS
from patching_jax.patcher.ledger import Entries, Fate, Ledger
from patching_jax.patcher.state import PatcherState

# Early layers learn slowly and end higher, so a short trial would favour the late ones.
TRIAL_ROWS = 1000
_CLEAR_LEAD = 3  # Standard deviations.
_CHANGED_ANSWERS = 0.05
# The others rest at so many calm rows. The count is capped, so that a few changes wake them.
_CALM_ROWS, _MOST_CALM_ROWS = 1000, 1200
_CATCH_UP_ROWS = 512
_FIRST_STEP = 64
# An update costs the same for one row as for dozens. So once `auto` is past its first rows, each
# of which tells, rows that come alone are learned a few at a time.
_EAGER_ROWS, _GATHERED_ROWS = 32, 16
_SMALL_LEDGER, _LARGE_DELIVERY = 2048, 200


def learned(ledger: Ledger, start: int, stop: float = math.inf) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows with numbers from `start` to `stop`, and their order in time."""
    number = ledger.column("number")
    (places,) = np.nonzero((number >= start) & (number < stop))
    order = np.argsort(number[places])
    columns = (ledger.column(name)[places[order]] for name in ("label", "time", "delivery"))
    return places, order[ordering.merged(*columns)]


def lesson(ledger: Ledger, start: int, stop: float = math.inf) -> Entries:
    """Those rows, of which there are some, in that order."""
    places, order = learned(ledger, start, stop)
    return ledger.take(places).part(order)


def with_classes(
    state: PatcherState, classes: tuple[Label, ...], labels: Sequence[Label]
) -> PatcherState:
    """`state` with `classes`, which begin with its own, before it learns from `labels`."""
    candidates = state.candidates
    if padding.capacity(len(classes)) > padding.capacity(len(state.classes)):
        candidates = tuple(state.runner.grow(candidate, len(classes)) for candidate in candidates)
    events = [
        event("new_class", state.tally.rows + (labels.index(n) if n in labels else 0), name=n)
        for n in classes[len(state.classes) :]
    ]
    return state._replace(classes=classes, candidates=candidates).noting(*events)


def teach(state: PatcherState, new: int) -> PatcherState:
    """`state` after its candidates have caught up with the ledger, to which `new` rows came."""
    assert state.leader is not None
    start, stop, origin = state.leader.taught, state.tally.rows, state.trial.origin
    if state.runner.method == "auto" and start < stop:
        gathering = new == 1 and start - origin >= _EAGER_ROWS and stop - start < _GATHERED_ROWS
        # Labels that have all been of one class would teach nothing but to answer it.
        if gathering or np.count_nonzero(state.weighting.labels) < 2:
            return state
    start = max(start, stop - int(np.sum(state.ledger.column("number") >= 0)))
    while start < stop:
        # The first labels go in small steps, so that even a single delivery tests the layers.
        step = _FIRST_STEP if start - origin < TRIAL_ROWS else UPDATE_ROWS
        end = min(start + step, stop) if len(state.candidates) > 1 else stop
        rows = lesson(state.ledger, start, end)
        state, start = _update(_try_layers(state, rows, end), rows, end), end
    return state


def grow_trees(state: PatcherState, new: int) -> PatcherState:
    """`state` with new trees if they are due, now that `new` rows have come."""
    size, large = state.ledger.size, new >= _LARGE_DELIVERY
    # Trees that have lost their share rest, as they mostly can under prompt labels.
    resting = state.ruling.patched and not state.answering[1] and not large
    stale = 1 if resting else 1 / 20 if size < _SMALL_LEDGER else 1 / 3
    anew = state.tally.rows - state.grown >= max(stale * size, _GATHERED_ROWS)
    return with_trees(state, state.tally.rows, anew) if anew or large else state


def with_trees(state: PatcherState, stop: int, anew: bool) -> PatcherState:
    """`state` with trees for the rows before the number `stop`, if it has trees and enough rows.

    Unless they are grown `anew`, the last such trees stay, and take a step on the rows since.
    """
    ledger, classes = state.ledger, len(state.classes)
    if not state.tabular or len(state.candidates) != 1 or classes > residual_trees.MOST_CLASSES:
        return state
    below = tuple(one for one in state.forests[:1] if not anew and one.classes == classes)
    number, usable = ledger.column("number"), ~ledger.column("copy")
    usable &= np.isin(ledger.column("fate"), [Fate.LEARNED, Fate.OUTDATED]) & (number < stop)
    usable &= (number >= state.grown) | (not below)
    if usable.sum() < residual_trees.LEAST_ROWS or np.ptp(ledger.column("label")[usable]) == 0:
        return state
    rows = ledger.take(np.flatnonzero(usable))
    rows = rows.part(ordering.in_time(rows.time))
    features, base = rows.features[state.candidates[0].layer], rows.base_probs
    given = features, padding.pad_to(base, classes, axis=1), rows.label, rows.weight
    forest = residual_trees.fit(*given, state.runner.seed, below)
    return state._replace(forests=(*below, forest), grown=state.grown if below else stop)


def teach_few(state: PatcherState, rows: Entries, changed: bool) -> PatcherState:
    """`state` after the patch for few labels has been told of `rows`, and of the pool's answers."""
    classes, index = len(state.classes), np.arange(rows.size, dtype=np.int32)
    base, said = (padding.pad_to(part, classes, -1) for part in (rows.base_probs, rows.said))
    probs = state.ruling.pool(base, list(np.moveaxis(said, 1, 0)))
    spoke = np.any(said != base[:, None], (1, 2))
    columns = {
        "labels": rows.label,
        "weights": np.where(rows.late, 0, rows.weight).astype(np.float32),
        "learner_prob": probs[index, rows.label],
        "patched": spoke & state.ruling.patched,
        "changed": changed & ~(spoke & ~spoke[0]),  # A rehearsal's answers follow the change.
        "place": np.where(spoke, index - spoke.argmax(), index).astype(np.int32),
    }
    cells = rows.features.get(CELLS, np.zeros((rows.size, 0), np.float32))
    return state._replace(few=state.few.learn(cells, rows.encoded, columns).settled())


def _try_layers(state: PatcherState, rows: Entries, end: int) -> PatcherState:
    """Tests the candidates on rows that they have not learned, and ends the trial when due."""
    if len(state.candidates) == 1:
        return state
    trial = state.trial
    resting = trial.calm >= _CALM_ROWS
    answers = [
        state.runner.answer(candidate, rows.encoded, len(state.classes)).argmax(1)
        for candidate in ([state.leader] if resting else state.candidates)
    ]
    # A patch that only recalibrates the base says nothing of which layer would repair a drift.
    changed = np.sum(answers != rows.base_probs.argmax(1), 1).max()
    lull = rows.size - round(changed / _CHANGED_ANSWERS)
    trial = trial._replace(calm=min(max(trial.calm + lull, 0), _MOST_CALM_ROWS))
    if resting or lull > 0:
        return state._replace(trial=trial)
    scored = tuple(
        candidate._replace(right=candidate.right + int((said == rows.label).sum()))
        for candidate, said in zip(state.candidates, answers, strict=True)
    )
    tried = trial.tried + rows.size
    state = state._replace(candidates=scored, trial=trial._replace(tried=tried))
    *_, second, first = sorted(candidate.right for candidate in scored)
    # A sign test. Two candidates cannot differ on more rows than they got wrong between them.
    if tried < TRIAL_ROWS and first - second <= _CLEAR_LEAD * math.sqrt(2 * tried - first - second):
        return state
    winner = max(scored, key=lambda candidate: candidate.right)
    scores = {candidate.layer: candidate.right / tried for candidate in scored}
    won = event("layer", end, layer=winner.layer, rows=tried, scores=scores)
    return state._replace(candidates=(winner,)).noting(won)


def _update(state: PatcherState, rows: Entries, end: int) -> PatcherState:
    """`state` after its candidates have learned `rows`, whose numbers run up to `end`."""
    trial, leader = state.trial, state.leader

    def caught_up(candidate: Candidate) -> tuple[Candidate, dict[int, int]]:
        start = max(candidate.taught, end - rows.size - _CATCH_UP_ROWS)
        own = rows if start == end - rows.size else lesson(state.ledger, start, end)
        return state.runner.learn(candidate, own, len(state.classes), end, trial.origin)

    assert leader is not None
    taught, first_rows = caught_up(leader)
    calm = 0 if taught.changes != leader.changes else trial.calm
    candidates = tuple(
        taught if one is leader else one if calm >= _CALM_ROWS else caught_up(one)[0]
        for one in state.candidates
    )
    # Candidates find the same changes at their own pace. Counting tells each once, whoever leads.
    changes, clock = taught.changes[trial.reported :], state.clock
    if changes:
        number, times = state.ledger.column("number"), state.ledger.column("time")
        time = np.fmax.reduce(times[(number >= 0) & (number <= changes[-1].row)], initial=np.nan)
        clock = clock if np.isnan(time) else clock._replace(changed=float(time))
    untrained = [
        event("new_class", row, name=state.classes[slot])
        for slot, row in first_rows.items()
        if slot < state.outputs  # The others were told when their names first came.
    ]
    trial = trial._replace(calm=calm, reported=trial.reported + len(changes))
    return state._replace(candidates=candidates, trial=trial, clock=clock).noting(
        *changes, *untrained
    )
