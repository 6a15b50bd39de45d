import numpy as np
import pytest
from scipy.special import softmax

from patching_jax.bases.function_base import from_function


class Blobs:
    """Classes around the corners of a simplex in 12 dimensions, and a base for the first three.

    Every test uses this width, so that the learner compiles once for all of them.
    """

    names = np.array(["cat", "dog", "fox"])

    @staticmethod
    def model(x):
        return softmax(4 * x[:, :3], axis=1), x

    def base(self, **options):
        return from_function(self.model, **options)

    def draw(self, rows, seed, classes=3):
        rng = np.random.default_rng(seed)
        slots = rng.integers(classes, size=rows)
        return (3 * np.eye(12)[slots] + rng.normal(0, 0.6, (rows, 12))).astype("f"), slots

    def original(self, rows, seed):
        x, slots = self.draw(rows, seed)
        return x, self.names[slots]

    def drifted(self, rows, seed):
        """The same rows with each name moved on by one, which the base always gets wrong."""
        x, slots = self.draw(rows, seed)
        return x, self.names[(slots + 1) % 3]


@pytest.fixture(scope="session")
def blobs():
    return Blobs()
