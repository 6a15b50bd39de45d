"""All that a `Patcher` has learned, as one immutable value, and how labels change it.

With several candidate layers, each gets a learner of its own. The one with the most right answers
leads, and the others are dropped once they have had a fair trial.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from patching_jax import padding
from patching_jax.bases.encoding import Encoded
from patching_jax.classes import Label
from patching_jax.patcher.candidates import Candidate, Runner
from patching_jax.patcher.history import Event, Tally
from patching_jax.validation import Layout

# Early layers learn slowly and end higher, so a short trial would favour the late ones.
TRIAL_ROWS = 1000
_CLEAR_LEAD = 3  # Standard deviations.
_FIRST_STEP = 64

Answers = tuple[np.ndarray, np.ndarray]


class PatcherState(NamedTuple):
    """The state of a `Patcher`.

    Attributes:
        runner: The method and the seed.
        layout: What rows look like.
        classes: The class of each probability column; empty until they are known.
        outputs: How many of them the base has.
        candidates: None before the first label, one for each layer on trial, and then the winner.
        step: The updates so far, from which their keys derive.
        origin: The labelled rows before the candidates began.
        tried: The rows of the trial that some candidate has answered with its patch.
        reported: How many of the leader's changes are among the events.
        events: What has happened.
        tally: The right answers.
        repair: JSON values in which `repair` notes how it reads files, once it has read one.
    """

    runner: Runner
    layout: Layout
    classes: tuple[Label, ...]
    outputs: int
    candidates: tuple[Candidate, ...] = ()
    step: int = 0
    origin: int = 0
    tried: int = 0
    reported: int = 0
    events: tuple[Event, ...] = ()
    tally: Tally = Tally()
    repair: dict[str, Any] | None = None

    @property
    def leader(self) -> Candidate | None:
        """The candidate that answers. The paper's first choice wins a tie."""
        return max(self.candidates, key=lambda candidate: candidate.right, default=None)

    def answers(self, encoded: Encoded) -> Answers:
        """The patcher's probabilities and the base's, each `[n, classes]`."""
        count = len(self.classes)
        probs = self.runner.answer(self.leader, encoded, count)
        return probs, padding.pad_to(encoded.probs, count, axis=1)

    def noting(self, *events: Event) -> "PatcherState":
        """The state with further events."""
        return self._replace(events=(*self.events, *events))


def add_classes(
    state: PatcherState, classes: tuple[Label, ...], labels: Sequence[Label]
) -> PatcherState:
    """`state` with `classes`, which begin with its own, before it learns from `labels`."""
    candidates = state.candidates
    if padding.capacity(len(classes)) > padding.capacity(len(state.classes)):
        candidates = tuple(state.runner.grow(candidate, len(classes)) for candidate in candidates)
    events = [
        _new_class(name, state.tally.rows + (labels.index(name) if name in labels else 0))
        for name in classes[len(state.classes) :]
    ]
    return state._replace(classes=classes, candidates=candidates).noting(*events)


def learn(
    state: PatcherState, encoded: Encoded, slots: np.ndarray, answers: np.ndarray
) -> PatcherState:
    """`state` after one or more labelled rows, which it had answered with the slots `answers`."""
    if not state.candidates:
        widths = {layer: features.shape[1] for layer, features in encoded.features.items()}
        candidates = state.runner.start(widths, len(state.classes))
        state = state._replace(candidates=candidates, origin=state.tally.rows)
    # The first labels go in small steps, so that even a single batch tests the layers.
    young = len(state.candidates) > 1 and state.tally.rows - state.origin < TRIAL_ROWS
    for piece in padding.pieces(len(slots), _FIRST_STEP if young else len(slots)):
        part, labels = encoded.part(piece), slots[piece]
        tally = state.tally.add(answers[piece] == labels, part.probs.argmax(1) == labels)
        state = _judge(state._replace(tally=tally), part, labels)
        state = _update(state, part, labels)
    return state


def roll_back(state: PatcherState) -> PatcherState:
    """`state` without its patches. Classes, events and the tally stay."""
    event = Event("rollback", state.tally.rows, "Rolled back to the base.")
    return state._replace(candidates=(), step=0, tried=0, reported=0).noting(event)


def _judge(state: PatcherState, encoded: Encoded, slots: np.ndarray) -> PatcherState:
    """Tests the candidates on rows that they have not learned, and ends the trial when due."""
    if len(state.candidates) == 1 or not any(candidate.patched for candidate in state.candidates):
        return state

    def scored(candidate: Candidate) -> Candidate:
        answers = state.runner.answer(candidate, encoded, len(state.classes)).argmax(1)
        return candidate._replace(right=candidate.right + int((answers == slots).sum()))

    state = state._replace(
        candidates=tuple(map(scored, state.candidates)), tried=state.tried + len(slots)
    )
    *_, second, first = sorted(candidate.right for candidate in state.candidates)
    # A sign test. Two candidates cannot differ on more rows than they got wrong between them.
    clear = first - second > _CLEAR_LEAD * math.sqrt(2 * state.tried - first - second)
    if state.tried < TRIAL_ROWS and not clear:
        return state
    winner = state.leader
    assert winner is not None
    scores = ", ".join(
        f"{candidate.layer} {candidate.right / state.tried:.1%}" for candidate in state.candidates
    )
    detail = f"Layer {winner.layer} won on {state.tried} rows: {scores}."
    return state._replace(candidates=(winner,)).noting(Event("layer", state.tally.rows, detail))


def _update(state: PatcherState, encoded: Encoded, slots: np.ndarray) -> PatcherState:
    results = [
        state.runner.learn(candidate, encoded, slots, len(state.classes), state.step, state.origin)
        for candidate in state.candidates
    ]
    state = state._replace(
        candidates=tuple(candidate for candidate, _ in results), step=state.step + 1
    )
    assert state.leader is not None
    # Candidates find the same changes at their own pace. Counting tells each once, whoever leads.
    changes = state.leader.changes[state.reported :]
    untrained = [
        _new_class(state.classes[slot], row)
        for slot, row in results[0][1].items()
        if slot < state.outputs  # The others were told when their names first came.
    ]
    return state._replace(reported=state.reported + len(changes)).noting(*changes, *untrained)


def _new_class(name: Label, row: int) -> Event:
    return Event("new_class", row, f"The base does not know the class {name!r}.")
