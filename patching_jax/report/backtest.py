"""What a backtest leaves behind: its table, its recommendation and its page."""

import collections
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from patching_jax.report import advice, outputs, page, periods
from patching_jax.storage import atomic
from patching_jax.verdict import gains, policies
from patching_jax.verdict.evidence import Evidence, Said
from patching_jax.verdict.metrics import Metric

FILES = ("backtest.csv", "verdict.json", "report.html")
_MEANINGS = {
    "frozen": "the model as it was deployed",
    "recalibrated": "its probabilities, rescaled to fit the labels so far",
    "patched": "the frozen model with a patch that learns from the labels",
    "retrained": "a new model, trained on all labels so far",
    "retrained_patched": "each new model with a fresh patch",
}


@dataclasses.dataclass
class Outcome:
    """What was served, and how it scores.

    Attributes:
        served: The rows, with the frozen model as the base.
        answers: What each method said of them, `frozen` first.
        seconds: By method, the CPU time of `learning` and `answering`.
        columns: By name, the text `[n]` that names each row's segment.
        flagged: The name of the positive class, if the rows flagged as that are to be shown.
        dated: Whether the times are dates.
        notes: How the backtest was run.
        warnings: What kept a part of it from running.
    """

    served: Evidence
    answers: Mapping[str, Said]
    metric: Metric
    seconds: Mapping[str, collections.Counter]
    columns: Mapping[str, np.ndarray]
    flagged: str | None
    dated: bool
    notes: list[str]
    warnings: Sequence[str]

    def __post_init__(self) -> None:
        served, answers, metric = self.served, self.answers, self.metric
        rivals = {name: served._replace(patch=answers[name]) for name in list(answers)[1:]}
        metrics = [metric, *(Metric(name) for name in periods.ALWAYS if name != metric.name)]
        self.table = periods.table(served, answers, metric, self.flagged, self.dated)
        self.totals = {n: {m: m.score(served, answers[n]) for m in metrics} for n in answers}
        self.gains = {name: gains.gain(evidence, metric) for name, evidence in rivals.items()}
        self.policy, self.advice = policies.recommend(rivals, metric)
        shown = [n for n in dict.fromkeys([self.policy, "patched"]) if n in rivals and self.columns]
        self.segments = {n: gains.by_segment(rivals[n], metric, self.columns) for n in shown}
        harms = (advice.harm(found, f"The {name} policy") for name, found in self.segments.items())
        self.harms = list(filter(None, harms))

    def comparison(self) -> tuple[list[str], list[list[str]]]:
        """The header and the rows of a table of the methods."""
        first, *others = (metric.heading for metric in self.totals["frozen"])
        lines = []
        for name, totals in self.totals.items():
            score, *rest = (metric.show(value) for metric, value in totals.items())
            gain = advice.gain_cells(self.gains[name]) if name in self.gains else ["", ""]
            lines.append([name, score, *gain, *rest, f"{self.seconds[name].total():,.1f}"])
        return ["policy", first, "gain", "95% interval", *others, "CPU time (s)"], lines

    def to_json(self) -> dict[str, Any]:
        """The content of verdict.json."""
        methods = {
            name: {metric.name: gains.json_number(value) for metric, value in totals.items()}
            | (self.gains[name].to_json() if name in self.gains else {})
            | {"cpu_seconds": round(self.seconds[name].total(), 3)}
            for name, totals in self.totals.items()
        }
        segments = [{"method": n, **s.to_json()} for n in self.segments for s in self.segments[n]]
        fields = {"policy": self.policy, "metric": self.metric.name, "rows": self.served.rows}
        parts = {"methods": methods, "segments": segments, "notes": [*self.warnings, *self.notes]}
        return {**self.advice.to_json(), **fields, **parts}

    def write(self, out: Path, title: str) -> None:
        """Writes the `FILES` into `out`, each atomically."""
        meanings = "; ".join(f"{name} is {_MEANINGS[name]}" for name in self.answers)
        about = f"Gains are over the frozen model. The easiest to keep up is first: {meanings}."
        blocks = [
            *advice.opening(self.advice, *self.harms),
            *map(page.paragraph, self.warnings),
            *(page.heading("Policies"), page.table(*self.comparison()), page.paragraph(about)),
            *periods.over_time(self.table, self.metric),
            *periods.flagged(self.table, self.flagged),
        ]
        for name, segments in self.segments.items():
            blocks += advice.by_segment(segments, ("frozen", name))
        report = page.document(title, blocks + page.section("About this backtest", *self.notes))
        table = outputs.to_csv(self.table.astype({"time": str}) if self.dated else self.table)
        verdict = json.dumps(self.to_json(), indent=2, allow_nan=False) + "\n"
        for name, content in zip(FILES, (table, verdict, report), strict=True):
            atomic.write(out / name, content)
