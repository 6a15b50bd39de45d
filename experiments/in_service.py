"""A model in service on eleven real streams: the patch beside the frozen model and retraining.

LightGBM is trained on the first 30% of a stream, of at most 30,000 rows. The rest is served in 20
periods, and a period's labels come one period after its end. This is `backtest` with its defaults.
"""

import itertools
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import lightgbm
import numpy as np
import pandas as pd
from absl import flags

from experiments import harness, stream_protocol
from patching_jax.backtesting import replay
from patching_jax.core.errors import InputError
from patching_jax.report.study import Section
from patching_jax.storage.cells import Cell, Tables
from patching_jax.verdict.decision import decide
from patching_jax.verdict.policies import POLICIES

STREAMS = (
    *("bank_marketing", "electricity", "gas_sensor", "hotel_bookings", "insects_gradual"),
    *("keystroke", "nyc_flights", "occupancy", "rain_australia", "spam", "weather"),
)
_MOST_ROWS = 30_000


class EarlyStopped(lightgbm.LGBMClassifier):
    """LightGBM that chooses its rounds on a random fifth of the rows."""

    def fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        check = np.random.default_rng(0).random(len(y)) < 0.2
        check &= np.isin(y, y[~check])
        super().fit(
            x[~check],
            y[~check],
            sample_weight=weights[~check],
            eval_set=[(x[check], y[check])],
            eval_sample_weight=[weights[check]],
            callbacks=[lightgbm.early_stopping(10, verbose=False)],
        )
        return self


def model() -> EarlyStopped:
    """The model that is deployed, and retrained."""
    sizes: dict[str, Any] = {"n_estimators": 150, "max_bin": 63, "min_child_samples": 10}
    return EarlyStopped(
        learning_rate=0.08, colsample_bytree=0.5, reg_lambda=1, n_jobs=1, verbose=-1, **sizes
    )


def load(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """A stream's rows, whose text columns are categories, and its last column as class numbers."""
    headless = path.suffix == ".arff" or path.stem == "weather"
    options: dict[str, Any] = {"header": None, "comment": "@"} if headless else {}
    x = pd.read_csv(path, nrows=_MOST_ROWS, low_memory=False, **options)
    y = pd.factorize(x.pop(x.columns[-1]), sort=True)[0]
    x = x.astype({name: "category" for name in x if x[name].dtype.kind not in "if"})
    return x.set_axis([f"c{i}" for i in range(x.shape[1])], axis=1), y


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_list("streams", list(STREAMS), "The streams to run.", values)
    flags.DEFINE_list("methods", list(POLICIES)[:4], "The policies to run.", values)
    flags.DEFINE_integer("periods", 20, "How many periods are served.", 1, flag_values=values)
    flags.DEFINE_integer("wait", 1, "Whole periods until labels come.", 0, flag_values=values)
    flags.DEFINE_integer("retrain_every", 1, "Periods between retrainings.", 1, flag_values=values)


def cells(values: flags.FlagValues) -> Iterator[Cell]:
    """Each stream and method."""
    paths = stream_protocol.find(values.data_dir, values.streams)
    plan = replay.Plan(periods=values.periods, wait=values.wait, retrain_every=values.retrain_every)
    for stream, method in itertools.product(
        paths, harness.chosen("method", values.methods, POLICIES)
    ):
        config = [plan, stream_protocol.digest(paths[stream]), lightgbm.__version__]
        compute = partial(_run, paths[stream], plan, method)
        yield Cell({"stream": stream, "method": method}, config.copy, compute)


def sections(found: Tables) -> Iterator[Section]:
    """For each score, streams by methods."""
    for score in ("accuracy", "balanced_accuracy", "log_loss", "learning_seconds"):
        table = found["results"].pivot_table(score, "stream", "method", sort=False)
        table.loc["mean"] = table.mean()
        text = "{:.3f}" if score == "log_loss" else "{:.1f}"
        yield Section(score, "Over all served rows.", table.map(text.format).reset_index())
    if len(patched := found["periods"].query("method == 'patched'")):
        about = (
            "The verdict just before a period, against the patch's gain in it. A period is lost if "
            "that is below -2 points, and a large gain is one of over 5."
        )
        yield Section("verdicts", about, _foretold(patched))


def _foretold(periods: pd.DataFrame) -> pd.DataFrame:
    better = periods["verdict"] == "better"
    large, lost = periods["gain"] > 5, periods["gain"] < -2
    counts = {"better": better, "then lost": better & lost, "large gains": large}
    table = pd.DataFrame(counts | {"foretold": better & large}).groupby(periods["stream"]).sum()
    table.loc["all"] = table.sum()
    return table.reset_index()


def _run(path: Path, plan: replay.Plan, method: str) -> Tables:
    verdicts: dict[int, str] = {}

    def watch(period: int, policies: Mapping[str, Any]) -> None:
        if method == "patched" and (patcher := policies[method].patcher):
            verdicts[period] = decide(patcher.evidence(), patched=patcher.status().patched).word

    with warnings.catch_warnings(action="ignore"):
        plan = plan._replace(methods=[method], watch=watch)
        outcome = replay.replay(model(), *load(path), None, None, plan)
    if failures := [text for text in outcome.warnings if "failed" in text]:
        raise InputError(failures[0])
    scores = {metric.name: value for metric, value in outcome.totals[method].items()}
    seconds = {f"{name}_seconds": value for name, value in outcome.seconds[method].items()}
    by_method = outcome.table.set_index(["method", "period"])
    periods = by_method.loc[method].assign(verdict=pd.Series(verdicts, dtype=object))
    periods["gain"] = periods["accuracy"] - by_method.loc["frozen"]["accuracy"]
    return {"results": pd.DataFrame([scores | seconds]), "periods": periods.reset_index()}


STUDY = harness.Experiment(__doc__, define, cells, sections)

if __name__ == "__main__":
    STUDY.main()
