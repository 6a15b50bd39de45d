"""`ridge`: the closed-form patch on its own, told the change point as the paper's methods are."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import calibration, embedding, least_squares, window
from patching_jax.auto.control import count_up, when
from patching_jax.core.learner import Batch, Inputs, Learner, Prediction, role_key, route

HISTORY = 1024
BLOCK = 128


class State(NamedTuple):
    """The readout and what it is solved from.

    Attributes:
        projection: The random features.
        standardiser: That of the first `BLOCK` rows.
        first_rows: `[BLOCK, k]`, those rows, hashed.
        first_labels: `[BLOCK]`, their labels.
        first_weights: `[BLOCK]`, their weights.
        sums: Of all rows.
        weights: `[e, c]`, the readout.
        rows: `[]` int32, the rows learned.
        unsolved: `[]` int32, how many of them came after the last solve.
        calibration: From the readout's logits to probabilities.
    """

    projection: embedding.Projection
    standardiser: embedding.Standardiser
    first_rows: jax.Array
    first_labels: jax.Array
    first_weights: jax.Array
    sums: least_squares.Sums
    weights: jax.Array
    rows: jax.Array
    unsolved: jax.Array
    calibration: calibration.Calibration


def ridge() -> Learner:
    """A ridge readout on random features of the engagement layer.

    It learns from the change point on, and answers every row once it has had a label.
    """
    return assemble(embedding.Widths(), HISTORY)


def assemble(widths: embedding.Widths, history: int) -> Learner:
    """`ridge` with other widths, calibrated on the last `history` rows."""
    init = functools.partial(_init, widths, history)
    return Learner(("ridge",), init, _predict, _update, needs_change_point=True)


def _init(widths: embedding.Widths, history: int, key: jax.Array, example: Inputs) -> State:
    features, classes = example.features.shape[1], example.base_probs.shape[1]
    projection = embedding.draw(role_key(key, "projection"), features, widths)
    hashed, expanded = len(projection.directions) - 1, projection.directions.shape[1]
    return State(
        projection,
        embedding.identity(hashed),
        jnp.zeros((BLOCK, hashed), jnp.float32),
        jnp.zeros(BLOCK, jnp.int32),
        jnp.zeros(BLOCK, jnp.float32),
        least_squares.empty(expanded, classes),
        jnp.zeros((expanded, classes), jnp.float32),
        jnp.int32(0),
        jnp.int32(0),
        calibration.start(history, classes),
    )


def _predict(state: State, inputs: Inputs) -> Prediction:
    def patched() -> jax.Array:
        logits = _logits(state, embedding.hash_features(state.projection, inputs.features))
        return calibration.probabilities(state.calibration, logits, inputs.active)

    probs = jax.lax.cond(state.rows > 0, patched, lambda: inputs.base_probs)
    return route(inputs.base_probs, probs[None], state.rows > 0)


def _update(state: State, batch: Batch, key: jax.Array) -> tuple[State, tuple[()]]:
    del key
    if batch.drifted is not None:
        batch = batch._replace(labelled=batch.labelled & batch.drifted)
    total = batch.labelled.sum(dtype=jnp.int32)

    def take(carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        before, taken = carry
        rows = window.labelled_block(before.projection, batch, taken, BLOCK)
        count = jnp.minimum(total - taken, BLOCK - jnp.where(before.rows < BLOCK, before.rows, 0))
        block = _logits(before, rows.hashed), rows.labels, rows.weights
        calibrated = calibration.observe(before.calibration, block, count, batch.inputs.active)
        state = _absorb(before._replace(calibration=calibrated), rows, count)
        last = taken + count == total
        due = last & least_squares.is_due(state.rows, state.unsolved)
        # Within a batch too as the rows double, or the calibration would have nothing to go by.
        doubled = ~last & (jax.lax.clz(state.rows) < jax.lax.clz(before.rows))
        state = when(due | doubled, _solve, state)
        return state._replace(unsolved=jnp.where(due, 0, state.unsolved)), taken + count

    return jax.lax.while_loop(lambda carry: carry[1] < total, take, (state, jnp.int32(0)))[0], ()


def _solve(state: State) -> State:
    prior = jnp.zeros_like(state.weights)
    return state._replace(weights=least_squares.solve(state.sums, least_squares.PENALTY, prior))


def _absorb(state: State, rows: window.Examples, count: jax.Array) -> State:
    """Learns the first `count` rows of a block."""
    index = jnp.arange(BLOCK)
    young = state.rows < BLOCK

    # Until enough rows have fixed the standardiser, each batch moves it and the sums start again.
    def restandardise(state: State) -> State:
        places = jnp.where(index < count, state.rows + index, BLOCK)
        first_rows = state.first_rows.at[places].set(rows.hashed, mode="drop")
        return state._replace(
            standardiser=embedding.fit_standardiser(first_rows, index < state.rows + count),
            first_rows=first_rows,
            first_labels=state.first_labels.at[places].set(rows.labels, mode="drop"),
            first_weights=state.first_weights.at[places].set(rows.weights, mode="drop"),
            sums=jax.tree.map(jnp.zeros_like, state.sums),
        )

    state = when(young, restandardise, state)
    sums = least_squares.absorb(
        state.sums,
        _expand(state, jnp.where(young, state.first_rows, rows.hashed)),
        jnp.where(young, state.first_labels, rows.labels),
        index < count + jnp.where(young, state.rows, 0),
        jnp.where(young, state.first_weights, rows.weights),
    )
    return state._replace(
        sums=sums, rows=count_up(state.rows, count), unsolved=state.unsolved + count
    )


def _logits(state: State, hashed: jax.Array) -> jax.Array:
    return least_squares.logits(state.weights, _expand(state, hashed))


def _expand(state: State, hashed: jax.Array) -> jax.Array:
    return embedding.expand(state.projection, embedding.standardise(state.standardiser, hashed))
