"""NN-Patching: one learner for all its variants, which share every network that they can."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.core import backend
from patching_jax.core.errors import InputError, check_choice
from patching_jax.core.learner import Batch, Inputs, Learner, Prediction, role_key, route
from patching_jax.networks import training
from patching_jax.networks.architectures import perceptron
from patching_jax.networks.network import Network
from patching_jax.networks.training import Recipe, TrainState
from patching_jax.patching import arbiter, buffer, proposals, schemes
from patching_jax.storage.trees import stored_as


class Dropout(NamedTuple):
    """Dropout rates on the input and before the output; by default the paper's. May be traced."""

    patch_input: float | jax.Array = 0.25
    patch_hidden: float | jax.Array = 0.5
    estimator_input: float | jax.Array = 0.25
    estimator_hidden: float | jax.Array = 0.5


@stored_as("patches", "estimators", "started", "watch", "rehearsal", "arbiters")
class PatchingState(NamedTuple):
    """The networks by role, and whether they have had a label from after the drift.

    `rehearsal` holds rows from before the drift, and is `None` unless a method needs them.
    `arbiters` go by the role of their patch.
    """

    patches: Mapping[str, TrainState]
    estimators: Mapping[str, TrainState]
    started: jax.Array
    watch: proposals.Watch
    rehearsal: buffer.Buffer | None
    arbiters: dict[str, arbiter.Arbiter]


class PatchingInfo(NamedTuple):
    """The number of rows that trained each patch, by role."""

    patch_rows: dict[str, jax.Array]


class _Design(NamedTuple):
    methods: tuple[str, ...]
    recipe: Recipe
    hidden: tuple[int, ...]
    dropout: Dropout
    dtype: str
    kind: str
    maps: tuple[int, ...]

    def patch(self, classes: int) -> Network:
        return perceptron(self.hidden, classes, self.dropout[:2], self.dtype, self.kind, self.maps)

    def estimator(self) -> Network:
        return perceptron(self.hidden, 2, self.dropout[2:], self.dtype)

    def fresh(self, network: Network, key: jax.Array, features: jax.Array) -> TrainState:
        return training.start(self.recipe, network.init(key, features[:1]))


def patching(
    methods: Sequence[str] = tuple(schemes.PAPER_VARIANTS),
    *,
    recipe: str | Recipe = "tuned",
    hidden: Sequence[int] = (512,),
    dropout: Sequence[float | jax.Array] = Dropout(),
    dtype: str = "float32",
    kind: str = "dense",
    maps: Sequence[int] = (),
) -> Learner:
    """The learner for the variants named in `methods`. It answers as the base until the drift.

    Args:
        methods: Names such as `"incl_noee"` or `"semi_patchee"`; by default the paper's seven.
        recipe: How the networks learn, `"tuned"` or `"paper"`.
        hidden: The widths of the hidden layers of patches and estimators.
        dropout: Four rates: on a patch's input and before its output, then the same for an
            estimator.
        dtype: What they compute in.
        kind: That of the patches: the paper's `"dense"`, or `"conv"`, `"bn"` or `"res"`.
        maps: For `"conv"`, the height, width and channels that the features were flattened from.
    """
    for method in methods:
        check_choice("patching variant", method, schemes.VARIANTS)
    if len(dropout) != len(Dropout._fields):
        raise InputError(f"dropout needs four rates ({', '.join(Dropout._fields)}).")
    schedule = training.find_recipe(recipe)
    design = _Design(
        tuple(methods), schedule, tuple(hidden), Dropout(*dropout), dtype, kind, tuple(maps)
    )
    design.patch(classes=2)  # Refuses a bad kind now.
    return Learner(
        design.methods,
        functools.partial(_init, design),
        functools.partial(_predict, design),
        functools.partial(_update, design),
        needs_change_point=True,
    )


class _Said(NamedTuple):
    """By role: patches' `probs` `[n, c]`, estimators' routes `[n]`, and what arbiters are shown."""

    probs: dict[str, jax.Array]
    routed: dict[str, jax.Array]
    described: dict[str, jax.Array]


def _init(design: _Design, key: jax.Array, example: Inputs) -> PatchingState:
    variants = [schemes.VARIANTS[method] for method in design.methods]
    features, classes = example.features, len(example.active)

    def fresh(kind: str, network: Network, roles: set[str]) -> Mapping[str, TrainState]:
        keys = {role: role_key(key, f"{kind}/{role}") for role in sorted(roles)}
        return backend.map_named(lambda key: design.fresh(network, key, features), keys)

    estimators = fresh(
        "estimator", design.estimator(), {v.estimator for v in variants if v.estimator}
    )
    rehearses = "rehearsal" in estimators
    return PatchingState(
        fresh("patch", design.patch(classes), {variant.patch for variant in variants}),
        dict(estimators) if rehearses else estimators,  # That one trains apart, on more rows.
        started=jnp.array(False),
        watch=proposals.start(),
        rehearsal=buffer.empty(features.shape[1:]) if rehearses else None,
        arbiters={v.patch: arbiter.start(classes) for v in variants if v.arbitrated},
    )


def _consult(design: _Design, state: PatchingState, inputs: Inputs) -> _Said:
    """`predict` and `update` both call this; under one `jit`, XLA computes it once."""

    def ask(network: Network, states: Mapping[str, TrainState], active: jax.Array | None) -> dict:
        def answer(own: TrainState) -> jax.Array:
            return training.probabilities(network, own.variables, inputs.features, active)

        return dict(backend.map_named(answer, states))

    probs = ask(design.patch(len(inputs.active)), state.patches, inputs.active)
    sends = {role: p[:, 1] for role, p in ask(design.estimator(), state.estimators, None).items()}
    described = {
        role: arbiter.describe(inputs.base_probs, probs[role], sends["base"])
        for role in state.arbiters
    }
    return _Said(probs, {role: chance > 0.5 for role, chance in sends.items()}, described)


def _predict(design: _Design, state: PatchingState, inputs: Inputs) -> Prediction:
    probs, routed, described = _consult(design, state, inputs)
    answers, routes = [], []
    for method in design.methods:
        patch, estimator, arbitrated = schemes.VARIANTS[method]
        sent = routed[estimator] if estimator else jnp.ones(len(inputs.features), bool)
        if arbitrated:
            sent = arbiter.prefers_patch(state.arbiters[patch], described[patch])
        if method == "incl_noee_basecheck":
            sent &= ~proposals.has_returned(state.watch)
        answers.append(probs[patch])
        routes.append(sent & state.started)
    return route(inputs.base_probs, jnp.stack(answers), jnp.stack(routes))


def _update(
    design: _Design,
    state: PatchingState,
    batch: Batch,
    key: jax.Array,
) -> tuple[PatchingState, PatchingInfo]:
    inputs, labels, drifted = batch.inputs, batch.labels, jnp.asarray(batch.drifted)
    weights = batch.weights
    usable = batch.labelled & drifted
    # Masks and targets come from the networks as they were, before any has seen this batch.
    probs, routed, _ = _consult(design, state, inputs)
    base_wrong = inputs.base_probs.argmax(-1) != labels
    patch_right = {role: answer.argmax(-1) == labels for role, answer in probs.items()}
    masks = {role: schemes.patch_rows(role, base_wrong, routed) & usable for role in probs}
    targets = {role: schemes.estimator_target(role, base_wrong, patch_right) for role in routed}
    watch = proposals.record(state.watch, ~base_wrong, batch.labelled, drifted)

    patches, network = state.patches, design.patch(len(inputs.active))
    if "pretrained" in masks:
        masks["pretrained"] = batch.labelled
        kept = jax.lax.cond(
            usable.any() & ~state.started & ~proposals.is_related(watch),
            lambda: design.fresh(network, role_key(key, "restart"), inputs.features),
            lambda: state.patches["pretrained"],
        )
        patches = {**patches, "pretrained": kept}

    def fit_patch(current: TrainState, mask: jax.Array, key: jax.Array) -> TrainState:
        data = (inputs.features, labels, mask)
        return training.fit(network, design.recipe, current, *data, key, inputs.active, weights)[0]

    keys = {role: role_key(key, f"patch/{role}") for role in patches}
    patches = backend.map_named(fit_patch, patches, masks, keys)
    estimators = _fit_estimators(design, state, inputs.features, targets, usable, key)
    rehearsal = state.rehearsal
    if rehearsal is not None:
        before = batch.labelled & ~drifted
        rehearsal = buffer.add(rehearsal, inputs.features, base_wrong.astype(jnp.int32), before)
    started = state.started | usable.any()
    state = PatchingState(patches, estimators, started, watch, rehearsal, state.arbiters)

    # An arbiter learns last, since it is these networks that it will have to judge.
    arbiters = {}
    for role, own in state.arbiters.items():
        probs, _, described = _consult(design, state, inputs)
        right = probs[role].argmax(-1) == labels
        arbiters[role] = arbiter.learn(own, described[role], right, usable & (right == base_wrong))
    info = PatchingInfo({role: mask.sum() for role, mask in masks.items()})
    return state._replace(arbiters=arbiters), info


def _fit_estimators(
    design: _Design,
    state: PatchingState,
    features: jax.Array,
    targets: dict[str, jax.Array],
    mask: jax.Array,
    key: jax.Array,
) -> Mapping[str, TrainState]:
    def fit(
        current: TrainState,
        target: jax.Array,
        key: jax.Array,
        x: jax.Array = features,
        mask: jax.Array = mask,
    ) -> TrainState:
        return training.fit(design.estimator(), design.recipe, current, x, target, mask, key)[0]

    targets = {role: target.astype(jnp.int32) for role, target in targets.items()}
    keys = {role: role_key(key, f"estimator/{role}") for role in targets}
    if state.rehearsal is None:
        return backend.map_named(fit, state.estimators, targets, keys)
    others, recall = dict(state.estimators), role_key(key, "recall")
    x, target, mixed = buffer.mix(state.rehearsal, features, targets["rehearsal"], mask, recall)
    rehearsed = fit(others.pop("rehearsal"), target, keys["rehearsal"], x, mixed)
    return {**backend.map_named(fit, others, targets, keys), "rehearsal": rehearsed}
