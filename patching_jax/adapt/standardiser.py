"""Coordinates for a user's features: standardised, and cut to their principal directions if wide.

A standardiser follows all the rows that it has been shown, and says how to carry a boundary from
the old coordinates to the new. It is NumPy, because raw features can need float64.
"""

from typing import NamedTuple, Self

import numpy as np

# One wild value must not flatten its column for good, so values are clipped to this many
# standard deviations once there are enough rows to know one.
_REACH = 20.0
_ENOUGH_ROWS = 20
# A scale that grows faster than this was a poor estimate, and the weight on it no better.
_MAX_STRETCH = 2.0


class Change(NamedTuple):
    """A boundary becomes `matrix @ boundary`; `unseen` projects on the directions that are new."""

    matrix: np.ndarray
    unseen: np.ndarray


class Standardiser(NamedTuple):
    """Running moments of `d` features.

    Attributes:
        rows: `[]`, how many have been shown.
        mean: `[d]`.
        spread: `[d]`, the standard deviation, or 0 for a feature that has been constant.
        basis: `[r, d]`, the orthonormal principal directions; `r` is 0 if all features are kept.
        strengths: `[r]`, their singular values.
    """

    rows: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    basis: np.ndarray
    strengths: np.ndarray

    @classmethod
    def init(cls, features: int, max_dims: int) -> Self:
        """One that has seen no row, and keeps at most `max_dims` of `features` directions."""
        rank = max_dims if features > max_dims else 0
        zeros = np.zeros(features)
        return cls(np.array(0), zeros, zeros, np.eye(rank, features), np.zeros(rank))

    @property
    def parameters(self) -> int:
        """The length `p` of a boundary in these coordinates."""
        return 1 + (len(self.basis) or len(self.mean))

    def apply(self, x: np.ndarray) -> np.ndarray:
        """The float32 rows `[n, p]`, ending in a one, of the features `x` `[n, d]`."""
        standard = np.clip((x - self.mean) * _inverse(self.spread), -_REACH, _REACH)
        if len(self.basis):
            standard = standard @ self.basis.T * _shrinkage(self)
        return np.pad(standard.astype(np.float32), ((0, 0), (0, 1)), constant_values=1)

    def update(self, x: np.ndarray) -> tuple[Self, Change]:
        """The standardiser after also seeing `x` `[n, d]`, and how its coordinates changed."""
        if self.rows >= _ENOUGH_ROWS:
            reach = np.where(self.spread > 0, _REACH * self.spread, np.inf)
            x = np.clip(x, self.mean - reach, self.mean + reach)
        rows, centre = self.rows + len(x), x.mean(0)
        mean = self.mean + (centre - self.mean) * (len(x) / rows)
        # With this row, the squares add up to what the new rows bring (Chan et al., 1979).
        between = (centre - self.mean) * np.sqrt(self.rows * len(x) / rows)
        deviations = np.vstack([x - centre, between])
        spread = np.sqrt((self.rows * self.spread**2 + (deviations**2).sum(0)) / rows)
        spread *= spread > 1e-13 * np.abs(mean)  # Rounding is not variation.
        new = self._replace(rows=np.asarray(rows), mean=mean, spread=spread)
        if rank := len(self.basis):
            summary = self.strengths[:, None] * self.basis * self.spread
            stacked = np.vstack([summary, deviations]) * _inverse(spread)
            _, strengths, basis = np.linalg.svd(stacked, full_matrices=False)
            new = new._replace(basis=basis[:rank], strengths=strengths[:rank])
        return new, _change(self, new)


def _change(old: Standardiser, new: Standardiser) -> Change:
    ratio = np.minimum(new.spread * _inverse(old.spread), _MAX_STRETCH)
    stretch = np.where(old.spread > 0, ratio, 1.0)
    # A feature that was constant has no weight worth moving the intercept for.
    shift = (old.spread > 0) * stretch * (new.mean - old.mean) * _inverse(new.spread)
    matrix, unseen = np.eye(old.parameters), np.zeros((old.parameters,) * 2)
    if len(old.basis):
        overlap = new.basis @ old.basis.T
        matrix[:-1, :-1] = (new.basis * stretch) @ old.basis.T
        matrix[-1, :-1] = old.basis @ shift * _shrinkage(old)
        unseen[:-1, :-1] = np.eye(len(overlap)) - overlap @ overlap.T
    else:
        matrix[:-1, :-1], matrix[-1, :-1] = np.diag(stretch), shift
    return Change(matrix.astype(np.float32), unseen.astype(np.float32))


def _shrinkage(standardiser: Standardiser) -> float:
    """Keeps the mean variance of the kept directions at 1 or below, as it is without a basis."""
    return (len(standardiser.basis) / len(standardiser.mean)) ** 0.5


def _inverse(spread: np.ndarray) -> np.ndarray:
    return np.divide(1.0, spread, out=np.zeros_like(spread), where=spread > 0)
