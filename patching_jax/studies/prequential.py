"""Test-then-train: the one place that decides when a learner sees a label."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from patching_jax.auto import state as auto
from patching_jax.core.learner import Batch, Info, Inputs, Learner, Prediction, State, role_key
from patching_jax.networks import fast_paths
from patching_jax.verdict.metrics import LEAST_PROBABILITY

ALARMS = ("drift", "return")


class Scores(NamedTuple):
    """A batch's scores, each `[..., methods]`. All but the last are shares of its rows in percent.

    Attributes:
        accuracy: Answered rightly.
        base_accuracy: Answered rightly by the base.
        patch_accuracy: Answered rightly by the patch alone.
        oracle_accuracy: Answered rightly by the base or the patch: perfect routing.
        routed: Sent to the patch.
        negative_flips: Answered rightly by the base and wrongly by the method.
        base_estimator_accuracy: Sent to the patch exactly if the base is wrong.
        patch_estimator_accuracy: Sent to the patch exactly if the patch is right.
        log_loss: In nats.
    """

    accuracy: Any
    base_accuracy: Any
    patch_accuracy: Any
    oracle_accuracy: Any
    routed: Any
    negative_flips: Any
    base_estimator_accuracy: Any
    patch_estimator_accuracy: Any
    log_loss: Any


class Record(NamedTuple):
    """What happened on one batch.

    Attributes:
        scores: `[methods]`, before it was trained on.
        alarms: `[methods, 2]`, the number of each of `ALARMS`; NaN for a method that has none.
        probs: `[methods, n, c]`, the answers.
        probes: `[methods, concepts]`, the scores afterwards on any held-out rows.
    """

    scores: Scores
    alarms: Any
    probs: Any
    probes: Any = None


class Carry(NamedTuple):
    """Each learner's state, the batches whose labels are still to come, and the batch count.

    A waiting batch has `labelled` `[learners, n]`, as each learner may have chosen other rows.
    """

    states: tuple[State, ...]
    waiting: Batch | None
    time: jax.Array


class Protocol(NamedTuple):
    """When labels arrive. The numbers may be traced.

    Attributes:
        drift_batch: The index of the batch that holds the first change point.
        label_fraction: The chance that a row's label can be had.
        label_delay: How many batches late it then comes, at most the `longest_delay` of `start`.
        label_budget: If set, a learner gets only so many labels a batch, those that it doubts most.
    """

    drift_batch: int | jax.Array
    label_fraction: float | jax.Array = 1.0
    label_delay: int | jax.Array = 0
    label_budget: int | jax.Array | None = None


def as_inputs(x: Any, features: Any, probs: Any) -> Inputs:
    """Rows `x` and what a base made of them, with every class of the base active."""
    return Inputs(jnp.asarray(features), jnp.asarray(probs), jnp.ones(probs.shape[-1], bool), x)


def start(
    learners: Sequence[Learner], example: Inputs, key: jax.Array, longest_delay: int = 0
) -> Carry:
    """The state before the first batch."""
    key = role_key(key, "init")
    states = tuple(learner.init(key, _shown_to(learner, example)) for learner in learners)
    rows = len(example.features)
    labelled = jnp.zeros((len(learners), rows), bool)
    blank = Batch(example, jnp.zeros(rows, jnp.int32), labelled, jnp.array(False))
    waiting = jax.tree.map(lambda leaf: jnp.repeat(leaf[None], longest_delay + 1, axis=0), blank)
    return Carry(states, waiting if longest_delay else None, jnp.int32(0))


def test(
    learners: Sequence[Learner], states: Sequence[State], inputs: Inputs, labels: jax.Array
) -> tuple[Scores, list[jax.Array]]:
    """All methods' scores, and each learner's answers. Negative `labels` `[n]` mark padding."""
    predictions = [
        learner.predict(state, _shown_to(learner, inputs))
        for learner, state in zip(learners, states, strict=True)
    ]
    scores = (score(prediction, labels) for prediction in predictions)
    probs = [prediction.probs for prediction in predictions]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *scores), probs


def observe(
    learners: Sequence[Learner],
    protocol: Protocol,
    carry: Carry,
    inputs: Inputs,
    labels: jax.Array,
    key: jax.Array,
) -> tuple[Carry, Record]:
    """Tests on one batch, then trains on the batch whose labels are due. `key` is the run's."""
    scores, probs = test(learners, carry.states, inputs, labels)

    key, due, waiting = _deliver(protocol, carry._replace(states=()), inputs, labels, probs, key)

    def update(learner: Learner, state: State, labelled: jax.Array) -> tuple[State, jax.Array]:
        told = due.drifted if learner.needs_change_point else None
        # Withheld labels are erased as well as masked, so that no learner can use them by mistake.
        known = jnp.where(labelled, due.labels, 0)
        state, info = learner.update(
            state, Batch(_shown_to(learner, due.inputs), known, labelled, told), key
        )
        return state, jnp.tile(_alarms(info), (len(learner.methods), 1))

    states, alarms = zip(*map(update, learners, carry.states, due.labelled), strict=True)
    record = Record(scores, jnp.concatenate(alarms), jnp.concatenate(probs))
    return Carry(states, waiting, carry.time + 1), record


@jax.jit
def score(prediction: Prediction, labels: jax.Array) -> Scores:
    """The `Scores` `[m]` of `prediction` against `labels` `[n]`."""
    chex.assert_shape(prediction.probs, (None, *labels.shape, None))
    right = prediction.probs.argmax(-1) == labels
    patch_right = prediction.patch_probs.argmax(-1) == labels
    base_right = jnp.broadcast_to(prediction.base_probs.argmax(-1) == labels, right.shape)
    truth = (prediction.probs * jax.nn.one_hot(labels, prediction.probs.shape[-1])).sum(-1)
    by_row = Scores(
        accuracy=100 * right,
        base_accuracy=100 * base_right,
        patch_accuracy=100 * patch_right,
        oracle_accuracy=100 * (base_right | patch_right),
        routed=100 * prediction.routed,
        negative_flips=100 * (base_right & ~right),
        base_estimator_accuracy=100 * (prediction.routed != base_right),
        patch_estimator_accuracy=100 * (prediction.routed == patch_right),
        log_loss=-jnp.log(jnp.maximum(truth, LEAST_PROBABILITY)),
    )
    present = labels >= 0
    return jax.tree.map(lambda part: jnp.where(present, part, 0).sum(-1) / present.sum(), by_row)


def _alarms(info: Info) -> jax.Array:
    if isinstance(info, auto.Info):
        return 1.0 * (info.events.kinds[:, None] == jnp.array([auto.DRIFT, auto.RETURN])).sum(0)
    if isinstance(info, Mapping) and "alarm" in info:
        return jnp.array([1.0, 0.0]) * info["alarm"]
    return jnp.full(len(ALARMS), jnp.nan)


def _shown_to(learner: Learner, inputs: Inputs) -> Inputs:
    return inputs if learner.needs_raw else inputs._replace(raw=None)


@jax.jit
def _deliver(
    protocol: Protocol, carry: Carry, inputs: Inputs, labels: jax.Array, probs: list, key: jax.Array
) -> tuple[jax.Array, Batch, Batch | None]:
    """This step's key, the batch whose labels are due, and the ring of those that still wait."""
    key = jax.random.fold_in(role_key(key, "update"), carry.time)
    chance = (fast_paths.random_bits(role_key(key, "labels"), labels.shape) >> 8) / 2**24
    offered = (labels >= 0) & (chance < protocol.label_fraction)
    chosen = jnp.stack([_choose(own[0], offered, protocol.label_budget) for own in probs])
    batch = Batch(inputs, labels.astype(jnp.int32), chosen, carry.time >= protocol.drift_batch)
    if carry.waiting is None:
        return key, batch, None
    lags = jnp.array([0, protocol.label_delay], jnp.int32)
    slot, due = (carry.time - lags) % len(carry.waiting.labels)
    waiting = jax.tree.map(lambda ring, leaf: ring.at[slot].set(leaf), carry.waiting, batch)
    return key, jax.tree.map(lambda ring: ring[due], waiting), waiting


def _choose(probs: jax.Array, offered: jax.Array, budget: int | jax.Array | None) -> jax.Array:
    """The `budget` rows among those `offered` `[n]` whose two best `probs` `[n, c]` are closest."""
    if budget is None:
        return offered
    best, second = jax.lax.top_k(probs, 2)[0].T
    return offered & (jnp.where(offered, best - second, jnp.inf).argsort().argsort() < budget)
