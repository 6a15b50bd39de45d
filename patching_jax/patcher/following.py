"""One pass of the base over some rows, to answer them or also to learn from them."""

from collections.abc import Iterator, Sequence

import numpy as np

from patching_jax import padding, validation
from patching_jax.bases import encoding
from patching_jax.bases.encoding import Encoded
from patching_jax.bases.protocol import Base
from patching_jax.classes import Label
from patching_jax.patcher import delivery, observing
from patching_jax.patcher.candidates import UPDATE_ROWS
from patching_jax.patcher.state import Answers, PatcherState, learn, named, review
from patching_jax.validation import Rows


def answer(state: PatcherState, base: Base, x: object) -> Answers:
    """The patcher's probabilities and the base's, each `[n, c]`."""
    rows, _ = validation.check_rows(x, state.layout)
    if rows.shape[0] and not state.patched:
        encoded = encoding.encode(base, rows, [])
        return named(state, encoded).answers(encoded)
    parts = _encoded(base, rows, state.answering_layers)
    return _joined([named(state, part).answers(part) for _, part in parts], len(state.classes))


def follow(
    before: PatcherState,
    base: Base,
    rows: Rows,
    delivered: delivery.Delivery,
    announced: Sequence[Label] = (),
    watched: np.ndarray | None = None,
) -> tuple[PatcherState, Answers]:
    """The state after `delivered` and the rows `watched` `[n]`, and the answers from `before`."""
    layers = [candidate.layer for candidate in before.candidates]
    layers = layers or list(encoding.candidates(base, rows))
    if before.few.listening or watched is not None:
        before = before._replace(few=before.few.on(layers[0]))
        layers = before.few.beside(layers)
    if moved := (np.diff(delivered.order) < 0).any():
        rows = encoding.take(rows, delivered.order)
    answers, done = [], 0
    for piece, encoded in _encoded(base, rows, layers):
        before = named(before, encoded)
        if piece.start == 0:
            after, lesson = delivery.accept(before, delivered, announced)
        answers.append(before.answers(encoded))
        if watched is not None and len(seen := np.flatnonzero(watched[delivered.order[piece]])):
            table = encoding.take(rows, piece.start + seen)
            after = observing.absorb(after, table, encoded.part(seen))
        if (chosen := delivered.chosen[piece]).any():
            given = answers[-1][0].argmax(1)[chosen]
            learned, part = encoded.part(chosen), lesson.part(slice(done, done + len(given)))
            table = encoding.take(rows, piece.start + np.flatnonzero(chosen))
            after = learn(after, table, learned, part, given)
            done += len(given)
    probs, base_probs = _joined(answers, len(before.classes))
    if delivered.labels:
        said, base_said = (values[delivered.chosen].argmax(1) for values in (probs, base_probs))
        after = review(before, after, lesson.slots, said, base_said, learned)
    back = np.argsort(delivered.order) if moved else slice(None)
    return after, (probs[back], base_probs[back])


def _encoded(base: Base, rows: Rows, layers: Sequence[str]) -> Iterator[tuple[slice, Encoded]]:
    for piece in padding.pieces(rows.shape[0], UPDATE_ROWS):
        yield piece, encoding.encode(base, encoding.take(rows, piece), layers)


def _joined(parts: Sequence[Answers], classes: int) -> Answers:
    empty = np.zeros((0, classes), np.float32)
    probs, base_probs = map(np.concatenate, zip(*parts or [(empty, empty)], strict=True))
    return probs, base_probs
