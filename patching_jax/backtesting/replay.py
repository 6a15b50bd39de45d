"""The protocol: serve a period, and hand over its labels only when they are due."""

import collections
import itertools
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from patching_jax.backtesting import history as histories
from patching_jax.backtesting import policies, training
from patching_jax.backtesting.history import History
from patching_jax.bases import encoding
from patching_jax.bases.protocol import Base
from patching_jax.bases.sklearn_base import from_sklearn
from patching_jax.core import progress, validation
from patching_jax.core.classes import read_labels
from patching_jax.core.errors import InputError, check_choice
from patching_jax.report.backtest import FILES, Outcome
from patching_jax.storage import atomic
from patching_jax.verdict import evidence
from patching_jax.verdict.evidence import Said
from patching_jax.verdict.metrics import Metric
from patching_jax.verdict.policies import POLICIES

_MOST_NAMED = 5


class Plan(NamedTuple):
    """The arguments of `backtest` with the same names.

    Attributes:
        methods: Those to run beside `frozen`.
        classes: The names of a base's outputs, if not its own.
        watch: Is called with each period's number and the policies, just after they have served it.
    """

    start: float = 0.3
    periods: Any = 20
    wait: int = 1
    retrain_every: int = 1
    metric: str = "accuracy"
    threshold: float | None = None
    positive: Any = None
    methods: Collection[str] = tuple(POLICIES)
    classes: Sequence[Any] = ()
    watch: Callable[[int, Mapping[str, Any]], None] | None = None


def backtest(
    model: Any,
    x: Any,
    y: Any,
    time: Any = None,
    start: float = 0.3,
    periods: Any = 20,
    wait: int = 1,
    retrain_every: int = 1,
    metric: str = "accuracy",
    threshold: float | None = None,
    positive: Any = None,
    segments: Any = None,
    out: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Replays a labelled history with late labels, to compare a patch with retraining.

    The methods are `frozen`, `recalibrated`, `retrained`, `patched` and `retrained_patched`.
    Whatever keeps a part of the backtest from running is given as a warning.

    Args:
        model: A classifier that scikit-learn can clone; it is left as it is. Given a base in its
            place, all rows are served and nothing is retrained.
        x: The rows `[n, ...]`, the oldest first unless there is a `time`.
        y: Their labels.
        time: `[n]`, numbers or dates.
        start: The share of the rows that the clone is trained on. The rest is served.
        periods: How many periods the rest is cut into, or with dates their length, such as "7d".
        wait: The whole periods from a period's end until its labels come.
        retrain_every: The periods from one retraining to the next.
        metric: What the recommendation goes by: accuracy, balanced_accuracy, f1, auc, log_loss,
            or precision_at_K with a number for K.
        threshold: Of two classes, `positive` is answered from this probability on.
        positive: The class that `threshold` and `metric` are about. By default the second.
        segments: Names of columns of `x`, or values `[n]`, or a frame or dictionary of such
            values, by which the gain is broken down.
        out: A folder for backtest.csv, verdict.json and report.html.

    Returns:
        A row for each `period` and `method`, with `rows`, `accuracy`, `balanced_accuracy`,
        `log_loss` and the `metric`. Its `attrs` hold the content of verdict.json.
    """
    plan = Plan(start, periods, wait, retrain_every, metric, threshold, positive)
    if out is not None:
        atomic.prepare(Path(out) / FILES[0])
    outcome = replay(model, x, y, time, segments, plan)
    for text in outcome.warnings:
        warnings.warn(text, stacklevel=2)
    if out is not None:
        outcome.write(Path(out), "Backtest")
    outcome.table.attrs = outcome.to_json()
    return outcome.table


def replay(
    model: Any, x: Any, y: Any, time: Any, segments: Any, plan: Plan, weights: Any = None
) -> Outcome:
    """What each method would have served. Rows count by their checked `weights` `[n]`, if any."""
    _check(plan)
    given = _as_base(model)
    known = tuple(plan.classes or given.classes or range(_outputs(given, x))) if given else ()
    history = histories.arrange(x, y, time, segments, weights, known)
    history = history._replace(x=_features(model, history))
    metric = Metric(plan.metric, _positive(history, plan))
    metric.check(len(history.classes))
    first = 0 if given else int(plan.start * len(history.truth))
    periods = histories.cut(history, first, plan.periods)
    base = given or _train(model, history, first)
    service = policies.Service(history, plan.threshold, metric.positive_class, known)
    running = _policies(service, base, None if given else model, plan)
    answers, seconds, failures = _serve(running, periods, plan)
    period = np.repeat(list(periods), [rows.stop - rows.start for rows in periods.values()])
    served = evidence.plain(history.truth[first:], answers["frozen"], answers["frozen"], period)
    served = served._replace(time=history.time.values[first:]) if history.time else served
    served = served if history.weights is None else served._replace(weights=history.weights[first:])
    flags = any(one is not None for one in (plan.threshold, base.threshold, plan.positive))
    return Outcome(
        served,
        answers,
        metric,
        seconds,
        {name: values[first:] for name, values in history.segments.items()},
        str(history.classes[metric.positive_class]) if flags else None,
        bool(history.time and history.time.dated),
        list(_protocol(running, first, len(periods), plan)),
        (*_limits(history, len(y), periods, plan, given), *failures),
    )


def _outputs(base: Base, x: Any) -> int:
    """How many probabilities `base` gives for rows like `x`."""
    if not (rows := validation.as_rows(x, base.columns)).shape[0]:
        raise InputError("x has no rows.")
    return encoding.encode(base, validation.take(rows, slice(1)), []).probs.shape[1]


def _serve(
    running: Mapping[str, policies.Frozen], periods: Mapping[int, slice], plan: Plan
) -> tuple[dict[str, Said], dict[str, Any], list[str]]:
    """Each method's answers and CPU seconds of learning and answering, and what went wrong."""
    parts: dict[str, list[Said]] = {name: [] for name in running}
    seconds: dict[str, Any] = {name: collections.Counter() for name in running}
    failed: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for before, now in progress.track(list(itertools.pairwise([0, *periods])), "periods"):
        for name, policy in running.items():
            began = process_time()
            for period in (period for period in periods if before <= period + plan.wait < now):
                try:
                    policy.learn(period, periods[period])
                except Exception as error:  # The user's model may raise anything.
                    failed[name][period] = f"{type(error).__name__}: {error}"
            learned = process_time()
            parts[name].append(policy.service.said(*policy.answer(periods[now])))
            seconds[name].update(learning=learned - began, answering=process_time() - learned)
        if plan.watch:
            plan.watch(now, running)
    if "retrained_patched" in running:  # It has used the other's models.
        seconds["retrained_patched"]["learning"] += seconds["retrained"]["learning"]
    failures = [
        f"The {name} policy failed to learn from the labels of {_listed(errors)}, and served on as "
        f"it was. The first error was {next(iter(errors.values())):.300}"
        for name, errors in failed.items()
    ]
    answers = {n: Said(*map(np.concatenate, zip(*said, strict=True))) for n, said in parts.items()}
    return answers, seconds, failures


def _policies(
    service: policies.Service, base: Base, model: Any, plan: Plan
) -> dict[str, policies.Frozen]:
    """The methods that can run, in an order in which each follows those that it builds on."""
    made = {"frozen": policies.Frozen(service, base)}
    if "recalibrated" in plan.methods:
        made["recalibrated"] = policies.Recalibrated(service, base)
    if "patched" in plan.methods:
        made["patched"] = policies.Patched(service, base)
    if model is not None and {"retrained", "retrained_patched"} & set(plan.methods):
        made["retrained"] = retrained = policies.Retrained(service, base, model, plan.retrain_every)
        if "retrained_patched" in plan.methods:
            made["retrained_patched"] = policies.RetrainedPatched(retrained)
    return made


def _check(plan: Plan) -> None:
    validation.whole("wait", plan.wait, 0)
    validation.whole("retrain_every", plan.retrain_every, 1)
    start, threshold = plan.start, 0.5 if plan.threshold is None else plan.threshold
    if not (isinstance(start, Real) and 0 <= start < 1):
        raise InputError(f"start must be a share of the rows, from 0 to 1, not {start!r}.")
    if not (isinstance(threshold, Real) and 0 < threshold < 1):
        raise InputError(f"threshold must be between 0 and 1, not {threshold!r}.")


def _as_base(model: Any) -> Base | None:
    """`model` as a base, if it cannot be trained anew."""
    if isinstance(model, Base):
        return model
    try:
        training.weight_keyword(training.unfitted(model))
    except Exception as error:  # Cloning runs the user's constructor.
        if hasattr(model, "classes_"):
            return from_sklearn(model)
        raise InputError(
            f"backtest takes a classifier that scikit-learn can clone, or a base: {error}"
        ) from error
    return None


def _features(model: Any, history: History) -> Any:
    """The rows without the columns that a fitted `model` was not given, such as segments."""
    x, known = history.x, list(map(str, getattr(model, "feature_names_in_", ())))
    if not (isinstance(x, pd.DataFrame) and known):
        return x
    used = validation.match_columns(known, list(map(str, x.columns)))
    return x.iloc[:, list(used.values())] if len(used) == len(known) else x


def _positive(history: History, plan: Plan) -> int | None:
    classes = history.classes
    if plan.threshold is not None and len(classes) != 2:
        raise InputError(f"A threshold is for two classes, and the labels have {len(classes)}.")
    if plan.positive is None:
        return None
    (name,) = read_labels([plan.positive], classes)
    if name not in classes:
        check_choice("positive class", repr(plan.positive), map(repr, classes))
    return classes.index(name)


def _train(model: Any, history: History, first: int) -> Base:
    if len(np.unique(history.truth[:first])) < 2:
        raise InputError(
            f"The first {first:,} of {len(history.truth):,} rows have fewer than two classes, so "
            "no model can be trained on them. Give more rows or a larger start, and check that "
            "the rows are in the order of time."
        )
    try:
        return from_sklearn(training.fit(model, history, first, ageing=False)[0])
    except Exception as error:  # The user's model may raise anything.
        raise InputError(
            f"The model fails to train on the first {first:,} rows: {type(error).__name__}: {error}"
        ) from error


def _protocol(running: Mapping[str, Any], first: int, periods: int, plan: Plan) -> Iterable[str]:
    """How the backtest was run, in sentences."""
    trained = f"The model was trained on the first {first:,} rows, and served the rest"
    length = "" if isinstance(plan.periods, Integral) else f" of {plan.periods}"
    yield (
        f"{trained if first else 'All rows were served'} in {_count(periods)}{length}. "
        f"A period's labels came {_count(plan.wait)} after its end."
    )
    if retrained := running.get("retrained"):
        weights = f"weights that halve every {training.HALF_LIFE:.0%} of the rows"
        yield (
            f"It was retrained every {_count(plan.retrain_every).removeprefix('1 ')} on all "
            f"labelled rows, with {weights if retrained.weighted else 'no weights: it takes none'}."
        )
    if plan.retrain_every == 1 and "retrained_patched" in running:
        yield "That leaves a fresh patch no labels, so retrained_patched equals retrained."


def _limits(
    history: History, rows: int, periods: Mapping[int, slice], plan: Plan, given: Base | None
) -> Iterable[str]:
    """What this history, of so many given `rows`, and this model keep a backtest from showing."""
    if lost := rows - len(history.truth):
        yield f"Left out {lost:,} rows without a label, or of weight 0."
    if given:
        yield "The base cannot be retrained, so retrained and retrained_patched were not run."
    if isinstance(plan.periods, Integral) and len(periods) < int(plan.periods):
        yield f"There are too few rows for {plan.periods} periods, so each row was one."
    if max(periods) <= plan.wait:
        yield "No label came before the last period. Give more periods, or a shorter wait."
    if alike := [period for period, some in periods.items() if not np.ptp(history.truth[some])]:
        yield (
            f"The labels of {_listed(alike)} are of one class. Balanced accuracy is that class's "
            "recall there, and a score that needs the other is empty."
        )


def _count(periods: int) -> str:
    return f"{periods:,} period{'s' * (periods != 1)}"


def _listed(periods: Collection[int]) -> str:
    more = f" and {len(periods) - _MOST_NAMED:,} more" * (len(periods) > _MOST_NAMED)
    listed = ", ".join(map(str, list(periods)[:_MOST_NAMED]))
    return f"period{'s' * (len(periods) > 1)} {listed}{more}"
