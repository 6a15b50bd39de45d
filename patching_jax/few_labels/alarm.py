"""Tells without labels that rows have moved from the reference, and how.

Each block of rows gets a witness two-sample test (Kübler, Jitkrittum, Schölkopf and Muandet, 2022).
The block before it and one half of the reference give a function that is high on new rows; a rank
test compares its values on the block and on the other half. Unless rows have moved, those two are
exchangeable, so each test has its stated level, and a union bound covers an endless reuse of them.

If only the class shares have changed, the mean of the new rows in the kernel's space is a mixture
of the reference's class means. What no such mixture explains has moved within the classes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax.few_labels import kernel
from patching_jax.few_labels.state import BLOCK, CALM, NO_LABEL, SHARES, WITHIN, Alarm, Queue

# In standard deviations. A test errs once in 290,000, so 10,000 rows do in under 0.1% of streams.
_RAISE, _KEEP = 4.5, 2.0
_PATIENCE = 8
_UNEXPLAINED = 0.5
# More classes than this share their means: the reference has too few rows to tell them apart.
_GROUPS = 64
_FEWEST_MEMBERS = 4


class Baseline(NamedTuple):
    """The reference as the test needs it: `r` rows in two halves, and `g` classes.

    Attributes:
        standardise: Fitted to the first half.
        points: `[r, k]`, the standardised rows.
        gram: `[r, r]`, their kernel.
        halves: `[2, r]`, weights that average over each half.
        projections: `[2, r, r]`, from a mean's kernel with the rows, less the half's own, to the
            change in the half's weights that comes closest to it by changing class shares.
        scarce: `[g]` bool, the classes that a half has too few rows of.
    """

    standardise: kernel.Standardiser
    points: jax.Array
    gram: jax.Array
    halves: jax.Array
    projections: jax.Array
    scarce: jax.Array


def memberships(reference: Queue) -> jax.Array:
    """`[r, o]`, each row's class: its label if it has one, or else the base's probabilities."""
    labels, probs = reference.columns["labels"], reference.columns["base_probs"]
    given = jax.nn.one_hot(labels, probs.shape[1], dtype=jnp.float32)
    return jnp.where((labels == NO_LABEL)[:, None], probs, given)


def baseline(reference: Queue) -> Baseline:
    """What `evidence` compares rows with."""
    masks = reference.held & (jnp.arange(len(reference.held)) % 2 == jnp.arange(2)[:, None])
    standardise = kernel.standardiser(reference.features, masks[0])
    points = standardise(reference.features)
    gram = kernel.gaussian(kernel.distances(points, points))
    halves = masks / jnp.maximum(masks.sum(1, keepdims=True, dtype=jnp.float32), 1)
    members = masks[..., None] * _grouped(memberships(reference))
    counts = members.sum(1, keepdims=True)
    directions = (members - counts * halves[..., None]) / jnp.maximum(counts, 1)
    overlaps = directions.mT @ gram @ directions + 1e-4 * jnp.eye(counts.shape[2], dtype="f")
    projections = directions @ jnp.linalg.solve(overlaps, directions.mT)
    scarce = counts.min((0, 1)) < _FEWEST_MEMBERS
    return Baseline(standardise, points, gram, halves, projections, scarce)


def evidence(known: Baseline, window: Queue) -> jax.Array:
    """`[2]` in standard deviations: that the newer block has moved, and moved within classes."""
    points = known.standardise(window.features)
    across = kernel.gaussian(kernel.distances(points, known.points)).reshape(2, BLOCK, -1)
    between = kernel.gaussian(kernel.distances(points[BLOCK:], points[:BLOCK]))
    means = across.mean(1)
    # Without its nearest row, so that a row does not look new only for being a repeat.
    near_new, near_old = ((k.sum(1) - k.max(1)) / (BLOCK - 1) for k in (between, across[0].T))

    def witness(weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        """On the newer block and on the reference, against the first half under `weights`."""
        return near_new - across[1] @ weights, near_old - known.gram @ weights

    new, old = witness(known.halves[0])
    held_out = known.halves[1]
    size = jnp.sum(held_out > 0, dtype=jnp.float32)
    wins = jnp.mean(jnp.sign(new[:, None] - old) @ held_out) / 2
    moved = wins / jnp.sqrt((BLOCK + size + 1) / (12 * BLOCK * size))
    whole = new.mean() - old @ held_out

    changes = jnp.einsum("hab,hb->ha", known.projections, means - known.halves @ known.gram)
    first, second = known.halves + changes
    new, old = witness(first)
    rest = new.mean() - old @ second
    spread = jnp.maximum(new.var(), (old - old @ held_out) ** 2 @ held_out)
    error = jnp.sqrt(spread * (1 / BLOCK + second @ second)) + 1e-9
    # Rows of a class that the reference hardly has look new, though only its share has changed.
    shares = _grouped(window.columns["base_probs"]).mean(0)
    telling = (rest > _UNEXPLAINED * whole) & ~jnp.any(known.scarce & (shares > 0.25))
    return jnp.stack([moved, jnp.where(telling, jnp.minimum(moved, rest / error), 0)])


def novelty(known: Baseline, features: jax.Array, mask: jax.Array) -> jax.Array:
    """The witness `[n]` of the rows `[n, k]` under `mask` `[n]` against the whole reference."""
    points = known.standardise(features)
    among, across = (kernel.gaussian(kernel.distances(points, x)) for x in (points, known.points))
    return kernel.mean(among, mask) - across @ known.halves.mean(0)


def decide(alarm: Alarm, scores: np.ndarray) -> Alarm:
    """Raises the alarm on one clear test, and lowers it after many that show nothing."""
    clear, likely = (
        WITHIN if scores[1] > level else SHARES if scores[0] > level else CALM
        for level in (_RAISE, _KEEP)
    )
    kind = max(alarm.kind, clear)
    doubts = alarm.doubts + 1 if likely < kind else 0
    kind = likely if doubts == _PATIENCE else kind
    return alarm._replace(kind=np.int32(kind), doubts=np.int32(doubts % _PATIENCE))


def _grouped(probs: jax.Array) -> jax.Array:
    groups = min(probs.shape[1], _GROUPS)
    padded = jnp.pad(probs, ((0, 0), (0, -probs.shape[1] % groups)))
    return padded.reshape(len(probs), -1, groups).sum(1)
