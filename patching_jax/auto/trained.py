"""The trained part of a patch: one hidden layer, which learns what random features cannot."""

import jax
import jax.numpy as jnp

from patching_jax.auto import embedding, window
from patching_jax.auto.embedding import Frame
from patching_jax.auto.window import Window
from patching_jax.networks import architectures, training
from patching_jax.networks.network import Network, Variables

RECIPE = training.Recipe("adam", 1e-3, minibatch=None)
_NEW_ROWS = 32
_REPLAYED_ROWS = 64
_DROPOUT = (0.1, 0.2)


def initialise(key: jax.Array, folded: int, classes: int) -> Variables:
    """Random weights for standardised rows of `folded` features."""
    example = jnp.zeros((1, folded + 1), jnp.float32)
    return _network(example, classes).init(key, example)


def probabilities(variables: Variables, unit_rows: jax.Array, active: jax.Array) -> jax.Array:
    """Standardised rows `[n, k + 1]` to probabilities `[n, c]`."""
    network = _network(unit_rows, len(active))
    return training.probabilities(network, variables, _scaled(unit_rows), active)


def catch_up(
    state: training.TrainState,
    frame: Frame,
    ring: Window,
    past: jax.Array,
    untrained: jax.Array,
    active: jax.Array,
    key: jax.Array,
) -> tuple[training.TrainState, jax.Array]:
    """Takes a step for every 32 `untrained` rows, so batch size does not change what is learned.

    Each step also replays a sample of the last `past` rows. Returns the number of rows left over.
    """

    def step(carry: tuple[training.TrainState, jax.Array]) -> tuple:
        state, untrained = carry
        end = ring.end - untrained + _NEW_ROWS
        replay_key, fit_key = jax.random.split(jax.random.fold_in(key, end))
        reach = jnp.maximum(window.scored(ring, past) - untrained, 0) + _NEW_ROWS
        replayed = jax.random.randint(replay_key, (_REPLAYED_ROWS,), 0, reach, jnp.int32)
        places = (end - 1 - jnp.concatenate([jnp.arange(_NEW_ROWS), replayed])) % window.SIZE
        x = _scaled(embedding.standardise(frame, ring.rows.folded[places]))
        labels, everything = ring.rows.labels[places], jnp.ones(len(places), bool)
        network = _network(x, len(active))
        state, _ = training.fit(network, RECIPE, state, x, labels, everything, fit_key, active)
        return state, untrained - _NEW_ROWS

    return jax.lax.while_loop(lambda carry: carry[1] >= _NEW_ROWS, step, (state, untrained))


def _network(rows: jax.Array, classes: int) -> Network:
    return architectures.perceptron([min(max(4 * rows.shape[1], 64), 512)], classes, _DROPOUT)


def _scaled(unit_rows: jax.Array) -> jax.Array:
    return unit_rows * unit_rows.shape[1] ** 0.5
