"""The tables of a trial: the paper's five metrics and more for each run, and the details.

The batch in which the drift falls is trained on but not scored; all later ones are scored.
"""

import operator
from collections.abc import Callable, Sequence

import jax
import numpy as np
import pandas as pd
from scipy import stats

from patching_jax import methods
from patching_jax.datasets.stream import Layout
from patching_jax.studies.prequential import ALARMS, Scores
from patching_jax.studies.trials import LABELLING, Outcome, Trial

FINAL_BATCHES = 5
FIRST_BATCHES = 5
# The paper does not say how long adaptation lasts; the rounding of its ranks points to this.
ADAPTATION_BATCHES = 15
RECOVERED = 0.9

FIVE = ("avg_acc", "final_acc", "recovery_batches", "adaptation_rank", "final_rank")


def summarise(scores: Scores, names: tuple[str, ...], drift_batch: int | None) -> pd.DataFrame:
    """One row of metrics for each method, from one run's `scores` `[batches, methods]`.

    `recovery_batches` is infinite for a method that never recovers, and NaN without a drift.
    `adaptation_rank` and `final_rank` are among the paper's methods, and NaN for others; the same
    with `_all` are among all.
    """
    first_scored = 0 if drift_batch is None else drift_batch + 1
    after = Scores(*(np.asarray(part, float)[first_scored:] for part in scores))
    accuracy = after.accuracy
    recovery = np.full(len(names), np.nan)
    if drift_batch:
        before = np.asarray(scores.base_accuracy, float)[:drift_batch].mean(0)
        recovery = recovery_batches(accuracy, before)
    in_paper = np.isin(names, methods.PAPER)
    errors = -accuracy.round(3)  # Two programs may round one share differently, and still tie.
    ranks, all_ranks = np.full(errors.shape, np.nan), stats.rankdata(errors, axis=1)
    ranks[:, in_paper] = stats.rankdata(errors[:, in_paper], axis=1)
    return pd.DataFrame(
        {
            "method": names,
            "avg_acc": accuracy.mean(0),
            "final_acc": accuracy[-FINAL_BATCHES:].mean(0),
            "recovery_batches": recovery,
            "adaptation_rank": ranks[:ADAPTATION_BATCHES].mean(0),
            "final_rank": ranks[-FINAL_BATCHES:].mean(0),
            "adaptation_rank_all": all_ranks[:ADAPTATION_BATCHES].mean(0),
            "final_rank_all": all_ranks[-FINAL_BATCHES:].mean(0),
            "start_acc": accuracy[:FIRST_BATCHES].mean(0),
            "negative_flip_rate": after.negative_flips.mean(0),
            "routed": after.routed.mean(0),
        }
    )


def recovery_batches(accuracy: np.ndarray, before: np.ndarray | float) -> np.ndarray:
    """The first batch, from 1, of `accuracy` `[batches, m]` at 90% of `before`; or infinity."""
    reached = accuracy >= RECOVERED * np.asarray(before) - 1e-4  # Scores come as float32.
    return np.where(reached.any(0), reached.argmax(0) + 1, np.inf)


def kappa_temporal(accuracy: np.ndarray, labels: np.ndarray, first: int) -> np.ndarray:
    """How far `accuracy` `[m]`, in percent, goes from repeating the previous label (0) to 100 (1).

    Both are over the rows of `labels` `[rows]` from `first` on (Žliobaitė et al., 2015).
    """
    repeated = np.mean((labels[1:] == labels[:-1])[max(first - 1, 0) :])
    return (accuracy / 100 - repeated) / ((1 - repeated) or np.nan)


def detection(alarms: np.ndarray, ends: np.ndarray, changes: Sequence[int]) -> dict[str, float]:
    """How well `alarms` `[batches]`, each raised once `ends` rows had passed, found the `changes`.

    The first alarm after a change, and before the next, detects it. All others are false.
    """
    if np.isnan(alarms).any():
        return dict.fromkeys(("detection_delay", "false_alarms", "missed_changes"), np.nan)
    raised = ends[alarms > 0]
    phases, first = np.unique(np.searchsorted(changes, raised), return_index=True)
    delays = raised[first[phases > 0]] - np.array(changes, int)[phases[phases > 0] - 1]
    return {
        "detection_delay": delays.mean() if len(delays) else np.inf if changes else np.nan,
        "false_alarms": alarms.sum() - len(delays),
        "missed_changes": len(changes) - len(delays),
    }


def _by_run(table: Callable[[Outcome], pd.DataFrame]) -> Callable[[Trial, Outcome], pd.DataFrame]:
    """`table`, of one run's outcome, for all runs and with each one's seed and swept numbers."""

    def whole(trial: Trial, outcome: Outcome) -> pd.DataFrame:
        numbers = pd.DataFrame(
            {name: getattr(variant, name) for name in LABELLING}
            | {f"{place}_dropout": rate for place, rate in variant.dropout._asdict().items()}
            | (variant.numbers or {})
            for variant in trial.variants
        )
        swept, parts = numbers.loc[:, numbers.nunique() > 1], []
        for row, column in np.ndindex(len(numbers), len(trial.seeds)):
            arrays = jax.tree.map(operator.itemgetter((row, column)), outcome[3:])
            run = Outcome(outcome.layout, outcome.methods, outcome.labels[column], *arrays)
            parts.append(table(run).assign(seed=trial.seeds[column], **swept.to_dict("index")[row]))
        found = pd.concat(parts, ignore_index=True)
        return found[list(dict.fromkeys(["method", "seed", *swept, *found]))]

    whole.__doc__ = table.__doc__
    return whole


def _results(run: Outcome) -> pd.DataFrame:
    """A row for each method and run."""
    layout, sizes = run.layout, (run.labels >= 0).sum(1)
    first = 0 if layout.drift_batch is None else layout.drift_batch + 1
    accuracy, log_loss = (
        np.average(part[first:], 0, sizes[first:])
        for part in (run.scores.accuracy, run.scores.log_loss)
    )
    kappa = kappa_temporal(accuracy, run.labels[run.labels >= 0], sizes[:first].sum())
    ends = _ends(layout, run.labels)
    found = [detection(own, ends, layout.change_points) for own in run.alarms.sum(-1).T]
    table = summarise(run.scores, run.methods, layout.drift_batch)
    return table.assign(log_loss=log_loss, kappa_temporal=kappa).join(pd.DataFrame(found))


results = _by_run(_results)


@_by_run
def diagnosed(run: Outcome) -> pd.DataFrame:
    """`results`, and some for perfect routing (`oracle_`), the patch alone and the estimator."""
    views = {
        "oracle": (run.scores.oracle_accuracy, ["avg_acc", "final_acc", "recovery_batches"]),
        "patch": (run.scores.patch_accuracy, ["avg_acc"]),
        "estimator": (run.scores.base_estimator_accuracy, ["start_acc", "final_acc"]),
    }
    table = _results(run)
    for view, (values, kept) in views.items():
        seen = summarise(run.scores._replace(accuracy=values), run.methods, run.layout.drift_batch)
        table = table.join(seen[kept].add_prefix(f"{view}_"))
    return table


@_by_run
def batches(run: Outcome) -> pd.DataFrame:
    """The `Scores` of each method, run and batch. Batches count from the stream's very start."""
    method, batch = np.indices(run.scores.accuracy.T.shape).reshape(2, -1)
    table = {"method": np.take(run.methods, method), "batch": run.layout.first_batch + batch}
    table["rows"] = (run.labels >= 0).sum(1)[batch]
    scores = {name: part.T.ravel().astype(float) for name, part in run.scores._asdict().items()}
    return pd.DataFrame(table | scores)


@_by_run
def rows(run: Outcome) -> pd.DataFrame:
    """The answer of each method and run to each row."""
    (kept,), layout = np.nonzero(run.labels.ravel() >= 0), run.layout
    method, row = np.repeat(run.methods, len(kept)), np.tile(kept, len(run.methods))
    probs = run.probs.swapaxes(0, 1)[:, run.labels >= 0].reshape(len(row), -1)
    place = row + layout.first_batch * layout.batch_size
    table = {"method": method, "batch": place // layout.batch_size, "row": place}
    table |= {"label": run.labels.ravel()[row], "prediction": probs.argmax(1)}
    return pd.DataFrame(table).join(pd.DataFrame(probs.astype(float)).add_prefix("p_"))


@_by_run
def events(run: Outcome) -> pd.DataFrame:
    """Each alarm, with the rows that had passed when it was raised."""
    counts = np.nan_to_num(run.alarms).astype(int)
    batch, method, kind = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    table = {"method": np.take(run.methods, method), "batch": run.layout.first_batch + batch}
    return pd.DataFrame(
        table | {"row": _ends(run.layout, run.labels)[batch], "event": np.take(ALARMS, kind)}
    )


def _ends(layout: Layout, labels: np.ndarray) -> np.ndarray:
    return layout.first_batch * layout.batch_size + (labels >= 0).sum(1).cumsum()
