"""ADAPT's experiment as plain float64 NumPy and SciPy loops.

It is the peer of `adapt_speed` and the oracle of the tests. It shares only constants and the drawn
worlds with the package. Every solve is warm-started and has an analytic gradient.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, optimize, special

from patching_jax.adapt import likelihood, motion
from patching_jax.adapt.active import World
from patching_jax.adapt.methods import Penalties

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def minimise(objective: Objective, start: np.ndarray, **options: float) -> np.ndarray:
    """SciPy's L-BFGS, by default at its own tolerances."""
    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x


def equation_1(
    rows: np.ndarray, signs: np.ndarray, times: np.ndarray, lambda_1: float, lambda_2: float
) -> Objective:
    """The drift predictor's objective, of the first boundary followed by its change."""
    weights, last = np.append(np.ones(rows.shape[1] - 1), 0), times.max()

    def objective(both: np.ndarray) -> tuple[float, np.ndarray]:
        origin, change = both.reshape(2, -1)
        margins = signs * (rows @ origin + times * (rows @ change))
        first, latest, speed = (
            weights * origin,
            weights * (origin + last * change),
            weights * change,
        )
        value = np.logaddexp(0, -margins).sum()
        value += lambda_1 * (first @ first + latest @ latest) + lambda_2 * speed @ speed
        pull = -signs * special.expit(-margins)
        by_origin = pull @ rows + 2 * lambda_1 * (first + latest)
        by_change = (pull * times) @ rows + 2 * lambda_1 * last * latest + 2 * lambda_2 * speed
        return value, np.append(by_origin, by_change)

    return objective


class Transfer:
    """The baseline, or ADAPT if it has a `warmup`."""

    def __init__(self, p: int, penalties: Penalties, warmup: int | None) -> None:
        self.penalties, self.warmup = penalties, warmup
        self.strength = penalties.transfer * np.append(np.ones(p - 1), penalties.intercept)
        self.boundary, self.line = np.zeros(p), np.zeros(2 * p)
        self.history: list[tuple[np.ndarray, float, int]] = []

    def begin(self, step: int) -> None:
        if self.warmup is not None and step > self.warmup:
            rows, signs, times = map(np.array, zip(*self.history, strict=True))
            penalty = self.penalties.predictor
            self.line = minimise(equation_1(rows, signs, times, penalty, penalty), self.line)
            self.boundary = np.array([1, step]) @ self.line.reshape(2, -1)
        self.step, self.prior, self.signed = step, self.boundary, np.zeros((0, len(self.boundary)))

    def choose(self, pool: np.ndarray) -> np.ndarray:
        return -np.abs(pool @ self.boundary)

    def observe(self, row: np.ndarray, sign: float) -> None:
        self.history.append((row, sign, self.step))
        self.signed = np.vstack([self.signed, sign * row])

        def objective(boundary: np.ndarray) -> tuple[float, np.ndarray]:
            margins, gap = self.signed @ boundary, boundary - self.prior
            value = np.logaddexp(0, -margins).sum() + self.strength @ gap**2
            return value, 2 * self.strength * gap - special.expit(-margins) @ self.signed

        if len(self.signed) > 1:
            self.boundary = minimise(objective, self.boundary)


class Filter:
    """One hypothesis of the tracker, as a textbook Kalman filter over all `4p` numbers."""

    def __init__(self, p: int, law: motion.Motion) -> None:
        self.p, self.law = p, law
        kinds = len(likelihood.NOISE_VARIANCE)
        self.restart(np.zeros(p), np.eye(p) / p, np.full(kinds, 1 / kinds))

    def restart(self, mean: np.ndarray, covariance: np.ndarray, noise: np.ndarray) -> None:
        place, law = np.array([1.0, 1, 0, 0]), self.law
        unknown = np.diag([law.jitter, 0, law.velocity, law.acceleration]) ** 2
        self.joint_mean = np.kron(place, mean)
        self.joint = np.kron(np.outer(place, place), covariance)
        self.joint += np.kron(unknown, np.eye(self.p) / self.p)
        self.noise, self.deficit = noise, 0.0
        self.take_margin()

    def take_margin(self) -> None:
        self.mean, self.covariance = self.joint_mean[: self.p], self.joint[: self.p, : self.p]

    def observe(self, row: np.ndarray, sign: float) -> float:
        gain = self.covariance @ row
        spread = np.sqrt(row @ gain + likelihood.NOISE_VARIANCE)
        z, share = sign * (self.mean @ row) / spread, likelihood.RANDOM_SHARE
        joint = self.noise * ((1 - share) * special.ndtr(z) + share / 2)
        density = self.noise * (1 - share) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / joint.sum()
        slope = sign * (density / spread).sum()
        bend = min(slope**2 + (density * z / spread**2).sum(), 0.95 / (row @ gain))
        self.mean = self.mean + slope * gain
        self.covariance = self.covariance - bend * np.outer(gain, gain)
        self.noise = joint / joint.sum()
        return np.log(joint.sum())

    def absorb(self) -> None:
        before = self.joint[: self.p, : self.p]
        gain = np.linalg.solve(before, self.joint[: self.p]).T
        self.joint_mean = self.joint_mean + gain @ (self.mean - self.joint_mean[: self.p])
        self.joint = self.joint + gain @ (self.covariance - before) @ gain.T

    def advance(self) -> None:
        p, law = self.p, self.law
        _, position, velocity, _ = self.joint_mean.reshape(4, p)
        square = position @ position + np.trace(self.joint[p : 2 * p, p : 2 * p])
        pull, step = law.orbit * velocity @ velocity / square, np.zeros((4, 4))
        step[1:, 1:] = linalg.expm([[0, 1, 0], [-pull, 0, 1], [0, -(law.frequency**2), 0]])
        step[0] = step[1]
        move = np.kron(step, np.eye(p))
        self.joint_mean, self.joint = move @ self.joint_mean, move @ self.joint @ move.T
        self.normalise()
        wander = np.pad(np.full((2, 2), law.walk**2), (0, 2)) + np.diag([law.jitter**2, 0, 0, 0])
        shares = law.relative * self.joint_mean[:p] ** 2 + (1 - law.relative - law.threshold) / p
        shares[-1] += law.threshold
        turning = np.pad(np.array([[2, 2, 3], [2, 2, 3], [3, 3, 6]]) * law.turn**2 / 6, (0, 1))
        self.joint += np.kron(wander, np.diag(shares)) + np.kron(turning, np.eye(p) / p)
        self.normalise()
        self.noise = _forget(self.noise, 0.01)

    def normalise(self) -> None:
        self.take_margin()
        square = self.mean @ self.mean + np.trace(self.covariance)
        self.joint_mean, self.joint = self.joint_mean / np.sqrt(square), self.joint / square
        self.take_margin()


class Tracker:
    """The bank of filters."""

    def __init__(self, p: int) -> None:
        self.filters = [Filter(p, law) for law in motion.MOTIONS.values()]
        self.weights = np.full(len(self.filters), 1 / len(self.filters))

    @property
    def boundary(self) -> np.ndarray:
        return self.weights @ [one.mean for one in self.filters]

    def begin(self, step: int) -> None:
        if step == 0:
            return
        wild = self.filters[-1]
        for one in self.filters:
            if one.deficit > 8:
                one.restart(wild.mean, wild.covariance, wild.noise)
            else:
                one.absorb()
            one.deficit = max(one.deficit, 0.0)
            one.advance()
        self.weights = _forget(self.weights, 0.02)

    def choose(self, pool: np.ndarray) -> np.ndarray:
        mean, covariance, log_noise = self.boundary, 0.0, 0.0
        for weight, one in zip(self.weights, self.filters, strict=True):
            covariance += weight * (one.covariance + np.outer(one.mean - mean, one.mean - mean))
            log_noise += weight * one.noise @ np.log(likelihood.NOISE_VARIANCE)
        variance = np.einsum("np,np->n", pool @ covariance, pool)
        total = variance + np.exp(log_noise)
        return np.log(variance**1.25 / total) - 2 / np.pi * (pool @ mean) ** 2 / total

    def observe(self, row: np.ndarray, sign: float) -> None:
        evidence = np.array([one.observe(row, sign) for one in self.filters])
        self.weights = self.weights * np.exp(evidence) / (self.weights @ np.exp(evidence))
        for one, own in zip(self.filters, evidence, strict=True):
            one.deficit += evidence[-1] - own


def run(learner: Transfer | Tracker, world: World, budget: int) -> np.ndarray:
    """Algorithm 1: the accuracy `[steps, budget]` after each query."""
    pool, held_out, boundaries, signs = (np.array(part, float) for part in world[:4])
    pool, accuracy = np.ascontiguousarray(pool.T), np.zeros((len(boundaries), budget))
    for step, boundary in enumerate(boundaries):
        learner.begin(step)
        truth, asked = held_out @ boundary > 0, list(np.asarray(world.first[step]))
        for row in asked:
            learner.observe(pool[row], signs[step, row])
        for query in range(budget):
            acquisition = learner.choose(pool)
            acquisition[asked] = -np.inf
            asked.append(row := acquisition.argmax())
            learner.observe(pool[row], signs[step, row])
            accuracy[step, query] = np.mean((held_out @ learner.boundary > 0) == truth)
    return accuracy


def make(method: str, p: int, penalties: Penalties, warmup: int = 4) -> Transfer | Tracker:
    """A new learner for `method`."""
    if method == "tracker":
        return Tracker(p)
    return Transfer(p, penalties, warmup if method == "adapt" else None)


def _forget(probabilities: np.ndarray, rate: float) -> np.ndarray:
    return np.exp(-rate) * probabilities + (1 - np.exp(-rate)) / len(probabilities)
