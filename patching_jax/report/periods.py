"""Scores period by period: their table, their chart, and the rows that each method flagged."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.figure import Figure

from patching_jax.report import page, plots
from patching_jax.verdict.evidence import Evidence, Said
from patching_jax.verdict.metrics import Metric

ALWAYS = ("accuracy", "balanced_accuracy", "log_loss")
_MOST_MARKERS, _MOST_LINES = 40, 120
_FIRST = {"color": "#333333"}
_PATCH = {"color": "#d55e00", "linewidth": 2.2, "zorder": 3}
_STYLES: Mapping[str, dict] = {
    "recalibrated": {"color": "#999999", "linestyle": ":"},
    "retrained": {"color": "#0072b2"},
    "retrained_patched": {"color": "#56b4e9", "linestyle": "--"},
}


def table(
    evidence: Evidence,
    answers: Mapping[str, Said],
    metric: Metric,
    flagged: str | None,
    dated: bool,
) -> pd.DataFrame:
    """The scores in each period of `evidence`, of each method that gave `answers` for its rows.

    If the rows have times, `time` is the period's first, as a date if they are `dated`. If a class
    is `flagged`, there are `positives`, `flagged`, `precision` and `recall` for it.
    """
    metrics = {name: Metric(name) for name in ALWAYS} | {metric.name: metric}
    lines = []
    for period, rows in sorted(pd.Series(evidence.period).groupby(evidence.period).indices.items()):
        part = evidence.take(rows)
        for method, said in ((method, said.take(rows)) for method, said in answers.items()):
            line = {"period": period, "method": method, "rows": part.rows}
            line |= {name: one.score(part, said) for name, one in metrics.items()}
            line |= _flags(part, said, metric.positive_class) if flagged is not None else {}
            lines.append(line | {"time": part.time.min()})
    if (found := pd.DataFrame(lines))["time"].isna().any():
        return found.drop(columns="time")
    return found.assign(time=pd.to_datetime(found["time"], unit="s")) if dated else found


def chart(values: pd.DataFrame, metric: Metric) -> Figure:
    """The `metric` of the method in each column of `values`, and its gain over the first."""
    leads = values.sub(values.iloc[:, 0], axis=0) * (-1 if metric.is_loss else 1)
    return _panels({metric.heading: values, f"gain over {values.columns[0]}": leads})


def over_time(scores: pd.DataFrame, metric: Metric, period: str = "period") -> list[page.Html]:
    """A section with the `chart`. `period` is what the page calls one."""
    lower = " Lower is better above, and higher below." * metric.is_loss
    caption = f"A point is the {metric.title} of one {period}.{lower}"
    return [
        page.heading(f"{metric.title[0].upper()}{metric.title[1:]} in each {period}"),
        page.figure(chart(_by_method(scores, metric.name), metric), caption, narrow=True),
    ]


def flagged(scores: pd.DataFrame, positive: str | None, period: str = "period") -> list[page.Html]:
    """A section on the rows flagged as the class `positive`, if there is one."""
    if positive is None:
        return []
    counts, show = _by_method(scores, "flagged"), Metric().show
    periods = scores.drop_duplicates("period")
    columns = {period: periods["period"].tolist()}
    if "time" in periods:
        columns["from"] = periods["time"].astype(str).tolist()
    columns["truly positive"] = [f"{count:,}" for count in periods["positives"]]
    for method, own in scores.groupby("method", sort=False):
        cells = own[["flagged", "precision", "recall"]].itertuples(index=False)
        columns[str(method)] = [f"{count:,} ({show(p)}, {show(r)})" for count, p, r in cells]
    lines = list(zip(*columns.values(), strict=True))[-_MOST_LINES:]
    ranges = (f"{name} {own.min():,} to {own.max():,}" for name, own in counts.items())
    text = f"The rows flagged as {positive!r} in one {period}: {'; '.join(ranges)}."
    text += " The table adds their precision and recall, in percent and in that order."
    text += f" The table has the last {len(lines)}." * (len(lines) < len(periods))
    return [
        *page.section(f"Rows flagged in each {period}", text),
        page.figure(_panels({"rows flagged": counts}), f"A point is one {period}.", narrow=True),
        page.table(list(columns), lines),
    ]


def _flags(evidence: Evidence, said: Said, positive: int) -> dict[str, float]:
    true, named, weights = evidence.truth == positive, said.labels == positive, evidence.weights
    hits = 100 * weights[true & named].sum()
    return {
        "positives": true.sum(),
        "flagged": named.sum(),
        "precision": hits / (weights[named].sum() or np.nan),
        "recall": hits / (weights[true].sum() or np.nan),
    }


def _by_method(scores: pd.DataFrame, column: str) -> pd.DataFrame:
    """A column for each method, and a row for each period, under its time if it has one."""
    wide = scores.pivot(index="period", columns="method", values=column)[scores["method"].unique()]
    return wide.set_axis(scores.groupby("period")["time"].first()) if "time" in scores else wide


def _panels(panels: Mapping[str, pd.DataFrame]) -> Figure:
    figure, all_axes = plots.panels(rows=len(panels), height=2.2 + 1 / len(panels))
    for axes, (title, curves) in zip(all_axes, panels.items(), strict=True):
        axes.sharex(all_axes[0])
        axes.label_outer()
        for place, (name, values) in enumerate(curves.items()):
            style = _STYLES.get(str(name), _PATCH if place else _FIRST)
            marker = "o" if len(curves) <= _MOST_MARKERS else ""
            axes.plot(curves.index, values, label=name, marker=marker, markersize=3, **style)
        axes.set_ylabel(title)
    if isinstance(curves.index, pd.DatetimeIndex):
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1))
        axes.set_xlabel(str(curves.index.name))
    handles, names = axes.get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure
