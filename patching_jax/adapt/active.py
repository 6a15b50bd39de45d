"""Algorithm 1 of the ADAPT paper: active learning at every step of a simulated drift.

A whole run is a pure function of one key, so seeds are a `vmap` and both loops are compiled.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.adapt import simulator
from patching_jax.adapt.methods import ActiveLearner
from patching_jax.core.learner import role_key

FIRST_LABELS = 2


class World(NamedTuple):
    """Everything that a seed draws. It is the same for every method.

    Attributes:
        pool: `[p, n]`, the rows that may be labelled, as columns: that scores them twice as fast.
        held_out: `[m, p]`, the third of the rows that is only scored.
        boundaries: `[steps, p]`, the truth.
        signs: `[steps, n]`, the noisy labels of the pool.
        first: `[steps, 2]`, the rows that each step starts with: one of each class, if both occur.
        priority: `[steps, n]`, the order in which random sampling asks, highest first.
        truth: `[steps, m]` bool, the labels that the held-out rows are scored against.
    """

    pool: jax.Array
    held_out: jax.Array
    boundaries: jax.Array
    signs: jax.Array
    first: jax.Array
    priority: jax.Array
    truth: jax.Array


class Trace(NamedTuple):
    """A method's run. Accuracy is on the held-out rows.

    Attributes:
        accuracy: `[steps, budget]`, from 0 to 1, after each query.
        asked: `[steps, budget]`, the rows of the pool that were queried.
        priors: `[steps, p]`, the boundary before the step's first label.
        boundaries: `[steps, p]`, the boundary after its last.
    """

    accuracy: Any
    asked: Any
    priors: Any
    boundaries: Any


def pool_size(rows: int) -> int:
    """How many of `rows` rows may be labelled."""
    return rows - rows // 3


@jax.default_matmul_precision("highest")
def draw_world(drift: simulator.Drift, rows: jax.Array, origin: jax.Array, key: jax.Array) -> World:
    """Splits `rows` `[rows, p]` and labels them under a drift of their boundary `origin` `[p]`."""
    shuffled = jax.random.permutation(role_key(key, "split"), rows)
    pool, held_out = jnp.split(shuffled, [pool_size(len(rows))])
    boundaries = simulator.boundaries(drift, origin, key)
    signs = simulator.labels(drift, boundaries @ pool.T, role_key(key, "flips"))
    priority, draw = jax.random.uniform(role_key(key, "sampling"), (2, *signs.shape))
    # With one class these are the highest and the lowest draw, so still two different rows.
    first = jnp.stack([(draw + signs).argmin(-1), (draw + signs).argmax(-1)], -1)
    scores = boundaries @ held_out.T
    if drift.reading.noisy_scores:
        scores = simulator.labels(drift, scores, role_key(key, "held-out flips"))
    return World(pool.T, held_out, boundaries, signs, first, priority, scores > 0)


@jax.default_matmul_precision("highest")
def run(learner: ActiveLearner, world: World, budget: int, random: bool = False) -> Trace:
    """Runs `learner` with `budget` queries a step, which it picks itself unless `random`."""
    steps, p = world.boundaries.shape

    def one_step(memory: Any, step: jax.Array) -> tuple[Any, Trace]:
        def one_label(carry: tuple[Any, jax.Array], turn: jax.Array) -> tuple[Any, Any]:
            model, unlabelled = carry
            scores = world.priority[step] if random else learner.acquisition(model, world.pool)
            choice = _argmax(jnp.where(unlabelled, scores, -jnp.inf))
            row = jnp.where(turn < FIRST_LABELS, world.first[step, turn % FIRST_LABELS], choice)
            model = learner.observe(model, world.pool[:, row], world.signs[step, row])
            return (model, unlabelled.at[row].set(False)), (row, learner.boundary(model))

        memory, model = learner.begin(memory, step)
        prior = learner.boundary(model)
        start = model, jnp.ones(world.pool.shape[1], bool)
        (model, _), (asked, path) = jax.lax.scan(
            one_label, start, jnp.arange(FIRST_LABELS + budget)
        )
        accuracy = ((path[FIRST_LABELS:] @ world.held_out.T > 0) == world.truth[step]).mean(-1)
        trace = Trace(accuracy, asked[FIRST_LABELS:], prior, path[-1])
        return learner.end(memory, model, step), trace

    memory = learner.init(steps, FIRST_LABELS + budget, p)
    return jax.lax.scan(one_step, memory, jnp.arange(steps))[1]


def _argmax(values: jax.Array) -> jax.Array:
    """`values.argmax()` as two plain reductions, which a CPU runs five times as fast."""
    return jnp.where(values == values.max(), jnp.arange(len(values)), len(values)).min()
