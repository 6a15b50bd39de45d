import jax
import numpy as np
import pytest

from patching_jax.adapt import likelihood


@pytest.mark.parametrize(
    ("mean", "variance"),
    [([0.3], [0.2]), ([0.5, 0.0, 0.4, -1.0], [0.3, 0.1, 0.05, 0.6])],
)
def test_probabilities_match_sampled_labels(mean, variance):
    mean, variance = np.array(mean), np.array(variance)
    classes, rng = max(len(mean), 2), np.random.default_rng(0)
    every = jax.jit(jax.vmap(likelihood.probability, (None, None, 0)))
    found = np.asarray(every(mean, variance, np.arange(classes)))
    for kind, noise in enumerate(likelihood.NOISE_VARIANCE):
        scores = rng.normal(mean, np.sqrt(variance + noise), (50_000, len(mean)))
        labels = scores.argmax(1) if classes > 2 else scores[:, 0] > 0
        share = likelihood.RANDOM_SHARE[kind]
        expected = (1 - share) * np.bincount(labels) / len(labels) + share / classes
        # Exact for two classes. For more, the best rival is only taken to be Gaussian.
        np.testing.assert_allclose(found[:, kind], expected, atol=0.03 if classes > 2 else 0.008)
