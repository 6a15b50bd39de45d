"""The patch for few labels and its router. Every function is pure, and none decides who answers.

The work is in `survey`, a function of the reference and the support, and in `solve`, which adds the
labels. A caller keeps their results until those change.

Shapes: `n` rows, `k` folded features, `o` outputs of the base, `c` class slots.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.few_labels import acquisition, alarm, geometry, kernel, patch, router
from patching_jax.few_labels.state import NO_LABEL, WITHIN, State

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


def _base_error(state: State) -> jax.Array:
    """The base's error on the reference: by the labels, or else by its own confidence."""
    labels, probs = state.reference.columns["labels"], state.reference.columns["base_probs"]
    right = jnp.where(labels == NO_LABEL, probs.max(1), probs.argmax(1) == labels)
    return 1 - kernel.mean(right, state.reference.held)
