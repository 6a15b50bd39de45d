"""The claims of Kauschke and Lehmann (2019), each as a measurement on a study's results.

A measurement takes a table with one row for each run, and gives a figure and a verdict. Where the
paper printed such a table, the same measurement on it gives the paper's figure.
"""

import dataclasses
import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from experiments.study import family
from patching_jax.core.statistics import interval
from patching_jax.networks.architectures import architecture
from patching_jax.report import printed, study

STREAM = ("dataset", "scenario", "base", "initial_classes")
_PAIRED_BY = (*STREAM, "seed")
# Smaller differences are no effect. Half a point is the paper's largest deviation between runs.
MARGINS = {"points": 0.5, "recovery_batches": 1.0, "adaptation_rank": 0.5}
# No stream has more batches after its drift, so this stands for a recovery that never came.
_NEVER = 60
_LEAST_STREAMS = 4


class Verdict(enum.Enum):
    """What the runs say of a claim."""

    HOLDS = "holds"
    FAILS = "**does not hold**"
    NO_EFFECT = "no effect"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not run"


class Finding(NamedTuple):
    """A `figure` as text, its `verdict`, the `units` behind its interval, and the streams `won`."""

    figure: str
    verdict: Verdict
    units: str = ""
    won: str = ""


Measure = Callable[[pd.DataFrame], Finding | None]


class Claim(NamedTuple):
    """What the paper says, and where; `paper` is its figure, or the name of its printed table.

    A `note` stands beside the verdict.
    """

    study: str
    source: str
    text: str
    paper: str
    measure: Measure
    needs_full_size: bool = False
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Gap:
    """By how much the rows matching `better` beat those matching `worse`, run for run."""

    metric: str
    better: str
    worse: str
    where: str | None = None

    def leads(self, table: pd.DataFrame) -> pd.Series:
        """The lead in each run."""
        table = (table.query(self.where) if self.where else table).replace(np.inf, _NEVER)
        keys = [column for column in (*_PAIRED_BY, "base_seed") if column in table]
        sides = self.better, self.worse
        first, second = (table.query(rows).groupby(keys)[self.metric].mean() for rows in sides)
        return (second - first if self.metric in MARGINS else first - second).dropna()

    def __call__(self, table: pd.DataFrame) -> Finding | None:
        if (leads := self.leads(table)).empty:
            return None
        streams = _by(leads, STREAM)
        values, counted = _units(leads)
        units = ", ".join(filter(None, [counted, _bases(leads.index.to_frame())]))
        mean, half_width = lead = interval(values)
        margin = MARGINS.get(self.metric, MARGINS["points"])
        verdict = Verdict.NO_EFFECT if abs(mean) + half_width < margin else Verdict.INCONCLUSIVE
        if abs(mean) > half_width:
            verdict = _verdict(mean > 0)
        figure = f"{'+' * (mean >= 0)}{lead:.2f}"
        return Finding(figure, verdict, units, f"{(streams > 0).sum()} of {len(streams)}")


def within_streams(leads: pd.Series) -> tuple[int, int, int, float] | None:
    """The streams whose seeds are for a claim, against it and unsure, and a signed-rank p-value.

    The test is Wilcoxon's, two-sided, on the streams' means. It is None for too few streams.
    """
    streams = leads.groupby(level=[name for name in leads.index.names if name in STREAM])
    if len(streams) < _LEAST_STREAMS:
        return None
    means, widths = np.array([interval(seeds) for _, seeds in streams]).T
    ahead, behind = int((means > widths).sum()), int((-means > widths).sum())
    return ahead, behind, len(means) - ahead - behind, stats.wilcoxon(means).pvalue


def _units(leads: pd.Series) -> tuple[pd.Series, str]:
    """Independent values of `leads`, and what they are. Seeds that share a base are not."""
    streams, bases = _by(leads, STREAM), _by(leads, (*STREAM, "base_seed"))
    if len(streams) >= _LEAST_STREAMS:
        return streams, f"{len(streams)} streams"
    if len(bases) > 1:
        return bases, f"{len(bases)} trained bases"
    return leads, f"{len(leads)} seeds of one base"


def _bases(table: pd.DataFrame) -> str:
    return "+".join(sorted(set(table.get("base", ()))))


def _by(leads: pd.Series, columns: tuple[str, ...]) -> pd.Series:
    levels = [name for name in leads.index.names if name in columns]
    return leads.groupby(level=levels).mean() if levels else pd.Series([leads.mean()])


def _verdict(holds: object) -> Verdict:
    return Verdict.HOLDS if holds else Verdict.FAILS


def close_to(name: str, on: list[str], points: float, where: str | None = None) -> Measure:
    """Whether every average accuracy is within `points` of the paper's table `name`."""

    def measure(table: pd.DataFrame) -> Finding | None:
        table = table.query(where) if where else table
        if table.empty:
            return None
        means = study.means(table, on, ["avg_acc"])
        means = study.beside(means.replace({"dataset": {"digits": "mnist"}}), name, on)
        off = (means.avg_acc - means.paper_avg_acc).dropna()
        figure = f"{off.min():+.2f} to {off.max():+.2f} from the paper"
        near = off.abs() <= points
        won = f"{near.sum()} of {len(near)}"
        return Finding(figure, _verdict(near.all()), _bases(means), won) if len(off) else None

    return measure


def best_layer(test: Callable[[pd.Series], bool]) -> Measure:
    """Whether the best layer by average accuracy passes `test` on every stream."""

    def measure(table: pd.DataFrame) -> Finding:
        means = study.means(table, [*study.STREAM, "layer"], ["avg_acc"])
        winners = study.best(means, study.STREAM, "avg_acc")
        named = ", ".join(dict.fromkeys(winners.base + " " + winners.layer))
        passed = winners.apply(test, axis=1)
        won = f"{passed.sum()} of {len(passed)}"
        return Finding(named, _verdict(passed.all()), _bases(winners), won)

    return measure


def _is_candidate(row: pd.Series) -> bool:
    return row.layer.partition("_")[0] in architecture(row.base, family(row.dataset)).candidates


def _estimator_leads(table: pd.DataFrame) -> Finding | None:
    start = table.start_acc.where(table.method == "incl_noee", table.estimator_start_acc)
    return Gap("start", _is("incl_baseee"), _is("incl_noee"))(table.assign(start=start))


def _rehearsal_remembers(table: pd.DataFrame) -> Finding:
    means = table.groupby(["method", "base"]).held_out_acc.mean()
    lost = means["baseline"] - means["incl_baseee_rehearsal"]
    figure = ", ".join(f"{base} loses {points:.2f}" for base, points in lost.items())
    won = f"{(lost <= 5).sum()} of {len(lost)}"
    return Finding(figure, _verdict(lost.max() <= 5), _bases(table), won)


def with_base_accuracy(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with `baseline_avg_acc`, the base's accuracy after the drift, on every row."""
    if "baseline_avg_acc" in table or not {"scenario", "method", "avg_acc"} <= set(table):
        return table
    keys = [column for column in STREAM if column in table]
    source = table if "baseline" in set(table.method) else printed.table("comparison")
    if not set(keys) <= set(source):
        return table
    base = source[source.method == "baseline"].groupby(keys).avg_acc.mean()
    return table.join(base.rename("baseline_avg_acc"), on=keys)


def _is(*names: str) -> str:
    return f"method in {list(names)}"


_BASE_EE = _is("incl_baseee", "semi_baseee", "excl_baseee")
_PATCH_EE = _is("incl_patchee", "semi_patchee", "excl_patchee")
_RETRAINING = _is("freezing", "base_update")
_ABRUPT = "scenario != 'rotate'"
_RELATED = "baseline_avg_acc > 50"
_KINDRED = "scenario in ['appear', 'rotate']"
_TRANSFERRED, _RANDOM = "init == 'transfer'", "init == 'random'"
_SHALLOW, _DEEP = "~method.str.contains('x')", "method.str.contains('x')"
_CHOSEN = "(base == 'fc' and layer == 'fc1') or layer in ['pool1', 'p1']"
_DROPOUT = "patch_hidden_dropout == 0.5 and patch_input_dropout == 0.25"
_BOTH = f"{_DROPOUT} and estimator_hidden_dropout == 0.5"

# fmt: off
CLAIMS = (
    Claim("base_accuracy", "Table 4", "The bases reach the printed accuracy, to half a point",
          "94.07 to 99.35", close_to("base_accuracy", ["dataset", "base"], 0.5), True),
    Claim("layers", "4.1", "The best layer is one of the heuristics' two",
          "30 of 30 streams", best_layer(_is_candidate)),
    Claim("layers", "4.1", "The best layer is tapped after its ReLU",
          "always", best_layer(lambda row: "_" not in row.layer)),
    Claim("layers", "Figure 6", "The paper's layer beats the raw input", "a plot, on NIST",
          Gap("avg_acc", _CHOSEN, "layer == 'input'")),
    Claim("layers", "Figure 6", "It beats the softmax", "a plot, on NIST",
          Gap("avg_acc", _CHOSEN, "layer == 'softmax'")),
    Claim("architectures", "4.2", "Patches with one hidden layer beat deeper ones",
          "best on every stream",
          Gap("avg_acc", _SHALLOW, _DEEP)),
    Claim("architectures", "4.2", "They also recover sooner", "best on every stream",
          Gap("recovery_batches", _SHALLOW, _DEEP)),
    Claim("comparison", "4.3", "Under perfect routing, exclusive training beats inclusive",
          "by 0.5 to 3.3",
          Gap("oracle_avg_acc", _is("excl_baseee"), _is("incl_baseee"))),
    Claim("comparison", "Table 18", "The bases fall to the printed accuracy, to five points",
          "0 to 70", close_to("base_after_drift", study.STREAM[:3], 5, _is("baseline")), True),
    Claim("dropout", "4.5", "Dropout of 0.25 and 0.5 beats none",
          "by 0.1 to 0.4", Gap("avg_acc", _BOTH, "patch_hidden_dropout == 0")),
    Claim("dropout", "4.5", "The estimator needs dropout too", "no figure",
          Gap("avg_acc", _BOTH, f"{_DROPOUT} and estimator_hidden_dropout == 0", _BASE_EE)),
    Claim("dropout", "4.5", "One hidden layer is best under dropout too", "no figure",
          Gap("avg_acc", _is("incl_noee"), _is("incl_noee@512x256"), _BOTH)),
    Claim("comparison", "4.5", "Semi-exclusive training beats exclusive", "comparison",
          Gap("avg_acc", _is("semi_baseee"), _is("excl_baseee"))),
    Claim("appear_series", "4.5", "An estimator helps where the base stays above 75%",
          "appear_series",
          Gap("avg_acc", _is("incl_baseee"), _is("incl_noee"), "baseline_avg_acc > 75")),
    Claim("comparison", "Figure 11", "The estimator learns faster than the patch",
          "85 against 61.5 after one batch", _estimator_leads),
    Claim("comparison", "4.6", "Estimating the patch's errors ends higher than the base's",
          "comparison", Gap("final_acc", _is("incl_patchee"), _is("incl_baseee"))),
    Claim("initialisation", "5.1", "On FC, transferred weights win on every drift but transfer",
          "transfer_vs_random",
          Gap("avg_acc", _TRANSFERRED, _RANDOM, "base == 'fc' and scenario != 'transfer'")),
    Claim("initialisation", "5.1", "On transfer, random weights win", "transfer_vs_random",
          Gap("avg_acc", _RANDOM, _TRANSFERRED, "base == 'fc' and scenario == 'transfer'")),
    Claim("initialisation", "5.2", "On the CNN, transferred weights win on appear and rotate",
          "transfer_vs_random",
          Gap("avg_acc", _TRANSFERRED, _RANDOM, f"base == 'cnn' and {_KINDRED}")),
    Claim("initialisation", "5.2", "On the other drifts, random weights win", "transfer_vs_random",
          Gap("avg_acc", _RANDOM, _TRANSFERRED, f"base == 'cnn' and not {_KINDRED}")),
    Claim("initialisation", "5.3", "On a ResNet, random weights win on every drift but appear",
          "transfer_vs_random",
          Gap("avg_acc", _RANDOM, _TRANSFERRED, "base == 'resnet' and scenario != 'appear'")),
    *(Claim("initialisation", "5.4", f"On {name}, a pre-trained patch helps if the base keeps 50%",
            "proposed only", Gap("avg_acc", _is("incl_noee_pretrained"), _is("incl_noee"),
                                 f"base == '{base}' and {_RELATED}"))
      for name, base in (("FC", "fc"), ("the CNN", "cnn"))),
    Claim("calibration", "Tables 32-37", "incl_noee reaches the printed accuracy, to 2.5 points",
          "88.05 to 94.86 on MNIST", close_to("comparison", [*study.STREAM[:3], "method"], 2.5,
                                     f"{_is('incl_noee')} and recipe == 'paper'"), True),
    Claim("comparison", "6.1", "After an abrupt drift, patching beats retraining on average",
          "comparison", Gap("avg_acc", _is("incl_noee"), _RETRAINING, _ABRUPT)),
    Claim("comparison", "6.1", "It recovers sooner, in batches", "comparison",
          Gap("recovery_batches", _is("incl_noee"), _RETRAINING, _ABRUPT)),
    Claim("comparison", "6.1", "It has the better adaptation rank", "comparison",
          Gap("adaptation_rank", _is("incl_noee"), _RETRAINING, _ABRUPT)),
    Claim("comparison", "6.1", "A patch estimator speeds the recovery", "comparison",
          Gap("recovery_batches", _is("incl_patchee"), _is("incl_noee"), _ABRUPT)),
    Claim("comparison", "Table 29", "On a ResNet, Base_update ends higher than patching",
          "best on 6 of 10 streams",
          Gap("final_acc", _is("base_update"), _is("incl_noee"), "base == 'resnet'")),
    Claim("comparison", "6.2", "Transfer and rotation aside, the patch estimator is the better one",
          "comparison",
          Gap("avg_acc", _PATCH_EE, _BASE_EE, "scenario not in ['transfer', 'rotate']")),
    Claim("comparison", "6.2", "On those two, the base estimator is", "comparison",
          Gap("avg_acc", _BASE_EE, _PATCH_EE, "scenario in ['transfer', 'rotate']"),
          note="partly as [our patch estimators fall short](#the-patch-estimator-on-transfer)"),
    Claim("comparison", "6.3", "Inclusive training beats exclusive", "comparison",
          Gap("avg_acc", _is("incl_baseee", "incl_patchee"), _is("excl_baseee", "excl_patchee"))),
    Claim("forgetting", "6.5", "Without rehearsal, incl_baseee forgets the first concept",
          "Figure 17", Gap("held_out_acc", _is("baseline"), _is("incl_baseee"))),
    Claim("forgetting", "6.5", "With rehearsal, it stays within five points of the base",
          "Figure 17", _rehearsal_remembers),
    Claim("forgetting", "6.5", "Checking the base on each batch helps when the concept returns",
          "proposed only", Gap("avg_acc", _is("incl_noee_basecheck"), _is("incl_noee"))),
)
# fmt: on
