"""How a model turns its probabilities into labels, as far as its answers show."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from patching_jax.core.validation import Rows, take

_PAIRS, _POINTS = 8, 16
_COARSE, _FINE = 3, 6  # Rounds, each of which narrows a line by `_POINTS`.
_EXACT = 1e-5

Ask = Callable[[Any], tuple[np.ndarray, np.ndarray]]


class Rule:
    """The evidence so far. It only accumulates, so threads may share it.

    Args:
        stated: Thresholds that the model's settings suggest. Each holds until an answer refutes it.
        known: Whether the model is known to have no other rule. A probe makes it so.
    """

    def __init__(self, stated: Iterable[float] = (), known: bool = True) -> None:
        self._stated = [threshold for threshold in stated if 0 < threshold < 1 and threshold != 0.5]
        self.known, self._differs, self._probed = known, False, False
        # The second class's highest probability where it lost, and its lowest where it won.
        self._lost, self._won = 0.0, 1.0

    @property
    def threshold(self) -> float | None:
        """The probability from which the model answers the second of two classes, if not 0.5."""
        lost, won = np.float32(self._lost), np.float32(self._won)
        found = [round(self._won, 3)] if self._differs and won - lost < _EXACT else []
        for threshold in (*self._stated, *found) if self.monotone else ():
            if lost <= threshold <= won:
                strict = lost == threshold < won
                return float(np.nextafter(lost, np.float32(1))) if strict else threshold
        return None

    @property
    def own(self) -> bool:
        """Whether some label was neither the likeliest class nor decided by a threshold."""
        return self._differs and self.threshold is None

    @property
    def monotone(self) -> bool:
        """Whether some threshold, known or not, explains all labels."""
        return self._lost < self._won

    def recall(self, own: bool, threshold: float | None = None) -> None:
        """Takes the rule to be the model's `own`, or else the likeliest class or a `threshold`."""
        self.known, self._stated = True, self._stated + ([threshold] if threshold else [])
        if own:
            self._differs, self._lost, self._won = True, 1.0, 0.0

    def see(self, probs: np.ndarray, labels: np.ndarray) -> None:
        """Takes note of the model's probabilities `[n, c]` and the slots `[n]` of its labels."""
        self._differs |= bool((labels != probs.argmax(1)).any())
        second = probs[:, 1] if probs.shape[1] == 2 else labels == 0  # Which no threshold explains.
        self._lost = max(self._lost, float(second[labels == 0].max(initial=0)))
        self._won = min(self._won, float(second[labels != 0].min(initial=1)))

    def probe(self, ask: Ask, rows: Rows, probs: np.ndarray) -> None:
        """Once, follows lines between `rows` of different classes to where the label changes.

        A rule that differs from the likeliest class on few rows does so there. `ask` gives the
        probabilities and labels of rows, and `probs` `[n, c]` are those of `rows`.
        """
        if self._probed or len(others := np.flatnonzero(probs.argmax(1) != probs[0].argmax())) == 0:
            return
        self._probed = self.known = True
        ends = np.resize(others, _PAIRS)
        starts = np.resize(probs[:, probs[0].argmax()].argsort()[::-1], _PAIRS)
        begun = np.zeros((_PAIRS, 1))
        for depth in range(1, _FINE + 1):
            shares = begun + np.arange(1, _POINTS + 1) / _POINTS**depth
            try:
                first, last = (take(rows, pairs.repeat(_POINTS)) for pairs in (starts, ends))
                found, labels = ask(_between(first, last, shares.reshape(-1, 1)))
            except Exception:  # The model need not take rows that lie between real ones.
                return
            if (labels != found.argmax(1)).sum() != 1:  # A single one may be rounding.
                self.see(found, labels)
            if depth >= _COARSE and not self._differs:
                return
            steps = (labels.reshape(_PAIRS, -1) != probs[0].argmax()).argmax(1, keepdims=True)
            begun = begun + steps / _POINTS**depth


def _between(first: Any, last: Any, shares: np.ndarray) -> Rows:
    """Rows whose numbers lie `shares` `[n, 1]` of the way from those of `first` to `last`."""
    if scipy.sparse.issparse(first):
        return (first + (last - first).multiply(shares)).tocsr()
    if not isinstance(first, pd.DataFrame):
        return first + (last.astype(float) - first) * shares
    names, mixed = first.select_dtypes("floating").columns, first.reset_index(drop=True)
    mixed[names] = _between(first[names].to_numpy(float), last[names].to_numpy(float), shares)
    return mixed
