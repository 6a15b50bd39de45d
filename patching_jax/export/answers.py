"""`PatcherState.answers` as one pure function for the graph, and as it is for the check."""

import json

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax import methods
from patching_jax.bases.encoding import Encoded
from patching_jax.core import padding
from patching_jax.core.learner import Inputs
from patching_jax.few_labels import learner as few_labels
from patching_jax.few_labels.state import fold
from patching_jax.patcher import residual_trees, step
from patching_jax.patcher.state import Answers, PatcherState, from_threshold


def probabilities(state: PatcherState, features: list[jax.Array], base: jax.Array) -> jax.Array:
    """`[n, classes]`, from the `features` `[n, d]` of the answering layers and the `base`'s."""
    classes, leader, few = len(state.classes), state.leader, state.few
    widened = _widened(base, classes)
    if not state.patched:
        return widened
    layers = dict(zip(state.answering_layers, features, strict=False))
    slots, said = active(state), [widened, widened]
    if leader and state.answering[0]:
        learner = methods.assemble(state.runner.method, json.loads(state.runner.design))
        given = _widened(layers[leader.layer], leader.room), _widened(base, len(slots)), slots
        said[0] = learner.predict(leader.state, Inputs(*given)).probs[0, :, :classes]
    if leader and state.forests and state.answering[1]:
        said[1] = residual_trees.predict(state.forests, layers[leader.layer], widened)
    routed = None
    if state.ruling.routes:
        found, solution = few.fitted(classes)
        depth, scores = few_labels.predict(found, solution.patch, fold(layers[str(few.layer)]))
        routed = depth, scores[:, :classes]
    return state.ruling.probabilities(widened, said, routed)


def labels(
    state: PatcherState, probs: jax.Array, base: jax.Array, own: jax.Array | None
) -> jax.Array:
    """The slots `[n]` for its `probs`, from the `base`'s and any `own` slots of the model."""
    if own is None:
        threshold = state.own_threshold
        own = base.argmax(1) if threshold is None else from_threshold(base, threshold, 1)
    return state.labels(probs, own)


def of(state: PatcherState, encoded: Encoded) -> Answers:
    """The patcher's own."""
    pieces = padding.pieces(len(encoded.probs))
    return step.joined([state.answers(encoded.part(piece)) for piece in pieces], len(state.classes))


def active(state: PatcherState) -> jax.Array:
    """`[c]` bool, the slots that hold a class."""
    classes = len(state.classes)
    return jax.device_put(np.arange(padding.capacity(classes)) < classes)


def _widened(rows: jax.Array, width: int) -> jax.Array:
    return jnp.pad(rows, ((0, 0), (0, width - rows.shape[1])))
