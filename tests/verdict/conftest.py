import jax
import numpy as np
import pytest

from patching_jax.verdict import evidence
from patching_jax.verdict.evidence import Said


@pytest.fixture
def draw():
    """Makes evidence in which the patch leads by `gain` and each row comes `run` times."""
    random = np.random.default_rng(0)

    def draw(rows, gain, disagreement=0.2, run=1):
        chance, truth = random.random(rows // run).repeat(run), random.integers(0, 2, rows // run)
        won, truth = (disagreement + gain) / 2, truth.repeat(run)
        right = chance >= won, (chance < won) | (chance > disagreement)
        labels = [np.where(one, truth, 1 - truth) for one in right]
        base, patch = (Said(0.1 + 0.8 * np.eye(2)[one], one) for one in labels)
        return evidence.plain(truth, base, patch, np.arange(rows) // 200)

    return draw


@pytest.fixture
def joined():
    """Puts the rows of several pieces of evidence one after another."""
    return lambda parts: jax.tree.map(lambda *columns: np.concatenate(columns), *parts)
