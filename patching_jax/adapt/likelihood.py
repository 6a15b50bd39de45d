"""How likely a label is, when the scores of its row are known only up to Gaussians.

Two classes have one score, positive for class 1. More classes have a score each, and the highest
wins. A label is that winner after noise is added to the scores, or now and then any class at all.
Shapes: `k` scores, `g` kinds of noise.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats

# Scores have a spread of about 1, so this runs from crisp labels to labels that are mostly noise.
NOISE_VARIANCE = np.square(np.array([0.01, 0.01, 0.04, 0.15, 0.4, 1.0, 2.5], np.float32))
RANDOM_SHARE = np.array([0.01, 0.1, 0.06, 0.03, 0.02, 0.02, 0.02], np.float32)


def scores_for(classes: int) -> int:
    """The number of scores that `classes` classes need."""
    return classes if classes > 2 else 1


def probability(mean: jax.Array, variance: jax.Array, label: jax.Array) -> jax.Array:
    """The probability `[g]` of the class `label`, given the scores' `mean` and `variance` `[k]`."""
    chex.assert_shape([mean, variance], (len(mean),))
    variance = variance[:, None] + NOISE_VARIANCE
    if len(mean) == 1:
        lead, spread = (2 * label - 1) * mean[0], variance[0]
    else:
        rivals = (label + jnp.arange(1, len(mean))) % len(mean)
        best, best_variance = _maximum(mean[rivals], variance[rivals])
        lead, spread = mean[label] - best, variance[label] + best_variance
    wins = special.ndtr(lead * jax.lax.rsqrt(spread))
    return jnp.asarray((1 - RANDOM_SHARE) * wins + RANDOM_SHARE / max(len(mean), 2))


def _maximum(means: jax.Array, variances: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean and variance `[g]` of the largest of independent Gaussians (Clark, 1961)."""
    Moments = tuple[jax.Array, jax.Array]

    def larger(a: Moments, b: Moments) -> tuple[Moments, None]:
        gap, spread = a[0] - b[0], jnp.sqrt(a[1] + b[1])
        share, bump = special.ndtr(gap / spread), spread * stats.norm.pdf(gap / spread)
        mean = b[0] + share * gap + bump
        # The second moment minus the squared mean, arranged so that nothing large cancels.
        variance = share * a[1] + (1 - share) * b[1]
        variance += gap**2 * share * (1 - share) + gap * bump * (1 - 2 * share) - bump**2
        return (mean, variance), None

    first = jnp.full_like(variances[0], means[0]), variances[0]
    return jax.lax.scan(larger, first, (means[1:], variances[1:]))[0]
