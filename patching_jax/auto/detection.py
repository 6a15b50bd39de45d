"""Finds the row at which a mean loss changed.

The loss is half the Brier score, a proper score between 0 and 1. Two sequences are watched: the
base's, for a change either way, and that of the answers given, for a rise only, since learning
makes it fall. Each recent row is tried as the split between two means, and scored by the Bernoulli
log-likelihood ratio against a single mean. That is the GLR test of Besson, Kaufmann, Maillard and
Seznec (2022), whose bound on false alarms holds for any loss in that range, at every row at once.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import rel_entr

BASE, ANSWER = 0, 1
# Evidence, in nats. With independent losses, one split passes h by chance under 1 in e^h times.
_ALARM = 16.0
_CALM = 8.0
_MIN_ROWS, _AMPLE_ROWS = 32, 128
_MAX_ROWS = 2.0**16


class Detector(NamedTuple):
    """Sums since the last alarm, and how much losses cluster in this stream.

    Attributes:
        rows: `[]`, those that counted.
        losses: `[2]`, of the base and of the answers.
        steps: `[2]`, the squared steps in the base's loss from row to row, and what they would
            have been if its losses were independent.
    """

    rows: jax.Array
    losses: jax.Array
    steps: jax.Array


class Split(NamedTuple):
    """The likeliest change.

    Attributes:
        evidence: `[]`, its log-likelihood ratio.
        rows: `[]` int32, the number of rows after it.
        counted: `[]`, how many of them are evidence.
        after: `[2]`, the mean losses on those.
    """

    evidence: jax.Array
    rows: jax.Array
    counted: jax.Array
    after: jax.Array

    def alarm(self, more_at_hand: bool | jax.Array = False) -> jax.Array:
        """Whether the change is certain, and enough rows follow it to tell what it led to.

        While there are more rows at hand, waiting for them delays no answer.
        """
        enough = self.counted >= jnp.where(more_at_hand, _AMPLE_ROWS, _MIN_ROWS)
        return (self.evidence > _ALARM) & enough

    @property
    def calm(self) -> jax.Array:
        """Whether nothing hints at a change."""
        return self.evidence < _CALM


def loss(probs: jax.Array, labels: jax.Array) -> jax.Array:
    """`[n]`, from `probs` `[n, c]`. A certain answer has 1 if it is wrong, else 0."""
    targets = jax.nn.one_hot(labels, probs.shape[1], dtype=probs.dtype)
    return jnp.minimum(jnp.sum((probs - targets) ** 2, 1) / 2, 1)


def start() -> Detector:
    """A detector that has seen nothing, and so takes losses to be independent."""
    return Detector(jnp.float32(0), jnp.zeros(2, jnp.float32), jnp.full(2, 10, jnp.float32))


def no_split() -> Split:
    """The split of no rows."""
    return Split(jnp.float32(0), jnp.int32(0), jnp.float32(0), jnp.zeros(2, jnp.float32))


def restart(detector: Detector, rows: jax.Array, means: jax.Array) -> Detector:
    """Forgets all but the last `rows` rows that counted, whose mean losses `[2]` are given."""
    return detector._replace(rows=rows, losses=rows * means)


def observe(
    detector: Detector,
    losses: jax.Array,
    counts: jax.Array,
    new: jax.Array,
    allow_for_runs: bool = True,
) -> tuple[Detector, Split]:
    """Adds rows and looks for a change.

    Args:
        detector: The sums so far.
        losses: `[h, 2]`, newest first.
        counts: `[h]` bool, false for rows that are no evidence.
        new: `[]`, how many of the rows have not been added before.
        allow_for_runs: Whether losses that come in runs count for less.
    """
    chex.assert_shape(losses, (len(counts), 2))
    after = jnp.cumsum(counts, dtype=jnp.float32)
    losses_after = jnp.cumsum(counts[:, None] * losses, 0, dtype=jnp.float32)
    # Larger counts would add no power and lose precision.
    kept = jnp.minimum(1, _MAX_ROWS / jnp.maximum(detector.rows, 1))
    rows = kept * detector.rows + after[new - 1]
    total = kept * detector.losses + losses_after[new - 1]

    before = rows - after
    mean_after = jnp.clip(losses_after / jnp.maximum(after, 1)[:, None], 0, 1)
    mean_before = jnp.clip((total - losses_after) / jnp.maximum(before, 1)[:, None], 0, 1)
    evidence = likelihood_ratio(mean_before, before[:, None], mean_after, after[:, None])
    rose = mean_after[:, ANSWER] > mean_before[:, ANSWER]
    evidence = jnp.maximum(evidence[:, BASE], jnp.where(rose, evidence[:, ANSWER], 0))
    evidence = jnp.where(before >= _MIN_ROWS, evidence, 0)
    evidence /= inflation(detector) if allow_for_runs else 1
    best = jnp.argmax(evidence).astype(jnp.int32)
    split = Split(evidence[best], best + 1, after[best], mean_after[best])

    base, mean = losses[:, BASE], total[BASE] / jnp.maximum(rows, 1)
    # The rows that follow a change look clustered, but say nothing about the stream's habits. So
    # rows are measured only once a change among them would have shown, and not after it has.
    age = jnp.arange(len(base) - 1) - _MIN_ROWS
    pairs = (age >= 0) & (age < new) & (before[:-1] > 0) & counts[:-1] & counts[1:]
    spread = (base - mean) ** 2
    steps = jnp.stack([jnp.diff(base) ** 2, spread[1:] + spread[:-1]]).sum(1, where=pairs)
    steps += jnp.exp2(-after[new - 1] / _MAX_ROWS) * detector.steps
    steps = jnp.where(split.evidence > _ALARM, detector.steps, steps)
    return Detector(rows, total, steps), split


def inflation(detector: Detector) -> jax.Array:
    """How many rows are worth one independent row, by von Neumann's ratio; at least 1."""
    seen, expected = detector.steps + 1
    return jnp.maximum(1, 2 * expected / seen - 1)


def likelihood_ratio(
    mean_a: jax.Array, rows_a: jax.Array, mean_b: jax.Array, rows_b: jax.Array
) -> jax.Array:
    """The log-likelihood that two samples gain from having a mean loss each; elementwise."""
    pooled = (mean_a * rows_a + mean_b * rows_b) / jnp.maximum(rows_a + rows_b, 1)
    pooled = jnp.clip(pooled, 1e-6, 1 - 1e-6)

    def divergence(mean: jax.Array) -> jax.Array:
        return rel_entr(mean, pooled) + rel_entr(1 - mean, 1 - pooled)

    return rows_a * divergence(mean_a) + rows_b * divergence(mean_b)
