"""The baseline, ADAPT and the tracker, as two-class active learners with one interface."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.adapt import classifiers, curves, predictor, selection, tracker


class ActiveLearner(NamedTuple):
    """Pure functions over a `memory`, kept between steps, and a `model` of the current step.

    Attributes:
        init: `(steps, labels per step, p) -> memory`.
        begin: `(memory, step) -> (memory, model)`, before the step's first label.
        observe: `(model, row [p], sign) -> model`.
        boundary: `model -> [p]`.
        acquisition: `(model, pool [p, n]) -> [n]`, what the label of each column is worth.
        end: `(memory, model, step) -> memory`.
    """

    init: Callable[[int, int, int], Any]
    begin: Callable[[Any, jax.Array], tuple[Any, Any]]
    observe: Callable[[Any, jax.Array, jax.Array], Any]
    boundary: Callable[[Any], jax.Array]
    acquisition: Callable[[Any, jax.Array], jax.Array]
    end: Callable[[Any, Any, jax.Array], Any]


class Penalties(NamedTuple):
    """The numbers of the paper's methods that are tuned. The defaults are its plain reading.

    Attributes:
        transfer: Lambda, which draws the classifier to its prior.
        intercept: The share of `transfer` that also holds the intercept.
        predictor: Lambda 1 of Equation 1, on the first and the latest weights.
        velocity_ratio: Its lambda 2, on their change, as a multiple of lambda 1.
    """

    transfer: Any = 1.0
    intercept: Any = 0.0
    predictor: Any = 1.0
    velocity_ratio: Any = 1.0


class _History(NamedTuple):
    rows: jax.Array  # [steps, labels, p]
    signs: jax.Array  # [steps, labels]
    previous: jax.Array
    line: predictor.Line
    curved: curves.Curves | None


class _Transfer(NamedTuple):
    rows: jax.Array  # [labels, p]
    signs: jax.Array  # [labels], 0 until the label arrives
    prior: jax.Array
    previous: jax.Array
    fit: classifiers.Fit


def transfer(
    classifier: str,
    penalties: Penalties,
    warmup: jax.Array | int | None,
    drift_penalty: float = 0.0,
    cold_until: jax.Array | int = -1,
    curving: bool = False,
) -> ActiveLearner:
    """The paper's learner, with uncertainty sampling.

    Args:
        classifier: One of `classifiers.CLASSIFIERS`.
        penalties: The lambdas.
        warmup: The last step whose prior is the previous boundary; later ones use the projected
            boundary. `None` never projects, which is the paper's baseline.
        drift_penalty: The strength of the bounded-drift regulariser.
        cold_until: The last step that has no prior at all.
        curving: Whether the projection may also curve or cycle, as `curves` describes.
    """

    def init(steps: int, labels: int, p: int) -> _History:
        zero = jnp.zeros(p)
        signs = jnp.zeros((steps, labels))
        line, curved = predictor.Line(zero, zero), curves.start(p) if curving else None
        return _History(jnp.zeros((steps, labels, p)), signs, zero, line, curved)

    def project(memory: _History, step: jax.Array) -> tuple[_History, jax.Array]:
        steps, labels, p = memory.rows.shape
        times = jnp.repeat(jnp.arange(steps, dtype=jnp.float32), labels)
        rows, signs, penalty = memory.rows.reshape(-1, p), memory.signs.ravel(), penalties.predictor
        on_velocity = penalty * penalties.velocity_ratio
        line = predictor.fit(rows, signs, times, penalty, on_velocity, memory.line)
        if memory.curved is None:
            return memory._replace(line=line), line.at(step)
        others, lambdas = jnp.stack([line.at(step), memory.previous]), (penalty, on_velocity)
        curved = curves.forecast(memory.curved, rows, signs, times, lambdas, step, others)
        return memory._replace(line=line, curved=curved), curved.best(step)

    def begin(memory: _History, step: jax.Array) -> tuple[_History, _Transfer]:
        prior = memory.previous
        if warmup is not None:
            # Curves forecast during the warm-up too, to have a record by its end.
            due = (step > warmup) | (curving & (step >= curves.FIRST_STEP))
            memory, ahead = jax.lax.cond(due, project, lambda kept, _: (kept, prior), memory, step)
            prior = jnp.where(step > warmup, ahead, prior)
        prior *= step > cold_until
        rows, signs = jnp.zeros_like(memory.rows[0]), jnp.zeros_like(memory.signs[0])
        start = classifiers.cold_start(prior, len(rows))
        return memory, _Transfer(rows, signs, prior, memory.previous, start)

    def observe(model: _Transfer, row: jax.Array, sign: jax.Array) -> _Transfer:
        slot = jnp.count_nonzero(model.signs)
        rows, signs = model.rows.at[slot].set(row), model.signs.at[slot].set(sign)
        prior = classifiers.Prior(model.prior, penalties.transfer, penalties.intercept)
        bound = None
        if drift_penalty:
            # The first step has no previous boundary to stay near.
            bound = classifiers.DriftBound(model.previous, drift_penalty * model.previous.any())
        fit = classifiers.fit(classifier, rows, signs, prior, model.fit, bound)
        return model._replace(rows=rows, signs=signs, fit=fit)

    def end(memory: _History, model: _Transfer, step: jax.Array) -> _History:
        rows, signs = memory.rows.at[step].set(model.rows), memory.signs.at[step].set(model.signs)
        curved = memory.curved and curves.judge(memory.curved, model.rows, model.signs)
        return _History(rows, signs, model.fit.boundary, memory.line, curved)

    return ActiveLearner(
        init,
        begin,
        observe,
        boundary=lambda model: model.fit.boundary,
        acquisition=lambda model, pool: -jnp.abs(model.fit.boundary @ pool),
        end=end,
    )


def tracking(forecasts: bool = True) -> ActiveLearner:
    """The tracker, which asks for the label that it expects to learn most from."""

    def end(state: tracker.State, belief: tracker.Belief, step: jax.Array) -> tracker.State:
        state = tracker.absorb(state, belief)
        return tracker.advance(state if forecasts else tracker.halt(state), 1.0)

    def acquisition(belief: tracker.Belief, pool: jax.Array) -> jax.Array:
        (mean,), (covariance,), noise = tracker.consensus(belief)
        return selection.log_gain(mean @ pool, (covariance @ pool * pool).sum(0), noise)

    return ActiveLearner(
        init=lambda steps, labels, p: tracker.init(p),
        begin=lambda state, step: (state, tracker.current(state)),
        observe=lambda belief, row, sign: tracker.observe(belief, row, (sign > 0).astype(int)),
        boundary=lambda belief: jnp.exp(belief.log_weights) @ belief.mean[:, 0],
        acquisition=acquisition,
        end=end,
    )
