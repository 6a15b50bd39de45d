"""How a reference and rows without labels change a `Patcher`'s state."""

import dataclasses
from typing import Any

import numpy as np

from patching_jax.bases import encoding
from patching_jax.bases.encoding import Encoded
from patching_jax.bases.protocol import Base
from patching_jax.core import padding, validation
from patching_jax.core.classes import check_labels, read_labels, to_slots
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Rows
from patching_jax.few_labels.state import NO_LABEL, REFERENCE_ROWS
from patching_jax.patcher import ids
from patching_jax.patcher.few_labels import LEAST_REFERENCE, FewLabels
from patching_jax.patcher.judge import hearing
from patching_jax.patcher.state import PatcherState


def trusting(state: PatcherState, trust: Any) -> PatcherState:
    """`state` with the user's `trust_unlabelled`."""
    if not isinstance(trust, bool | np.bool_):
        raise InputError(f"trust_unlabelled must be True or False, not {trust!r}.")
    return hearing.routed(state._replace(few=dataclasses.replace(state.few, trust=bool(trust))))


def set_reference(state: PatcherState, base: Base, x: Any, y: Any, row_ids: Any) -> PatcherState:
    """`state` with a random sample of the rows `x` as its reference."""
    rows, layout = validation.check_rows(x, state.layout)
    count = rows.shape[0]
    if count < LEAST_REFERENCE:
        raise InputError(
            f"The reference is too small: it has {count} rows, and needs at least "
            f"{LEAST_REFERENCE}. A few hundred are better."
        )
    labels = None if y is None else check_labels(y, count)
    keys = ids.keys(row_ids, count)
    sample = np.random.default_rng(state.runner.seed).permutation(count)[:REFERENCE_ROWS]
    rows = encoding.take(rows, sample)
    few = _reading(state, base, rows)
    encoded = encoding.encode(base, rows, few.beside([]))
    state = state.named(encoded, base.threshold)
    slots = np.full(count, NO_LABEL, np.int32)
    if labels is not None:
        meant = read_labels(labels, state.classes)
        given = np.array([name is not None for name in meant])
        slots[given], classes = to_slots([n for n in meant if n is not None], state.classes)
        if unknown := classes[len(state.classes) :]:
            raise InputError(f"The reference has the label {unknown[0]!r}, which is not a class.")
    few = few.with_reference(rows, encoded, slots[sample], keys[sample])
    return hearing.routed(_knowing(state, keys)._replace(layout=layout, few=few.settled()))


def observe(state: PatcherState, base: Base, x: Any, row_ids: Any) -> PatcherState:
    """`state` after the rows `x`, which have no labels."""
    rows, layout = validation.check_rows(x, state.layout)
    keys = ids.keys(row_ids, rows.shape[0])
    if not rows.shape[0]:
        return state
    state = state._replace(layout=layout, few=_reading(state, base, rows))
    for piece in padding.pieces(rows.shape[0]):
        part = encoding.take(rows, piece)
        encoded = encoding.encode(base, part, state.few.beside([]))
        state = absorb(state.named(encoded, base.threshold), part, encoded, keys[piece])
    return hearing.routed(state)


def absorb(state: PatcherState, rows: Rows, encoded: Encoded, keys: np.ndarray) -> PatcherState:
    """`observe` for rows that the base has been run on."""
    few, events = state.few.observe(rows, encoded, state.layout.columns)
    return _knowing(state, keys)._replace(few=few.settled()).noting(*events)


def _knowing(state: PatcherState, keys: np.ndarray) -> PatcherState:
    keys = np.unique(keys[keys > 0])
    return state._replace(observed_ids=state.observed_ids.add(keys, np.zeros(len(keys), int)))


def _reading(state: PatcherState, base: Base, rows: Rows) -> FewLabels:
    return state.few if state.few.layer else state.few.on(state.layer(base, rows))
