"""Finds the row at which an error rate changed.

Two sequences of right and wrong are watched: the base's, for a change either way, and that of the
answers given, for a rise only, since learning makes it fall. Each recent row is tried as the
split between two error rates, and scored by the log-likelihood ratio against a single rate. This
is the Bernoulli GLR test of Besson, Kaufmann, Maillard and Seznec (2022), in a sliding window.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import rel_entr

from patching_jax.storage.trees import stored_as

BASE, ANSWER = 0, 1
# Evidence, in nats. With independent errors, one split passes h by chance about 1 in e^h times.
_ALARM = 16.0
_CALM = 8.0
_MIN_ROWS, _AMPLE_ROWS = 32, 128
_MAX_ROWS = 2.0**16


@stored_as("rows", "errors", "switches")
class Detector(NamedTuple):
    """Counts since the last alarm, and how much errors cluster in this stream.

    Attributes:
        rows: `[]`.
        errors: `[2]`, of the base and of the answers.
        switches: `[2]`, how often the base went from right to wrong or back, and how often it
            would have if its errors were independent.
    """

    rows: jax.Array
    errors: jax.Array
    switches: jax.Array


class Split(NamedTuple):
    """The likeliest change.

    Attributes:
        evidence: `[]`, its log-likelihood ratio.
        rows: `[]` int32, the number of rows after it.
        after: `[2]`, the error rates after it.
    """

    evidence: jax.Array
    rows: jax.Array
    after: jax.Array

    def alarm(self, more_at_hand: bool | jax.Array = False) -> jax.Array:
        """Whether the change is certain, and enough rows follow it to tell what it led to.

        While there are more rows at hand, waiting for them delays no answer.
        """
        enough = self.rows >= jnp.where(more_at_hand, _AMPLE_ROWS, _MIN_ROWS)
        return (self.evidence > _ALARM) & enough

    @property
    def calm(self) -> jax.Array:
        """Whether nothing hints at a change."""
        return self.evidence < _CALM


def start() -> Detector:
    """A detector that has seen nothing, and so takes errors to be independent."""
    return Detector(jnp.float32(0), jnp.zeros(2, jnp.float32), jnp.full(2, 10, jnp.float32))


def restart(detector: Detector, rows: jax.Array, rates: jax.Array) -> Detector:
    """Forgets all but the last `rows` rows, whose error `rates` `[2]` are given."""
    return detector._replace(rows=jnp.float32(rows), errors=rows * rates)


def observe(
    detector: Detector, wrong: jax.Array, new: jax.Array, allow_for_runs: bool = True
) -> tuple[Detector, Split]:
    """Counts the first `new` rows of `wrong` `[w, 2]` (newest first) and looks for a change."""
    chex.assert_shape(wrong, (None, 2))
    after = jnp.arange(1, len(wrong) + 1)
    errors_after = jnp.cumsum(wrong, 0, dtype=jnp.float32)
    # Larger counts would add no power and lose precision.
    kept = jnp.minimum(1, _MAX_ROWS / jnp.maximum(detector.rows, 1))
    rows = kept * detector.rows + new
    errors = kept * detector.errors + errors_after[new - 1]

    before = rows - after
    rate_after = errors_after / after[:, None]
    rate_before = jnp.clip((errors - errors_after) / jnp.maximum(before, 1)[:, None], 0, 1)
    evidence = likelihood_ratio(rate_before, before[:, None], rate_after, after[:, None])
    rose = rate_after[:, ANSWER] > rate_before[:, ANSWER]
    evidence = jnp.maximum(evidence[:, BASE], jnp.where(rose, evidence[:, ANSWER], 0))
    evidence = jnp.where(before >= _MIN_ROWS, evidence, 0)
    evidence /= inflation(detector) if allow_for_runs else 1
    best = jnp.argmax(evidence)
    split = Split(evidence[best], best + 1, rate_after[best])

    pairs = (after[:-1] <= new) & (before[:-1] > 0)
    seen = jnp.sum(pairs & (wrong[1:, BASE] != wrong[:-1, BASE]))
    rate = errors[BASE] / rows
    expected = pairs.sum() * 2 * rate * (1 - rate)
    switches = jnp.exp2(-new / _MAX_ROWS) * detector.switches + jnp.stack([seen, expected])
    # The rows that follow a change look clustered, but say nothing about the stream's habits.
    switches = jnp.where(split.evidence > _ALARM, detector.switches, switches)
    return Detector(rows, errors, switches), split


def inflation(detector: Detector) -> jax.Array:
    """How many rows are worth one independent row, were the errors a Markov chain; at least 1."""
    seen, expected = detector.switches + 1
    return jnp.maximum(1, 2 * expected / seen - 1)


def likelihood_ratio(
    rate_a: jax.Array, rows_a: jax.Array, rate_b: jax.Array, rows_b: jax.Array
) -> jax.Array:
    """The log-likelihood that two samples gain from having an error rate each; elementwise."""
    pooled = (rate_a * rows_a + rate_b * rows_b) / jnp.maximum(rows_a + rows_b, 1)
    pooled = jnp.clip(pooled, 1e-6, 1 - 1e-6)

    def divergence(rate: jax.Array) -> jax.Array:
        return rel_entr(rate, pooled) + rel_entr(1 - rate, 1 - pooled)

    return rows_a * divergence(rate_a) + rows_b * divergence(rate_b)
