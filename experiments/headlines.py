"""The tables of docs/results.md, each from its file in results/. `reproduction` writes them in."""

from pathlib import Path

import pandas as pd

from experiments import real_streams

_RESULTS = Path(__file__).resolve().parents[1] / "results"
_CHECKS = "plain", "still", "svm", "random"


def prompt_accuracy() -> pd.DataFrame:
    """On the real streams, with every label right after its batch."""
    return _streams("prompt", "accuracy")


def prompt_log_loss() -> pd.DataFrame:
    """The same for log loss."""
    return _streams("prompt", "log_loss")


def late() -> pd.DataFrame:
    """With late labels: accuracy, and log loss in brackets."""
    accuracy, loss = (_streams("late", s).set_index("stream") for s in ("accuracy", "log_loss"))
    return (accuracy + " (" + loss + ")").reset_index()


def few_labels() -> pd.DataFrame:
    """Accuracy by the number of labels."""
    runs = _read("few_labels/few_labels.csv").query("part == 'labels'")
    runs = runs[~runs.method.str.startswith("standardised")].assign(labels=runs.case.astype(int))
    table = runs.pivot_table("value", ["labels", "method"], "task", sort=False)
    table["images"] = table.drop(columns="financial").mean(axis=1)
    return table.map("{:.1f}".format).reset_index().sort_values("labels", kind="stable")


def mnist() -> pd.DataFrame:
    """`auto` and its rivals on the scenarios, and how `auto` detects their change."""
    runs = _read("auto/scenarios.csv")
    table = runs.pivot_table("avg_acc", "scenario", "method", sort=False)
    detection = ["negative_flip_rate", "detection_delay", "false_alarms"]
    table[detection] = runs[runs.method == "auto"].groupby("scenario")[detection].mean()
    return table.reset_index()


def adapt() -> pd.DataFrame:
    """The error of each method, its fall from the baseline's, and the labels to match that."""
    runs = _read("adapt/table1.csv").pivot(index=["drift", "dataset"], columns="method")
    error, labels = (
        runs[name][["baseline", "adapt", "tracker"]].map(lambda text: text.partition(" ±")[0])
        for name in ("error %", "labels to match")
    )
    table = error.join(runs["below baseline %"].drop(columns="baseline").add_suffix(", fall %"))
    table["labels to match"] = labels.agg(" / ".join, axis=1)
    return table.reset_index()


def curved() -> pd.DataFrame:
    """The error of `adapt_curved` beside ADAPT's and the baseline's, on the seeds of `adapt`."""
    summary = _read("adapt/table1.csv")
    summary["error"] = summary["error %"].str.partition(" ±")[0].astype(float)
    old = summary.pivot_table("error", ["drift", "dataset"], "method")
    runs = _read("adapt/curved.csv").query("seed < 20").eval("error = 100 - avg_acc")
    table = runs.pivot_table("error", ["drift", "dataset"], "method").combine_first(old).dropna()
    gains = table[["adapt", "adapt_curved"]].rsub(table.baseline, axis=0)
    table = table[["baseline", "adapt", "adapt_curved"]].assign(
        **(100 * gains.div(table.baseline, axis=0)).add_suffix(", fall %").map("{:.1f}".format)
    )
    return table.reset_index()


def adapt_checks() -> pd.DataFrame:
    """The error of each method in the further runs of `adapt_table1`."""
    runs = pd.concat(_read(f"adapt/{name}.csv").assign(check=name) for name in _CHECKS)
    runs = runs.eval("error = 100 - avg_acc")
    errors = runs.groupby(["check", "dataset", "drift", "method"], sort=False).error.mean()
    named = errors.reset_index("method").apply(lambda r: f"{r.method} {r.error:.2f}", axis=1)
    return named.groupby(level=[0, 1, 2], sort=False).agg(", ".join).reset_index(name="error")


def _streams(setting: str, score: str) -> pd.DataFrame:
    runs = _read("real_streams/real_streams.csv")
    table = real_streams.by_stream(runs[runs.setting == setting], score)
    return table.filter(["stream", *real_streams.METHODS[setting]])


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(_RESULTS / name)
