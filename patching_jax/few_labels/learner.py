"""The patch for few labels and its router. Every function is pure, and none decides who answers.

`set_reference`, `observe` and `update` only keep rows, and are cheap. The work is in `survey`, a
function of the reference and the support, and in `solve`, which adds the labels. A caller keeps
their results until those change, and needs neither while there is no label and no trust.

Shapes: `n` rows, `k` folded features, `o` outputs of the base, `c` class slots.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from patching_jax.few_labels import acquisition, alarm, geometry, kernel, patch, router
from patching_jax.few_labels.state import BLOCK, CALM, LABELLED_ROWS, NO_LABEL, WITHIN, State

_LONGEST_WAIT = 2048
# In total variation: a smaller shift is not worth recentring for.
_LEAST_DISTANCE = 0.25
_DOUBT_SHARPNESS, _SUREST = 4.0, 0.98


class Survey(NamedTuple):
    """What is learned without labels. `recentred` `[p, o]` is the prior's guess for the support."""

    router: router.Router
    geometry: geometry.Geometry
    smoother: patch.Smoother
    recentred: jax.Array


class Record(NamedTuple):
    """What a judge needs to know. Each is `[l]`, for the labelled rows, unless noted.

    Attributes:
        labels: Class slots.
        base_probs: `[l, o]`.
        scores: `[l, c]`, the patch's, from earlier labels alone.
        pool_prob: What the other members, pooled, gave the label.
        patched: Whether a patch had a part in that.
        changed: Whether they then found a change, so that their answers so far say little of them.
        weights: How much the row counts; zero for a repeat.
        depth: As `router.depth` gives it.
        shifted: `[]`, whether the alarm has found rows moved within their classes.
        apart: `[]`, whether new rows can be told from old ones.
        clear: `[]`, whether they can, or have moved far.
        base_error: `[]`, the share of the reference that the base gets wrong.
    """

    labels: Any
    base_probs: Any
    scores: Any
    pool_prob: Any
    patched: Any
    changed: Any
    weights: Any
    depth: Any
    shifted: Any
    apart: Any
    clear: Any
    base_error: Any


class Solution(NamedTuple):
    """What is learned with labels: the patch, the rows of its process, and its record."""

    patch: patch.Linear
    rows: patch.Regression
    record: Record


def set_reference(
    state: State, features: jax.Array, base_probs: jax.Array, labels: jax.Array, count: jax.Array
) -> State:
    """`state` with the first `count` rows as its reference. `labels` may be `NO_LABEL`."""
    chex.assert_equal_shape_prefix([features, base_probs, labels], 1)
    zero = jnp.int32(0)
    rows = {"features": features, "base_probs": base_probs, "labels": labels}
    window = state.alarm.window._replace(length=zero)
    return state._replace(
        reference=state.reference._replace(length=zero).push(rows, count),
        alarm=state.alarm._replace(window=window, waiting=zero, kind=zero + CALM, doubts=zero),
    )


def observe(
    state: State,
    known: alarm.Baseline,
    features: jax.Array,
    base_probs: jax.Array,
    count: jax.Array,
) -> tuple[State, jax.Array]:
    """Takes up to `count` rows without labels, and stops early if the alarm rises.

    Returns:
        The state, and the number of rows taken.
    """
    chex.assert_equal_shape_prefix([features, base_probs], 1)
    rows = {"features": features, "base_probs": base_probs}
    padded = jax.tree.map(lambda column: jnp.pad(column, ((0, BLOCK), (0, 0))), rows)

    def take(carry: tuple[alarm.Alarm, jax.Array, jax.Array]) -> tuple:
        before, start, _ = carry
        block = jax.tree.map(lambda rows: jax.lax.dynamic_slice_in_dim(rows, start, BLOCK), padded)
        size = jnp.minimum(count - start, BLOCK - before.waiting)
        after = alarm.observe(before, known, block, size)
        return after, start + size, after.kind > before.kind

    watching, taken, raised = jax.lax.while_loop(
        lambda carry: (carry[1] < count) & ~carry[2],
        take,
        (state.alarm, jnp.int32(0), jnp.bool_(False)),
    )
    state = _pooled(state._replace(alarm=watching), rows, taken)
    # The rows from before a shift would blur the picture of those after it.
    moved = raised & (watching.kind == WITHIN)
    kept = jnp.where(moved, jnp.minimum(state.pool.length, 2 * BLOCK), state.pool.length)
    return state._replace(
        pool=state.pool._replace(length=kept),
        age=jnp.where(moved, kept, state.age),
        fresh=jnp.where(moved, kept, state.fresh),
    ), taken


def update(state: State, rows: dict[str, jax.Array], count: jax.Array) -> State:
    """Takes the first `count` of the `rows`, which have the columns of `State.labelled`."""
    # After a change that another member has found, the pool will change too. Where labels are
    # plenty, the patch matters less and such changes are common, so surveys stay rare.
    young = jnp.where(state.labelled.length < LABELLED_ROWS, 4 * BLOCK, _LONGEST_WAIT)
    age = jnp.where(rows["changed"].any(), jnp.minimum(state.age, young), state.age)
    return _pooled(state._replace(labelled=state.labelled.push(rows, count), age=age), rows, count)


def is_stale(age: jax.Array, fresh: jax.Array) -> jax.Array:
    """Whether the pool has changed enough for a `refresh`: often after a change, then seldom."""
    return 4 * fresh > jnp.minimum(age, 4 * _LONGEST_WAIT - 1)


def refresh(state: State) -> State:
    """`state` with the pool as its support."""
    return state._replace(support=state.pool, fresh=jnp.zeros_like(state.fresh))


def survey(state: State) -> Survey:
    """Fits the router, and the geometry and the prior of the rows that it takes for new."""
    support = state.support
    kinds = router.fit(state.reference, support)
    shape = geometry.fit(support.features, support.held & router.is_new(kinds, support.features))
    smoother = patch.smoother(geometry.embed(shape, support.features), shape.used)
    # Classes are taken to be equally common, but for those that were rare before the rows moved.
    before = kernel.mean(alarm.memberships(state.reference), state.reference.held)
    rare = (before < 0.5 / len(before)) & (kinds.distance > _LEAST_DISTANCE)
    shares = jnp.where(rare, before, (1 - before @ rare) / jnp.sum(~rare, dtype=jnp.float32))
    recentred = patch.recentre(support.columns["base_probs"], shape.used, shares)
    return Survey(kinds, shape, smoother, recentred)


def solve(state: State, found: Survey, active: jax.Array) -> Solution:
    """Fits the patch to the labels, given the survey `found` and the `active` slots `[c]`."""
    labelled, columns = state.labelled, state.labelled.columns
    labels, depth = columns["labels"], router.depth(found.router, labelled.features)
    weights = columns["weights"] * labelled.held
    weights /= kernel.mean(weights, weights > 0) + 1e-30
    embedded = geometry.embed(found.geometry, labelled.features)
    rows = patch.regression(embedded, labels, weights * (depth == router.NEW), active)
    seen = jnp.any(rows.used[:, None] & (labels[:, None] == jnp.arange(len(active))), 0)
    prior = patch.prior(found.smoother, found.recentred, seen, active)

    # A row is forecast without its own batch, as the pool's was. Until the pool patches, rows
    # come in smaller steps, so that a single batch can show what the patch is worth.
    index = jnp.arange(len(labels), dtype=jnp.int32)
    steps = jnp.cumsum(rows.used, dtype=jnp.int32) // 4
    place = columns["place"]
    known = index - jnp.where(columns["patched"], place, jnp.minimum(place, steps))
    fresh = kernel.firsts(found.geometry.standardise(labelled.features), labelled.held)
    apart = jnp.isfinite(found.router.borders[0])
    record = Record(
        labels,
        columns["base_probs"],
        patch.forecasts(rows, prior, known),
        columns["learner_prob"],
        columns["patched"],
        columns["changed"] & labelled.held,
        weights * fresh,
        depth,
        state.alarm.kind == WITHIN,
        apart,
        apart | (found.router.distance > _LEAST_DISTANCE),
        _base_error(state),
    )
    return Solution(patch.fit(rows, prior, found.smoother, active), rows, record)


def predict(found: Survey, fit: patch.Linear, features: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The `router.depth` `[n]` of rows `[n, k]`, and the patch's scores `[n, c]`."""
    return router.depth(found.router, features), fit(geometry.embed(found.geometry, features))


def query(
    state: State,
    found: Survey,
    solution: Solution,
    features: jax.Array,
    active: jax.Array,
    rows: jax.Array,
    budget: jax.Array,
) -> jax.Array:
    """Indices `[acquisition.MOST_PICKS]`, of which the first `budget` pick among so many `rows`."""
    embedded = geometry.embed(found.geometry, features)
    probs = jax.nn.softmax(_DOUBT_SHARPNESS * solution.patch(embedded), where=active)
    first, second = jax.lax.top_k(probs, 2)[0].T
    # The prior is as sure of its mistakes as of the rest, so doubt counts only once labels have.
    doubt = jnp.where(solution.rows.used.any(), 1 - _SUREST * (first - second), 1)
    place = found.geometry.standardise
    twins = kernel.same(kernel.distances(place(features), place(state.labelled.features)))
    teaches = router.is_new(found.router, features) & ~jnp.any(twins & state.labelled.held, 1)
    preference = jnp.where(teaches, jnp.float32(1), 1e-4) * (jnp.arange(len(features)) < rows)
    covariance = acquisition.covariance(solution.rows, embedded)
    return acquisition.choose(covariance, doubt * preference, preference, budget)


def _pooled(state: State, rows: dict[str, jax.Array], count: jax.Array) -> State:
    # Counters stop at what `is_stale` needs, so that an endless stream cannot overflow them.
    age, fresh = (jnp.minimum(past + count, 4 * _LONGEST_WAIT) for past in (state.age, state.fresh))
    return state._replace(pool=state.pool.push(rows, count), age=age, fresh=fresh)


def _base_error(state: State) -> jax.Array:
    """The base's error on the reference: by the labels, or else by its own confidence."""
    labels, probs = state.reference.columns["labels"], state.reference.columns["base_probs"]
    right = jnp.where(labels == NO_LABEL, probs.max(1), probs.argmax(1) == labels)
    return 1 - kernel.mean(right, state.reference.held)
