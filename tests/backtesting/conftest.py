from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

from patching_jax.backtesting import policies
from patching_jax.verdict.evidence import Said


class Neighbours:
    """Stands in for a Patcher, so that nothing is compiled: it learns the latest labels."""

    given: ClassVar = []  # The weights of each call.

    def __init__(self, base, classes, threshold=None, positive=None):
        self.classes_ = np.array(classes or base.classes)

    def partial_fit(self, x, y, time, ids, sample_weight=None):
        assert len(x) == len(y) == len(time) == len(ids)
        self.given.append(sample_weight)
        x = pd.DataFrame(x).select_dtypes("number").to_numpy()
        self.model = KNeighborsClassifier(min(9, len(x))).fit(x, y)

    def answer(self, x):
        probs = self.model.predict_proba(pd.DataFrame(x).select_dtypes("number").to_numpy())
        probs = probs @ (self.model.classes_[:, None] == self.classes_)
        return Said(probs, probs.argmax(axis=1))


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(policies, "Patcher", Neighbours)
    monkeypatch.setattr(Neighbours, "given", [])
    return Neighbours


@pytest.fixture
def table():
    """1,200 rows, one an hour, whose boundary turns at row 400 except in the shop "<b>=1"."""
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 1200))
    shop = random.choice(["007", "7", "<b>=1"], 1200, p=[0.45, 0.4, 0.15])
    turned = (np.arange(1200) >= 400) & (shop != "<b>=1")
    label = np.where(np.where(turned, -a, a) > 0.2 * random.normal(size=1200), "fraud", "ok")
    when = pd.date_range("2024-01-01", periods=1200, freq="h")
    return pd.DataFrame({"when": when, "shop": shop, "a": a, "b": b, "label": label})
