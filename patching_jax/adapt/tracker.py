"""The tracker: a bank of Kalman filters over a moving boundary, weighed by the labels.

Each filter holds a Gaussian over the boundary's position, velocity and acceleration under one
hypothesis of `motion.MOTIONS`. A label updates it by moment matching (assumed-density filtering),
and the probability that it gave to that label beforehand updates its weight. A trend therefore
counts only for as long as it predicts labels better than standing still does.

A step is `advance`, `current`, `observe` for each label, and `absorb`. Labels touch only the
current boundary's `[p, p]` covariance, and reach the whole `[4p, 4p]` one once, in `absorb`.

Shapes: `h` hypotheses, `k` scores, `p` parameters of a score, `g` kinds of label noise.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from patching_jax.adapt import likelihood, motion
from patching_jax.adapt.motion import PLACE, Motion

_SWITCH_RATE = 0.02  # Per step: how soon a discarded hypothesis can come back.
_NOISE_SWITCH_RATE = 0.01
_RESTART_NATS = 8.0
_MAX_ELAPSED = 1e3  # Steps. Nothing is left of a forecast by then, and its cube still fits.
_FLOOR = 1e-6  # Keeps float32 covariances positive, as a share of the largest variance.


class State(NamedTuple):
    """What is known between steps.

    Attributes:
        mean: `[h, k, 4, p]`, of the four parts that `motion` names.
        covariance: `[h, k, 4, p, 4, p]`. The scores of several classes count as independent.
        log_weights: `[h]`, normalised.
        noise: `[h, g]`, the probability of each kind of label noise.
        deficit: `[h]`, the nats by which each filter has lately trailed the last one.
    """

    mean: jax.Array
    covariance: jax.Array
    log_weights: jax.Array
    noise: jax.Array
    deficit: jax.Array


class Belief(NamedTuple):
    """What is known of the current step's boundary, jitter included.

    Attributes:
        mean: `[h, k, p]`, the state's mean plus `prior @ shift`.
        covariance: `[h, k, p, p]`, which is `prior - prior @ shrink @ prior`.
        shift: `[h, k, p]`, see `mean`. With `shrink`, it lets `absorb` do without an inverse.
        shrink: `[h, k, p, p]`, see `covariance`.
        prior: `[h, k, p, p]`, the state's covariance.
        log_weights: `[h]`, normalised.
        noise: `[h, g]`.
        deficit: `[h]`.
    """

    mean: jax.Array
    covariance: jax.Array
    shift: jax.Array
    shrink: jax.Array
    prior: jax.Array
    log_weights: jax.Array
    noise: jax.Array
    deficit: jax.Array


def init(parameters: int, classes: int = 2) -> State:
    """The state before any label: boundaries of length about 1, in no direction."""
    h, k, g = len(motion.MOTIONS), likelihood.scores_for(classes), len(likelihood.NOISE_VARIANCE)
    return State(
        mean=jnp.zeros((h, k, len(PLACE), parameters)),
        covariance=_ignorance(jnp.eye(parameters)).repeat(k, axis=1),
        log_weights=jnp.full(h, -jnp.log(h), jnp.float32),
        noise=jnp.full((h, g), 1 / g, jnp.float32),
        deficit=jnp.zeros(h),
    )


@jax.default_matmul_precision("highest")
def advance(state: State, elapsed: jax.Array | float, stretch: jax.Array | float = 1.0) -> State:
    """The state `elapsed` steps later, if a step now lasts `stretch` times as long as it did."""
    elapsed = jnp.clip(elapsed, -_MAX_ELAPSED, _MAX_ELAPSED)
    mean, covariance = jax.vmap(_move, (0, 0, 0, None, None))(
        motion.bank(), state.mean, state.covariance, elapsed, jnp.asarray(stretch)
    )
    weights = _blend(jnp.exp(state.log_weights), _SWITCH_RATE * jnp.abs(elapsed))
    noise = _blend(state.noise, _NOISE_SWITCH_RATE * jnp.abs(elapsed))
    return State(mean, covariance, jnp.log(weights), noise, state.deficit)


def halt(state: State) -> State:
    """`state` without velocity or acceleration, so that `advance` forecasts no motion."""
    kept = PLACE[:, None]
    covariance = state.covariance * kept[..., None, None] * kept
    return state._replace(mean=state.mean * kept, covariance=covariance)


def current(state: State) -> Belief:
    """The belief in the boundary at the state's time."""
    mean, prior = state.mean[:, :, 0], state.covariance[:, :, 0, :, 0, :]
    shift, shrink = jnp.zeros_like(mean), jnp.zeros_like(prior)
    return Belief(mean, prior, shift, shrink, prior, state.log_weights, state.noise, state.deficit)


@jax.default_matmul_precision("highest")
def observe(belief: Belief, row: jax.Array, label: jax.Array) -> Belief:
    """The belief after seeing that `row` `[p]` has the class `label`."""
    chex.assert_shape([row, label], [belief.mean.shape[-1:], ()])

    def log_evidence(
        mean: jax.Array, variance: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        joint = noise * likelihood.probability(mean, variance, label)
        return jnp.log(joint.sum()), joint / joint.sum()

    gain = belief.covariance @ row
    variance = jnp.maximum(gain @ row, 0.0)
    (evidence, noise), (slope, by_variance) = jax.vmap(
        jax.value_and_grad(log_evidence, (0, 1), has_aux=True)
    )(belief.mean @ row, variance, belief.noise)
    # The exact posterior moments of a Gaussian, from the derivatives of its evidence.
    bend = slope**2 - 2 * by_variance
    # Treating scores as independent loses 1/k of what a label says about their differences.
    k = variance.shape[1]
    bend = jnp.minimum(bend * k / max(k - 1, 1), 0.95 / (variance + 1e-12))
    dual = row - jnp.einsum("hkpq,hkq->hkp", belief.shrink, belief.prior @ row)
    return Belief(
        mean=belief.mean + slope[..., None] * gain,
        covariance=belief.covariance - bend[..., None, None] * _outer(gain),
        shift=belief.shift + slope[..., None] * dual,
        shrink=belief.shrink + bend[..., None, None] * _outer(dual),
        prior=belief.prior,
        log_weights=jax.nn.log_softmax(belief.log_weights + evidence),
        noise=noise,
        deficit=belief.deficit + evidence[-1] - evidence,
    )


@jax.default_matmul_precision("highest")
def absorb(state: State, belief: Belief) -> State:
    """`state` with the labels that `belief`, which began as `current(state)`, has observed."""
    cross = state.covariance[..., 0, :]
    mean = state.mean + jnp.einsum("hkapq,hkq->hkap", cross, belief.shift)
    covariance = state.covariance - jnp.einsum(
        "hkapq,hkqr,hkbsr->hkapbs", cross, belief.shrink, cross
    )
    covariance = (covariance + covariance.transpose(0, 1, 4, 5, 2, 3)) / 2
    # A confident filter takes the labels after a jump for noise, and would never recover.
    lost = belief.deficit > _RESTART_NATS
    fresh_mean = PLACE[:, None] * belief.mean[-1][:, None]
    fresh = _at_rest(belief.covariance[-1], jnp.eye(mean.shape[-1]) / mean.shape[-1])
    return State(
        mean=jax.vmap(jnp.where, (0, None, 0))(lost, fresh_mean, mean),
        covariance=jax.vmap(jnp.where)(lost, fresh, covariance),
        log_weights=belief.log_weights,
        noise=jnp.where(lost[:, None], belief.noise[-1], belief.noise),
        deficit=jnp.where(lost, 0.0, jnp.maximum(belief.deficit, 0.0)),
    )


@jax.default_matmul_precision("highest")
def consensus(belief: Belief) -> tuple[jax.Array, jax.Array, jax.Array]:
    """One Gaussian for all hypotheses: mean `[k, p]`, covariance `[k, p, p]`, noise variance."""
    weights = jnp.exp(belief.log_weights)
    mean = jnp.tensordot(weights, belief.mean, 1)
    covariance = jnp.tensordot(weights, belief.covariance + _outer(belief.mean - mean), 1)
    return mean, covariance, jnp.exp(weights @ belief.noise @ jnp.log(likelihood.NOISE_VARIANCE))


@jax.default_matmul_precision("highest")
def probabilities(belief: Belief, rows: jax.Array) -> jax.Array:
    """The probability `[n, classes]` of each class for `rows` `[n, p]`, over all hypotheses."""
    chex.assert_shape(rows, (None, belief.mean.shape[-1]))
    means = jnp.einsum("hkp,np->nhk", belief.mean, rows)
    variances = jnp.maximum(jnp.einsum("hkpq,nq,np->nhk", belief.covariance, rows, rows), 0.0)
    weights = jnp.exp(belief.log_weights)[:, None] * belief.noise

    def of_class(label: jax.Array) -> jax.Array:
        each = jnp.vectorize(likelihood.probability, signature="(k),(k),()->(g)")
        return (weights * each(means, variances, label)).sum((1, 2))

    shares = jax.lax.map(of_class, jnp.arange(max(means.shape[-1], 2))).T
    return shares / shares.sum(-1, keepdims=True)


def add_classes(state: State, classes: int) -> State:
    """`state` with room for `classes` classes, more than it has. Nothing is known of new ones."""
    _, k, _, p = state.mean.shape
    mean, covariance = state.mean, state.covariance
    if k == 1:  # The one score of two classes is the difference of two.
        mean, covariance = jnp.hstack([-mean, mean]) / 2**0.5, covariance.repeat(2, axis=1)
    new = init(p, classes)
    return state._replace(
        mean=new.mean.at[:, : mean.shape[1]].set(mean),
        covariance=new.covariance.at[:, : mean.shape[1]].set(covariance),
    )


@jax.default_matmul_precision("highest")
def change_coordinates(state: State, matrix: jax.Array, unseen: jax.Array) -> State:
    """`state` with each boundary times `matrix` `[p, p]`; `unseen` projects on new directions."""
    covariance = jnp.einsum("ip,hkapbq,jq->hkaibj", matrix, state.covariance, matrix)
    return state._replace(mean=state.mean @ matrix.T, covariance=covariance + _ignorance(unseen))


def _move(
    law: Motion, mean: jax.Array, covariance: jax.Array, elapsed: jax.Array, stretch: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """One filter's mean `[k, 4, p]` and covariance after `elapsed` steps."""
    k, _, p = mean.shape
    _, position, velocity, _ = (mean**2).sum((0, 2))
    spin = stretch**2 * velocity / (position + jnp.einsum("kpp->", covariance[:, 1, :, 1]))
    step = motion.transition(law, elapsed, spin) * stretch ** jnp.array([0, 0, 1, 2])
    mean = jnp.einsum("ab,kbp->kap", step, mean)
    covariance = jnp.einsum("ab,kbpcq,dc->kapdq", step, covariance, step)
    # A boundary's length means nothing, so it is held at 1 and the hypotheses keep their sizes.
    variances = jnp.einsum("kapap->kap", covariance)
    square = (mean[:, 0] ** 2 + variances[:, 0]).sum() / k
    mean, covariance = mean * jax.lax.rsqrt(square), covariance / square

    wander, turning = motion.disturbance(law, elapsed)
    shares = law.relative * mean[:, 0] ** 2 + (1 - law.relative - law.threshold) / p
    shares = jnp.maximum(shares, 0.0).at[:, -1].add(law.threshold)
    floor = jnp.diag(_FLOOR * variances.max((0, 2)) / square)
    added = jnp.einsum("ab,kp->kapb", wander, shares) + (turning / p + floor)[:, None]
    length = 1 + added[:, 0, :, 0].sum() / k
    covariance += added[..., None] * jnp.eye(p)[:, None]
    return mean * jax.lax.rsqrt(length), covariance / length


def _ignorance(directions: jax.Array) -> jax.Array:
    """The covariance `[h, 1, 4, p, 4, p]` before any label, within the projector `directions`."""
    spread = directions / len(directions)
    return _at_rest(spread[None], spread)


def _at_rest(position: jax.Array, spread: jax.Array) -> jax.Array:
    """The covariance of filters that know only their `position`, of covariance `[k, p, p]`."""
    moving = jnp.einsum("hab,pq->hapbq", jax.vmap(motion.unknown)(motion.bank()), spread)
    return moving[:, None] + jnp.einsum("a,b,kpq->kapbq", PLACE, PLACE, position)


def _blend(probabilities: jax.Array, exposure: jax.Array) -> jax.Array:
    """Moves `probabilities` towards uniform, and keeps them above zero."""
    share = 1e-9 - jnp.expm1(-exposure)
    return (1 - share) * probabilities + share / probabilities.shape[-1]


def _outer(vectors: jax.Array) -> jax.Array:
    return vectors[..., :, None] * vectors[..., None, :]
