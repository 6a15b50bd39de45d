"""The one step: a delivery is answered, entered in the ledger, learned, and judged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from patching_jax.bases import encoding
from patching_jax.bases.encoding import Encoded
from patching_jax.bases.protocol import FEATURES, Base
from patching_jax.core import padding
from patching_jax.core.classes import MAX_CLASSES, Label, to_slots
from patching_jax.core.validation import Rows
from patching_jax.patcher import intake, ledger, members, observing, revising, weighting
from patching_jax.patcher.candidates import UPDATE_ROWS
from patching_jax.patcher.delivery import Delivery
from patching_jax.patcher.events import Event
from patching_jax.patcher.few_labels import CELLS
from patching_jax.patcher.judge import hearing
from patching_jax.patcher.ledger import Entries, Fate
from patching_jax.patcher.moved_columns import cells
from patching_jax.patcher.state import Answers, PatcherState

_BASE_ANSWERS = 2**20
_MOST_PLAIN_COLUMNS = 256


class Receipt(NamedTuple):
    """What became of `n` rows, in the order in which they were given.

    Attributes:
        answers: From before they were learned, for the classes known then.
        fates: `[n]`, the `Fate` of each label.
        numbers: `[n]`, each row's place among the learned rows, by which events name it; or -1.
        events: The new ones.
        shuffled: Whether the rows were sorted by class, and so taken as unordered.
    """

    answers: Answers
    fates: np.ndarray
    numbers: np.ndarray
    events: tuple[Event, ...]
    shuffled: bool


def answer(state: PatcherState, base: Base, rows: Rows) -> Iterator[tuple[slice, Answers]]:
    """The answers for `rows`, a piece at a time."""
    layers, most = state.answering_layers, UPDATE_ROWS
    if not (state.repairing or state.ruling.routes):  # The base is faster on long pieces.
        layers, most = [], max(_BASE_ANSWERS // (state.outputs or MAX_CLASSES), most)
    for piece, _, encoded in encoded_pieces(base, rows, layers, most):
        yield piece, state.named(encoded, base.threshold).answers(encoded)


def joined(parts: Sequence[Answers], classes: int) -> Answers:
    """The answers of all `parts`, which may be none."""
    none = np.zeros((0, classes), np.float32), np.zeros(0, np.intp)
    return Answers(*map(np.concatenate, zip(*parts or [Answers(*none, *none)], strict=True)))


def step(
    before: PatcherState,
    base: Base,
    rows: Rows,
    delivered: Delivery,
    announced: Sequence[Label] = (),
    watched: np.ndarray | None = None,
    asked: np.ndarray | None = None,
) -> tuple[PatcherState, Receipt]:
    """The state after a delivery, in one pass of the base.

    Args:
        before: The state, which answers every row.
        base: The base.
        rows: All `n` rows, with a label or without.
        delivered: Their labels.
        announced: Classes to add ahead of their rows.
        watched: `[n]` bool, the rows that are to be observed too.
        asked: The digests of rows that `query` chose, whose labels are no sign of a selection.
    """
    if not len(delivered.fates):
        nothing = joined([], len(before.classes))
        return before, Receipt(nothing, delivered.fates, delivered.order, (), False)
    layers = [one.layer for one in before.candidates] or list(encoding.candidates(base, rows))
    listening = before.few.listening or watched is not None
    state = before._replace(few=before.few.on(layers[0])) if listening else before
    if moved := (np.diff(delivered.order) < 0).any():
        rows = encoding.take(rows, delivered.order)
    fates, numbers = delivered.fates.copy(), np.full(len(delivered.fates), -1)
    answers: list[Answers] = []
    gathered: list[Entries] = []
    taken = 0
    for piece, table, encoded in encoded_pieces(
        base, rows, intake.layers(state, layers, listening)
    ):
        before = before.named(encoded, base.threshold)
        if not piece.start:
            state = _prepared(state.named(encoded, base.threshold), delivered, announced)
            state = state._replace(tabular=_is_table(state, base, layers[0], encoded))
            state, fates = intake.correct(state, delivered)
        part = _entries(state, table, encoded, delivered, piece, fates)
        part, said = hearing.heard(before, part, len(state.classes))
        gathered.append(part)
        answers.append(said)
        if watched is not None and len(seen := np.flatnonzero(watched[delivered.order[piece]])):
            state = observing.absorb(
                state, encoding.take(table, seen), encoded.part(seen), part.key[seen]
            )
        # A delivery may be larger than memory, so it is taken in as much as the ledger holds.
        if piece.stop == len(fates) or piece.stop - taken >= ledger.capacity(gathered[-1]):
            span = slice(taken, piece.stop)
            state, found, numbers[span] = intake.take(state, ledger.join(gathered), layers, asked)
            fates[span] = np.where(delivered.fates[span] == Fate.CORRECTED, Fate.CORRECTED, found)
            gathered, taken = [], piece.stop
    state = intake.finish(before, state)
    events, state = state.events[len(before.events) :], revising.settle(state)
    back = np.argsort(delivered.order) if moved else slice(None)
    given = Answers(*(column[back] for column in joined(answers, len(before.classes))))
    return state, Receipt(given, fates[back], numbers[back], events, delivered.shuffled)


def _prepared(state: PatcherState, delivered: Delivery, announced: Sequence[Label]) -> PatcherState:
    """`state` with the classes and the clock of a delivery."""
    if not state.candidates:  # Only now may the base's classes be known.
        weighting.check_class_weight(state.weighting.class_weight, state.classes)
    used = np.isin(delivered.fates, [Fate.WAITING, Fate.CORRECTED])
    as_given = delivered.labels[used][np.argsort(delivered.order[used])].tolist()
    _, classes = to_slots([*announced, *as_given], state.classes)
    state = members.with_classes(state, classes, delivered.labels[used].tolist())
    clock = state.clock if delivered.dated is None else state.clock._replace(dated=delivered.dated)
    return state._replace(clock=clock, deliveries=state.deliveries + int(used.any()))


def _is_table(state: PatcherState, base: Base, layer: str, encoded: Encoded) -> bool:
    """Whether trees suit `layer`. A function that gives a narrow row back counts as a table."""
    width = encoded.features[layer].shape[1]
    plain = layer == FEATURES and state.layout.shape == (width,) and width <= _MOST_PLAIN_COLUMNS
    return state.runner.method == "auto" and (plain or base.tabular(layer))


def _entries(
    state: PatcherState,
    table: Rows,
    encoded: Encoded,
    delivered: Delivery,
    piece: slice,
    fates: np.ndarray,
) -> Entries:
    slots = {name: slot for slot, name in enumerate(state.classes)}
    rows = ledger.entries(
        encoded,
        label=[slots.get(name, -1) for name in delivered.labels[piece]],
        fate=fates[piece],
        key=delivered.keys[piece],
        stated_time=delivered.times[piece],
        sample_weight=delivered.sample_weight[piece],
    )
    shown = {CELLS: cells(table)} if state.few.room else {}
    return rows._replace(features=rows.features | shown)


def encoded_pieces(
    base: Base, rows: Rows, layers: Sequence[str], most: int = UPDATE_ROWS
) -> Iterator[tuple[slice, Rows, Encoded]]:
    """Each piece of the `rows`, its rows, and what the base makes of them."""
    for piece in padding.pieces(rows.shape[0], most):
        part = rows if rows.shape[0] <= most else encoding.take(rows, piece)
        yield piece, part, encoding.encode(base, part, layers, piece.start)
