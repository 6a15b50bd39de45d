"""The tracker's hypotheses about how a boundary moves.

Every parameter has four parts: its value, which is its position plus this step's jitter, and its
position, velocity and acceleration. Time is counted in typical steps, and sizes are standard
deviations, as shares of the boundary's length.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

PLACE = np.array([1, 1, 0, 0], np.float32)  # The parts that move when the boundary does.
_SPEED = np.array([0, 0, 1, 0], np.float32)


class Motion(NamedTuple):
    """One hypothesis.

    Attributes:
        walk: The random walk of the position, per step.
        jitter: The departure from the position that lasts for one step only.
        velocity: The velocity before any label.
        acceleration: The acceleration before any label.
        turn: The random walk of the velocity, per step.
        frequency: Radians per step with which the velocity swings back; 0 for no cycle.
        relative: The share of the walk and jitter that falls on each parameter in proportion to
            its size, and not evenly.
        threshold: The share of them that falls on the intercept alone.
        orbit: 1 if the boundary turns at a steady angle a step, 0 if its parameters go straight.
    """

    walk: float
    jitter: float = 0.0
    velocity: float = 0.0
    acceleration: float = 0.0
    turn: float = 0.0
    frequency: float = 0.0
    relative: float = 0.0
    threshold: float = 0.0
    orbit: float = 0.0


def _cycle(period: float) -> Motion:
    frequency = 2 * math.pi / period
    speed = 0.7 * frequency
    return Motion(0.02, 0.04, speed, speed * frequency, 0.1 * speed * frequency, frequency, 0.5)


# The last one remembers almost nothing. The tracker restarts any other that does worse than it.
# Stored states hold one filter for each, in this order.
MOTIONS = {
    "still": Motion(walk=0.003),
    "jitter": Motion(walk=0.02, jitter=0.05, relative=0.9),
    "walk": Motion(walk=0.12, jitter=0.04),
    "threshold": Motion(walk=0.15, relative=0.03, threshold=0.97),
    "slow trend": Motion(walk=0.005, jitter=0.01, velocity=0.03, turn=0.003, orbit=1.0),
    "trend": Motion(walk=0.01, jitter=0.05, velocity=0.2, turn=0.005, relative=0.9),
    "curve": Motion(0.01, 0.05, velocity=0.15, acceleration=0.04, turn=0.01, relative=0.9),
    "rotation": Motion(walk=0.01, jitter=0.02, velocity=0.2, turn=0.015, orbit=1.0),
    "swerve": Motion(walk=0.05, jitter=0.04, velocity=0.4, turn=0.12, orbit=1.0),
    "cycle of 24": _cycle(24),
    "cycle of 16": _cycle(16),
    "cycle of 11": _cycle(11),
    "cycle of 7": _cycle(7),
    "jump": Motion(walk=1.0),
}


def bank() -> Motion:
    """All of `MOTIONS`, with each field an array `[h]`."""
    return Motion(*np.array(list(MOTIONS.values()), np.float32).T)


def transition(motion: Motion, elapsed: jax.Array, spin: jax.Array) -> jax.Array:
    """The matrix `[4, 4]` that carries the parts over `elapsed` steps, and drops the jitter.

    `spin` is the squared velocity over the squared position, the pull that bends an orbit.
    """
    pull, swing = motion.orbit * spin, motion.frequency**2  # No hypothesis has both.
    angle = jnp.sqrt(pull + swing) * elapsed
    # Written with sinc so that frequency 0 gives constant acceleration.
    first = elapsed * jnp.sinc(angle / jnp.pi)
    second = (elapsed * jnp.sinc(angle / (2 * jnp.pi))) ** 2 / 2
    position = [0.0, 1 - pull * second, first, second]
    velocity = [0.0, -pull * first, jnp.cos(angle), first]
    acceleration = [0.0, 0.0, -swing * first, 1 - swing * second]
    return jnp.array([position, position, velocity, acceleration])


def disturbance(motion: Motion, elapsed: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The covariances `[4, 4]` that `elapsed` steps add: by walk and jitter, and by turning."""
    wander = motion.walk**2 * jnp.abs(elapsed) * np.outer(PLACE, PLACE)
    middle, reach = elapsed / 2 * PLACE + _SPEED, elapsed * PLACE
    turning = jnp.outer(middle, middle) + jnp.outer(reach, reach) / 12
    return wander.at[0, 0].add(motion.jitter**2), motion.turn**2 * jnp.abs(elapsed) * turning


def unknown(motion: Motion) -> jax.Array:
    """The covariance `[4, 4]` of the parts when the position is known and nothing else is."""
    return jnp.diag(jnp.array([motion.jitter, 0.0, motion.velocity, motion.acceleration]) ** 2)
