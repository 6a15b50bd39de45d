"""The patch of one concept: the base, ridge readouts and a small network, mixed."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from patching_jax.auto import embedding, mixing, readout, window
from patching_jax.auto.control import when
from patching_jax.auto.embedding import Frame, Projection
from patching_jax.auto.window import Rows, Window

XS, DIN, DH, MHL, ON = 1.0, 0.0, 0.2, 512, 1.0
PENALTY = 0.1
HALF_LIFE = 20_000.0
RIDGE_GAIN = 8.0
_RECENT_WIDTH = 256
_RECENT_HALF_LIVES = (32.0, 128.0, 1024.0)
_RECENT_PENALTIES = (0.1, 0.1, 1.0)
_FIRST_WEIGHTS = (0.3, 1.0, 0.2, 0.0, 0.0, 0.0)
EXPERTS = len(_FIRST_WEIGHTS)
_STEP_ROWS = 64
_REPLAY = 0
_OPTIMIZER = optax.adam(1e-3)


class Network(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        width = min(512, max(128, 4 * x.shape[1]))
        x = x * x.shape[1] ** 0.5 * XS
        x = nn.Dropout(DIN, deterministic=not train)(x)
        x = nn.relu(nn.Dense(width)(x))
        x = nn.Dropout(DH, deterministic=not train)(x)
        return nn.Dense(self.classes, kernel_init=nn.initializers.zeros)(x)


class Patch(NamedTuple):
    frame: Frame
    readout: jax.Array
    recent: jax.Array
    network: optax.Params
    weights: jax.Array
    duels: jax.Array
    answering: jax.Array
    rows: jax.Array


class Training(NamedTuple):
    sums: readout.Sums
    recent_sums: readout.Sums
    optimizer: optax.OptState
    prior_readout: jax.Array
    prior_recent: jax.Array
    prior_weights: jax.Array
    penalty: jax.Array
    rows: jax.Array
    unsolved: jax.Array
    untrained: jax.Array


def blank(key, folded, expanded, classes) -> Patch:
    return Patch(
        embedding.unit_frame(folded),
        jnp.zeros((expanded, classes), jnp.float32),
        jnp.zeros((len(_RECENT_HALF_LIVES), _RECENT_WIDTH, classes), jnp.float32),
        Network(classes).init(key, jnp.zeros((1, folded + 1), jnp.float32)),
        jnp.array(_FIRST_WEIGHTS, jnp.float32),
        jnp.zeros(2, jnp.float32),
        jnp.array(False),
        jnp.int32(0),
    )


def successor(patch: Patch) -> Patch:
    cleared = jax.tree.map(jnp.zeros_like, patch)
    return cleared._replace(
        frame=patch.frame, network=patch.network, weights=jnp.array(_FIRST_WEIGHTS, jnp.float32)
    )


def resume(patch: Patch) -> Training:
    expanded, classes = patch.readout.shape
    return Training(
        readout.empty(expanded, classes),
        jax.vmap(lambda _: readout.empty(_RECENT_WIDTH, classes))(patch.recent),
        _OPTIMIZER.init(patch.network),
        patch.readout,
        patch.recent,
        patch.weights,
        PENALTY + 0.3 * jnp.minimum(patch.rows, HALF_LIFE) / expanded,
        jnp.int32(0),
        jnp.int32(0),
        jnp.int32(0),
    )


def _narrow(expanded):
    return expanded[:, :_RECENT_WIDTH] * (expanded.shape[1] / _RECENT_WIDTH) ** 0.5


def consult(patch: Patch, projection: Projection, folded, base_probs, active):
    unit = embedding.standardise(patch.frame, folded)
    expanded = embedding.expand(projection, unit)
    logits = Network(len(active)).apply(patch.network, unit)
    votes = [
        mixing.vote(base_probs),
        RIDGE_GAIN * expanded @ patch.readout,
        mixing.vote(jax.nn.softmax(logits, where=active)),
        *(RIDGE_GAIN * _narrow(expanded) @ patch.recent),
    ]
    return jnp.stack(votes, 1) * jnp.reshape(jnp.array(ON), (-1, 1)), expanded


def learn(patch: Patch, training: Training, ring: Window, expanded, labels, count, active, key):
    mask = jnp.arange(len(labels)) < count
    end = ring.seen - ring.waiting
    rows = jnp.minimum(training.rows + count, 2**30)
    sums = readout.absorb(training.sums, expanded, labels, mask, HALF_LIFE)
    due = readout.is_due(rows, training.unsolved + count)
    wide = when(
        due, lambda _: readout.solve(sums, training.penalty, training.prior_readout), patch.readout
    )
    recent_sums = jax.vmap(readout.absorb, (0, None, None, None, 0))(
        training.recent_sums, _narrow(expanded), labels, mask, jnp.array(_RECENT_HALF_LIVES)
    )
    recent = jax.vmap(readout.solve)(
        recent_sums, jnp.array(_RECENT_PENALTIES), training.prior_recent
    )

    def step(carry):
        params, optimizer, untrained = carry
        batch = window.read(ring, end - untrained, _STEP_ROWS)
        k = jax.random.fold_in(key, end - untrained)
        if _REPLAY:
            stop = end - untrained + _STEP_ROWS
            back = jax.random.randint(
                jax.random.fold_in(k, 1),
                (_REPLAY,),
                0,
                jnp.minimum(rows - untrained + _STEP_ROWS, 768),
            )
            old = jax.tree.map(lambda r: r[(stop - 1 - back) % window.SIZE], ring.rows)
            batch = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), batch, old)

        def loss(params):
            logits = Network(len(active)).apply(
                params, embedding.standardise(patch.frame, batch.folded), True, rngs={"dropout": k}
            )
            return optax.softmax_cross_entropy_with_integer_labels(
                jnp.where(active, logits, -1e9), batch.labels
            ).mean()

        updates, optimizer = _OPTIMIZER.update(jax.grad(loss)(params), optimizer)
        return optax.apply_updates(params, updates), optimizer, untrained - _STEP_ROWS

    network, optimizer, untrained = jax.lax.while_loop(
        lambda c: c[2] >= _STEP_ROWS,
        step,
        (patch.network, training.optimizer, training.untrained + count),
    )
    age = window.newest_first(end)
    importance = jnp.exp2(-age / jnp.clip(rows / 4, 16, MHL))
    importance = jnp.where(age < jnp.minimum(rows, window.SIZE - ring.waiting), importance, 0)
    weights = mixing.refit(
        patch.weights, training.prior_weights, ring.votes, ring.rows.labels, importance, active
    )
    patch = patch._replace(
        readout=wide,
        recent=recent,
        network=network,
        weights=weights,
        rows=jnp.minimum(patch.rows + count, 2**30),
    )
    return patch, training._replace(
        sums=sums,
        recent_sums=recent_sums,
        optimizer=optimizer,
        rows=rows,
        unsolved=jnp.where(due, 0, training.unsolved + count),
        untrained=untrained,
    )
