"""The patch of one concept: a weighted vote of the base, ridge readouts and a small network."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from patching_jax.auto import embedding, mixing, readout, trained, window
from patching_jax.auto.control import when
from patching_jax.auto.embedding import Frame, Projection
from patching_jax.auto.window import Window
from patching_jax.networks.network import Variables
from patching_jax.networks.training import TrainState

_RECENT_HALF_LIVES = (16.0, 256.0)
_RECENT_WIDTH = 256

EXPERTS = ("base", "readout", "network", *["recent"] * len(_RECENT_HALF_LIVES))
# With few labels the wide readout is the one to trust, so the weights start there.
_FIRST_WEIGHTS = {"base": 0.3, "readout": 1.0, "network": 0.2, "recent": 0.0}
# Past visits' sums are not stored. They are stood in for by a penalty near their mean eigenvalue.
_PENALTY_PER_PAST_ROW = 0.3


class Patch(NamedTuple):
    """All that it takes to answer under one concept.

    Attributes:
        frame: Where the concept's rows lie.
        readout: `[e, c]`, the wide ridge readout.
        recent: `[2, r, c]`, narrow readouts that forget quickly.
        network: The trained network.
        weights: `[experts]`, in the order of `EXPERTS`.
        duels: `[2]`, the recent rows that only the patch, and only the base, got right.
        answering: `[]` bool, whether the patch answers in place of the base.
        rows: `[]` int32, the rows learned in all visits to the concept.
    """

    frame: Frame
    readout: jax.Array
    recent: jax.Array
    network: Variables
    weights: jax.Array
    duels: jax.Array
    answering: jax.Array
    rows: jax.Array


class Visit(NamedTuple):
    """What it takes to go on learning; kept for the active concept only.

    Attributes:
        sums: Of the wide readout.
        recent_sums: Of the narrow ones, stacked.
        optimizer: The network's.
        prior: The patch's `readout`, `recent` and `weights` when the visit began.
        rows: `[]` int32, the rows learned in this visit.
        unsolved: `[]` int32, how many of them the wide readout has yet to be solved for.
        untrained: `[]` int32, how many of them the network has yet to be trained on.
    """

    sums: readout.Sums
    recent_sums: readout.Sums
    optimizer: optax.OptState
    prior: tuple[jax.Array, jax.Array, jax.Array]
    rows: jax.Array
    unsolved: jax.Array
    untrained: jax.Array


def blank(projection: Projection, network: Variables, classes: int) -> Patch:
    """A patch that has learned nothing, but for what `network` knows."""
    folded, expanded = embedding.widths(len(projection.signs))
    return Patch(
        embedding.unit_frame(folded),
        jnp.zeros((expanded, classes), jnp.float32),
        jnp.zeros((len(_RECENT_HALF_LIVES), _recent_width(expanded), classes), jnp.float32),
        network,
        jnp.array([_FIRST_WEIGHTS[expert] for expert in EXPERTS], jnp.float32),
        jnp.zeros(2, jnp.float32),
        jnp.zeros((), bool),
        jnp.int32(0),
    )


def begin_visit(patch: Patch) -> Visit:
    """The state from which `patch` learns on."""
    return Visit(
        readout.empty(*patch.readout.shape),
        jax.vmap(lambda recent: readout.empty(*recent.shape))(patch.recent),
        trained.RECIPE.transformation().init(patch.network["params"]),
        jax.tree.map(jnp.copy, (patch.readout, patch.recent, patch.weights)),
        *(jnp.int32(0) for _ in range(3)),
    )


def consult(
    patch: Patch,
    projection: Projection,
    folded: jax.Array,
    base_probs: jax.Array,
    active: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The experts' votes `[n, experts, c]` on `folded` rows, and those rows expanded `[n, e]`."""
    unit_rows = embedding.standardise(patch.frame, folded)
    expanded = embedding.expand(projection, unit_rows)
    votes = [
        mixing.vote(base_probs),
        readout.logits(patch.readout, expanded),
        mixing.vote(trained.probabilities(patch.network, unit_rows, active)),
        *(readout.logits(recent, _narrow(expanded)) for recent in patch.recent),
    ]
    return jnp.stack(votes, 1), expanded


def learn(
    patch: Patch,
    visit: Visit,
    ring: Window,
    expanded: jax.Array,
    count: jax.Array,
    active: jax.Array,
    key: jax.Array,
    replay: bool | jax.Array = True,
) -> tuple[Patch, Visit]:
    """Learns the `count` rows last scored in `ring`, which are the first of `expanded` `[n, e]`."""
    labels = window.read(ring, ring.end - count).labels
    mask = jnp.arange(len(labels)) < count
    prior_readout, prior_recent, prior_weights = visit.prior
    rows = readout.count_up(visit.rows, count)

    sums = readout.absorb(visit.sums, expanded, labels, mask, readout.HALF_LIFE)
    past_rows = jnp.minimum(patch.rows - visit.rows, readout.HALF_LIFE)
    penalty = readout.PENALTY + _PENALTY_PER_PAST_ROW * past_rows / len(prior_readout)
    unsolved = visit.unsolved + count
    wide, unsolved = when(
        readout.is_due(rows, unsolved),
        lambda _: (readout.solve(sums, penalty, prior_readout), jnp.int32(0)),
        (patch.readout, unsolved),
    )

    def follow(one: tuple[readout.Sums, jax.Array, jax.Array]) -> tuple[readout.Sums, jax.Array]:
        sums, half_life, prior = one
        sums = readout.absorb(sums, _narrow(expanded), labels, mask, half_life)
        return sums, readout.solve(sums, readout.PENALTY, prior)

    half_lives = jnp.array(_RECENT_HALF_LIVES, jnp.float32)
    recent_sums, recent = jax.lax.map(follow, (visit.recent_sums, half_lives, prior_recent))

    training = TrainState(patch.network, visit.optimizer)
    (network, optimizer), untrained = trained.catch_up(
        training, patch.frame, ring, rows * replay, visit.untrained + count, active, key
    )

    importance = mixing.importance(window.newest_first(ring), window.scored(ring, rows), rows)
    weights = mixing.refit(
        patch.weights, prior_weights, ring.votes, ring.rows.labels, importance, active
    )
    patch = patch._replace(
        readout=wide,
        recent=recent,
        network=network,
        weights=weights,
        rows=readout.count_up(patch.rows, count),
    )
    return patch, Visit(sums, recent_sums, optimizer, visit.prior, rows, unsolved, untrained)


def _recent_width(expanded: int) -> int:
    return min(expanded // 2, _RECENT_WIDTH)


def _narrow(expanded: jax.Array) -> jax.Array:
    width = _recent_width(expanded.shape[1])
    return expanded[:, :width] * (expanded.shape[1] / width) ** 0.5
