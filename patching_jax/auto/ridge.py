"""`ridge`: the closed-form patch on its own, told the change point as the paper's methods are."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import embedding, least_squares, window
from patching_jax.auto.control import count_up, when
from patching_jax.auto.window import BLOCK
from patching_jax.learner import Batch, Inputs, Learner, Prediction, role_key, route
from patching_jax.storage.trees import stored_as


@stored_as(
    "projection",
    "standardiser",
    "first_rows",
    "first_labels",
    "sums",
    "weights",
    "rows",
    "unsolved",
)
class State(NamedTuple):
    """The readout and what it is solved from.

    Attributes:
        projection: The random features.
        standardiser: That of the first `BLOCK` rows.
        first_rows: `[BLOCK, k]`, those rows, hashed.
        first_labels: `[BLOCK]`, their labels.
        sums: Of all rows.
        weights: `[e, c]`, the readout.
        rows: `[]` int32, the rows learned.
        unsolved: `[]` int32, how many of them came after the last solve.
    """

    projection: embedding.Projection
    standardiser: embedding.Standardiser
    first_rows: jax.Array
    first_labels: jax.Array
    sums: least_squares.Sums
    weights: jax.Array
    rows: jax.Array
    unsolved: jax.Array


def ridge() -> Learner:
    """A ridge readout on random features of the engagement layer.

    It learns from the change point on, and answers every row once it has had a label.
    """
    return assemble(embedding.Widths())


def assemble(widths: embedding.Widths) -> Learner:
    """`ridge` with other widths."""
    init = functools.partial(_init, widths)
    return Learner(("ridge",), init, _predict, _update, needs_change_point=True)


def _init(widths: embedding.Widths, key: jax.Array, example: Inputs) -> State:
    features, classes = example.features.shape[1], example.base_probs.shape[1]
    projection = embedding.draw(role_key(key, "projection"), features, widths)
    hashed, expanded = len(projection.directions) - 1, projection.directions.shape[1]
    return State(
        projection,
        embedding.identity(hashed),
        jnp.zeros((BLOCK, hashed), jnp.float32),
        jnp.zeros(BLOCK, jnp.int32),
        least_squares.empty(expanded, classes),
        jnp.zeros((expanded, classes), jnp.float32),
        jnp.int32(0),
        jnp.int32(0),
    )


def _predict(state: State, inputs: Inputs) -> Prediction:
    def patched() -> jax.Array:
        expanded = _expand(state, embedding.hash_features(state.projection, inputs.features))
        return jax.nn.softmax(least_squares.logits(state.weights, expanded), where=inputs.active)

    probs = jax.lax.cond(state.rows > 0, patched, lambda: inputs.base_probs)
    return route(inputs.base_probs, probs[None], state.rows > 0)


def _update(state: State, batch: Batch, key: jax.Array) -> tuple[State, tuple[()]]:
    del key
    if batch.drifted is not None:
        batch = batch._replace(labelled=batch.labelled & batch.drifted)
    total = batch.labelled.sum()

    def take(carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, taken = carry
        hashed, _, labels = window.labelled_block(state.projection, batch, taken)
        count = jnp.minimum(total - taken, BLOCK - jnp.where(state.rows < BLOCK, state.rows, 0))
        return _absorb(state, hashed, labels, count), taken + count

    def solve(state: State) -> State:
        weights = least_squares.solve(
            state.sums, least_squares.PENALTY, jnp.zeros_like(state.weights)
        )
        return state._replace(weights=weights, unsolved=jnp.int32(0))

    state, _ = jax.lax.while_loop(lambda carry: carry[1] < total, take, (state, jnp.int32(0)))
    return when(least_squares.is_due(state.rows, state.unsolved), solve, state), ()


def _absorb(state: State, hashed: jax.Array, labels: jax.Array, count: jax.Array) -> State:
    """Learns the first `count` rows of a block."""
    index = jnp.arange(BLOCK)
    young = state.rows < BLOCK

    # Until enough rows have fixed the standardiser, each batch moves it and the sums start again.
    def restandardise(state: State) -> State:
        places = jnp.where(index < count, state.rows + index, BLOCK)
        first_rows = state.first_rows.at[places].set(hashed, mode="drop")
        return state._replace(
            standardiser=embedding.fit_standardiser(first_rows, index < state.rows + count),
            first_rows=first_rows,
            first_labels=state.first_labels.at[places].set(labels, mode="drop"),
            sums=jax.tree.map(jnp.zeros_like, state.sums),
        )

    state = when(young, restandardise, state)
    sums = least_squares.absorb(
        state.sums,
        _expand(state, jnp.where(young, state.first_rows, hashed)),
        jnp.where(young, state.first_labels, labels),
        index < count + jnp.where(young, state.rows, 0),
    )
    rows = count_up(state.rows, count)
    return state._replace(sums=sums, rows=rows, unsolved=state.unsolved + count)


def _expand(state: State, hashed: jax.Array) -> jax.Array:
    return embedding.expand(state.projection, embedding.standardise(state.standardiser, hashed))
