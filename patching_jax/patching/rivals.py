"""What patching is compared with: the unchanged base, and ways of retraining it."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.bases.flax_base import FlaxBase
from patching_jax.core.errors import InputError, check_choice
from patching_jax.core.learner import Batch, Inputs, Learner, Prediction, role_key, route
from patching_jax.networks import training
from patching_jax.networks.network import SOFTMAX, FrozenBase, Network, Variables, after
from patching_jax.networks.training import Recipe, TrainState
from patching_jax.patching import buffer
from patching_jax.patching.tuning import Tunable

RETRAINING = ("freezing", "freezing_random", "base_update", "replay")


class RetrainingState(NamedTuple):
    """The trained layers, whether they have learned yet, and the rows to replay, if any."""

    trained: TrainState
    started: jax.Array
    replay: buffer.Buffer | None


def baseline() -> Learner:
    """The base, unchanged."""

    def predict(state: tuple, inputs: Inputs) -> Prediction:
        return route(inputs.base_probs, inputs.base_probs[None], jnp.array(False))

    return Learner(("baseline",), lambda key, example: (), predict, lambda *_: ((), ()))


def freezing(base: Any, *, recipe: str | Recipe = "tuned") -> Learner:
    """Trains a copy of the layers after the engagement layer, from the drift on.

    `base` is from `from_flax`, or the one that `study` gives for a scenario.
    """
    return retraining("freezing", base, recipe=recipe)


def base_update(base: Any, *, recipe: str | Recipe = "tuned") -> Learner:
    """As `freezing_learner`, but it trains all layers."""
    return retraining("base_update", base, recipe=recipe)


def retraining(method: str, base: Any, *, recipe: str | Recipe = "tuned") -> Learner:
    """Trains a copy of some of the base's layers from the drift on.

    Args:
        method: `"base_update"` trains all layers and `"freezing"` those after the engagement
            layer. `"freezing_random"` starts them from random weights, and `"replay"` mixes each
            batch one to one with earlier rows from after the drift.
        base: The base, whose own variables stay as they are.
        recipe: How the layers learn.
    """
    check_choice("retraining method", method, RETRAINING)
    schedule, whole = training.find_recipe(recipe), method == "base_update"
    network: Any
    if own := isinstance(base, FlaxBase) and method in ("freezing", "base_update"):
        network = Tunable(base)
    elif not isinstance(base, FrozenBase):
        raise InputError(
            f"{method} trains the base's own weights, and cannot train a {type(base).__name__}. "
            "A scenario's base can be trained, and for freezing and base_update one from from_flax."
        )
    elif base.layer == SOFTMAX and not whole:
        raise InputError(f"No layer follows the softmax, so {method} has nothing to train.")
    else:
        network = base.network if whole else after(base.network, base.layer)
    raw = whole or own

    def rows(inputs: Inputs) -> jax.Array:
        return jnp.asarray(inputs.raw) if raw else inputs.features.reshape(-1, *base.map_shape)

    def init(key: jax.Array, example: Inputs) -> RetrainingState:
        if own:
            variables = network.init(rows(example), whole)
        elif method == "freezing_random":
            variables = network.init(role_key(key, method), rows(example)[:1])
        else:
            variables = _copy_layers(base.variables, network)
        replay = buffer.empty(base.map_shape) if method == "replay" else None
        return RetrainingState(training.start(schedule, variables), jnp.array(False), replay)

    def predict(state: RetrainingState, inputs: Inputs) -> Prediction:
        def answer() -> jax.Array:
            variables = state.trained.variables
            if whole and not own:  # The base's own way is the faster on a CPU.
                return dataclasses.replace(base, variables=variables).encode(rows(inputs))[1]
            return training.probabilities(network, variables, rows(inputs))

        probs = jax.lax.cond(state.started, answer, lambda: inputs.base_probs)
        return route(inputs.base_probs, probs[None], state.started)

    def update(state: RetrainingState, batch: Batch, key: jax.Array) -> tuple:
        key = role_key(key, method)
        usable = batch.labelled & jnp.asarray(batch.drifted)
        data, replay = (rows(batch.inputs), batch.labels, usable), state.replay
        if replay is not None:
            recall = role_key(key, "recall")
            data, replay = buffer.mix(replay, *data, recall), buffer.add(replay, *data)
        trained, _ = training.fit(network, schedule, state.trained, *data, key)
        return RetrainingState(trained, state.started | usable.any(), replay), ()

    return Learner((method,), init, predict, update, needs_raw=raw, needs_change_point=True)


def _copy_layers(variables: Variables, network: Network) -> Variables:
    """Copies of the variables of the layers in `network`, so that a state can be donated."""
    names = {layer.name for layer in network.stack}
    kept = {
        collection: {name: layer for name, layer in by_layer.items() if name in names}
        for collection, by_layer in variables.items()
    }
    return jax.tree.map(jnp.copy, {collection: part for collection, part in kept.items() if part})
