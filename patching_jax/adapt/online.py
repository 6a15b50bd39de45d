"""The tracker and ADAPT on rows and times that come from outside, with any number of classes.

Each is an immutable tuple of arrays with the same four methods. Rows `[n, p]` are in the
coordinates of a `Standardiser`, and `elapsed` counts typical steps since the latest labels.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax.adapt import classifiers, likelihood, predictor, selection, tracker
from patching_jax.adapt.clock import MAX_STEPS
from patching_jax.adapt.standardiser import Change, Standardiser
from patching_jax.core.padding import capacity, pad_rows, pad_to, pieces

# Rows are padded to few sizes, so that batches of every length share their compiled programs.
BLOCK = 512
_SIZES = 32, BLOCK

# One of the settings that ADAPT is tuned over in the experiment, and the paper's warm-up.
_TRANSFER_PENALTY = 1.0
_PREDICTOR_PENALTY = 0.1
_WARMUP = 4


class Block(NamedTuple):
    """At most `BLOCK` labelled rows of one time.

    Attributes:
        x: `[n, d]`, raw features.
        labels: `[n]`, below `classes`.
        classes: How many there are, counting any that are new here.
        scale: The standardiser, which has already followed `x`.
        change: How its coordinates changed in doing so.
        elapsed: Typical steps since the previous block.
        stretch: The length of a typical step, over what it was at the previous block.
    """

    x: np.ndarray
    labels: np.ndarray
    classes: int
    scale: Standardiser
    change: Change
    elapsed: float
    stretch: float


class Tracking(NamedTuple):
    """The tracker. Its size and its cost do not depend on how much it has seen."""

    state: tracker.State

    @classmethod
    def init(cls, scale: Standardiser, classes: int) -> Self:
        """The model before any label."""
        return cls(_init(scale.parameters, classes))

    def learn(self, block: Block) -> Self:
        """The model after `block`."""
        state = self.state
        if likelihood.scores_for(block.classes) > state.mean.shape[1]:
            state = _add_classes(state, block.classes)
        if block.elapsed:
            state = self._moved(state, block.elapsed, float(np.clip(block.stretch, 0.5, 2.0)))
        rows, labels = pad_to(block.scale.apply(block.x), BLOCK), pad_to(block.labels, BLOCK)
        return type(self)(_learn(state, block.change, rows, labels, len(block.x)))

    def probabilities(self, scale: Standardiser, x: np.ndarray, elapsed: float) -> np.ndarray:
        """The probability `[n, classes]` of each class, of which there count at least two."""
        return self._ask(_probabilities, scale, x, elapsed)

    def acquisition(self, scale: Standardiser, x: np.ndarray, elapsed: float) -> np.ndarray:
        """The log `[n]` of what each row's label would be worth."""
        return self._ask(_acquisition, scale, x, elapsed)

    def _ask(self, ask: Callable, scale: Standardiser, x: np.ndarray, elapsed: float) -> np.ndarray:
        belief = _current(self._moved(self.state, elapsed, 1.0) if elapsed else self.state)
        blocks = (pad_rows(scale.apply(x[piece]), _SIZES) for piece in pieces(len(x), BLOCK))
        return np.concatenate([ask(belief, rows) for rows in blocks])[: len(x)]

    def _moved(self, state: tracker.State, elapsed: float, stretch: float) -> tracker.State:
        return _advance(state, elapsed, stretch)


class Standing(Tracking):
    """The tracker without its forecast: time only makes it less sure."""

    def _moved(self, state: tracker.State, elapsed: float, stretch: float) -> tracker.State:
        return _advance(_halt(state), elapsed, stretch)


class Projecting(NamedTuple):
    """ADAPT, each class against the rest. It keeps every labelled row, as Equation 1 needs.

    Attributes:
        x: `[n, d]`, raw features.
        labels: `[n]`.
        times: `[n]`, in typical steps; the latest is 0.
        prior: `[k, p]`, what the latest time's boundaries were drawn to.
        boundaries: `[k, p]`, at the latest time.
    """

    x: np.ndarray
    labels: np.ndarray
    times: np.ndarray
    prior: np.ndarray
    boundaries: np.ndarray

    @classmethod
    def init(cls, scale: Standardiser, classes: int) -> Self:
        """The model before any label."""
        zeros = np.zeros((likelihood.scores_for(classes), scale.parameters), np.float32)
        x = np.zeros((0, len(scale.mean)))
        return cls(x, np.zeros(0, np.int32), np.zeros(0), zeros, zeros)

    def learn(self, block: Block) -> Self:
        """The model after `block`."""
        prior, boundaries = (
            _widen(old @ block.change.matrix.T, block.classes)
            for old in (self.prior, self.boundaries)
        )
        times = np.maximum(self.times / block.stretch, -MAX_STEPS)
        past = self._replace(times=times, boundaries=boundaries)
        if block.elapsed:
            prior = past._forecast(block.scale, block.elapsed)
        x, labels = np.vstack([self.x, block.x]), np.append(self.labels, block.labels)
        times = np.append(past.times - block.elapsed, np.zeros(len(block.x)))
        now = times == 0
        rows, signs = _against_rest(block.scale.apply(x[now]), labels[now], len(prior))
        return type(self)(x, labels, times, prior, np.asarray(_transfer(rows, signs, prior)))

    def probabilities(self, scale: Standardiser, x: np.ndarray, elapsed: float) -> np.ndarray:
        """The probability `[n, classes]` of each class, of which there count at least two."""
        scores = self._scores(scale, x, elapsed)
        log_shares = -np.logaddexp(0, -scores)
        shares = np.exp(log_shares - log_shares.max(1, keepdims=True))
        return shares / shares.sum(1, keepdims=True)

    def acquisition(self, scale: Standardiser, x: np.ndarray, elapsed: float) -> np.ndarray:
        """Uncertainty sampling: minus the lead `[n]` of the best class over the next."""
        ranked = np.sort(self._scores(scale, x, elapsed))
        return ranked[:, -2] - ranked[:, -1]

    def _scores(self, scale: Standardiser, x: np.ndarray, elapsed: float) -> np.ndarray:
        scores = scale.apply(x).astype(float) @ self._forecast(scale, elapsed).T
        return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores

    def _forecast(self, scale: Standardiser, elapsed: float) -> np.ndarray:
        if not elapsed or len(np.unique(self.times)) <= _WARMUP:
            return self.boundaries
        rows = scale.apply(self.x)
        rows, signs = _against_rest(rows, self.labels, len(self.boundaries))
        times = pad_to((self.times - self.times[0]).astype(np.float32), len(rows))
        return np.asarray(_project(rows, signs, times, elapsed - self.times[0]))


class Transferring(Projecting):
    """The paper's baseline, whose prior is the last boundary."""

    def _forecast(self, scale: Standardiser, elapsed: float) -> np.ndarray:
        return self.boundaries


MODELS: dict[str, Any] = {
    "tracker": Tracking,
    "tracker_still": Standing,
    "adapt": Projecting,
    "baseline": Transferring,
}

_halt = jax.jit(tracker.halt)
_init = jax.jit(tracker.init, static_argnums=(0, 1))
_add_classes = jax.jit(tracker.add_classes, static_argnums=1)
_advance = jax.jit(tracker.advance)
_current = jax.jit(tracker.current)
_probabilities = jax.jit(tracker.probabilities)


@jax.jit
def _learn(
    state: tracker.State, change: Change, rows: jax.Array, labels: jax.Array, count: int
) -> tracker.State:
    state = tracker.change_coordinates(state, *map(jnp.asarray, change))
    belief = jax.lax.fori_loop(
        0, count, lambda i, now: tracker.observe(now, rows[i], labels[i]), tracker.current(state)
    )
    return tracker.absorb(state, belief)


@jax.jit
@jax.default_matmul_precision("highest")
def _acquisition(belief: tracker.Belief, rows: jax.Array) -> jax.Array:
    mean, covariance, noise = tracker.consensus(belief)
    scores, variances = rows @ mean.T, jnp.einsum("kpq,nq,np->nk", covariance, rows, rows)
    if len(mean) == 1:
        return selection.log_gain(scores[:, 0], variances[:, 0], noise)
    best, pair = jax.lax.top_k(scores, 2)
    variance = jnp.take_along_axis(variances, pair, 1).sum(1)
    return selection.log_gain(best[:, 0] - best[:, 1], variance, 2 * noise)


@jax.jit
def _transfer(rows: jax.Array, signs: jax.Array, priors: jax.Array) -> jax.Array:
    def fit(signs: jax.Array, boundary: jax.Array) -> jax.Array:
        prior = classifiers.Prior(boundary, _TRANSFER_PENALTY, tie=1.0)
        return classifiers.fit("logistic", rows, signs, prior).boundary

    return jax.vmap(fit)(signs, priors)


@jax.jit
def _project(rows: jax.Array, signs: jax.Array, times: jax.Array, time: float) -> jax.Array:
    def fit(signs: jax.Array) -> jax.Array:
        return predictor.fit(rows, signs, times, _PREDICTOR_PENALTY, _PREDICTOR_PENALTY).at(time)

    return jax.vmap(fit)(signs)


def _against_rest(rows: np.ndarray, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Padded rows `[m, p]`, and their signs `[k, m]` for each score."""
    size = capacity(len(rows), _SIZES[0])
    signs = np.where(labels[:, None] == (np.arange(k) if k > 1 else 1), 1, -1).astype(np.float32)
    return pad_to(rows, size), pad_to(signs, size).T


def _widen(boundaries: np.ndarray, classes: int) -> np.ndarray:
    """`boundaries` `[k, p]` with a row for each of `classes` classes, if they are more than two."""
    if classes > 2 and len(boundaries) == 1:
        boundaries = np.vstack([-boundaries, boundaries])
    return pad_to(boundaries, likelihood.scores_for(classes))
