"""Replays a labelled history in periods, with late labels, and recommends what to do.

It compares the frozen model, the model recalibrated, a patch, retraining, and retraining with a
patch on top. A clone of --model is trained on the first rows. A model that cannot be cloned, such
as an ONNX file, serves all rows as it is, and is not retrained.
"""

from typing import Any

from absl import flags

from patching_jax.cli import command, settings

_SHARED = (
    *(*settings.READING, *settings.MODEL, *settings.COLUMNS, "categorical_columns", "time_column"),
    *("weight_column", "labels", "classes", "metric", "threshold", "positive", "segment_columns"),
)


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_float("start", 0.3, "The share of the rows that the clone is trained on.", **own)
    flags.DEFINE_string("periods", "20", "Their number, or with dates a length such as 7d.", **own)
    flags.DEFINE_integer("wait", 1, "Whole periods from a period's end to its labels.", 0, **own)
    flags.DEFINE_integer("retrain_every", 1, "Periods from one retraining to the next.", 1, **own)
    model = (
        "FILE.joblib or module:function, for a classifier with scikit-learn's interface that need "
        "not be fitted; both run your code. Or any other model that `repair` takes."
    )
    settings.define(values, "backtest", _SHARED, model=model)


def run(values: flags.FlagValues) -> None:
    """Runs the backtest, and writes and prints its results."""
    asked = settings.parse(values, "stream")

    from patching_jax.backtesting.replay import Plan
    from patching_jax.cli import history
    from patching_jax.report import backtest, outputs

    out = asked.output_directory(*backtest.FILES)
    periods = int(values.periods) if values.periods.isdecimal() else values.periods
    outcome = history.replayed(
        asked, Plan(values.start, periods, values.wait, values.retrain_every)
    )
    outcome.write(out, f"Backtest on {asked.stream.name}")
    command.tell([*outcome.notes, *(f"Warning: {text}" for text in outcome.warnings)])
    table = f"\n{outputs.text_table(*outcome.comparison())}\n"
    command.tell([table, str(outcome.advice), *outcome.harms, f"Report: {out / 'report.html'}"])
