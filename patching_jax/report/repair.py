"""The page that `repair` writes: the verdict, the scores behind it, and what happened."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from patching_jax.report import page, plots, scores, shift
from patching_jax.report.scorecard import Finding, Scorecard

_MOST_POINTS = 120
_MOST_LINES = 25
_EVENT_NAMES = {"drift": "drift", "return": "return", "new_class": "new class", "shift": "shift"}
_EVENT_MARKERS = {
    "drift": ("v", "#e69f00"),
    "return": ("^", "#0072b2"),
    "new_class": ("*", "#009e73"),
    "shift": ("D", "#cc79a7"),
}
_TONES: Mapping[str, Literal["good", "bad"]] = {"better": "good", "worse": "bad"}


def headline(card: Scorecard) -> str:
    """The result of the whole run in one sentence."""
    if not card.labelled.any():
        return "No row has a new label, so the rows were answered but not scored."
    base, repaired = card.accuracy()
    return (
        f"On this run's {card.labelled.sum():,} labelled rows, each answered before its label was "
        f"used, the repaired model was right on {repaired:.1f}% and the base alone on {base:.1f}%."
    )


def count_events(findings: Sequence[Finding]) -> str:
    """How often each kind of event occurred, in one sentence."""
    kinds = [finding.kind for finding in findings]
    counts = [
        f"{name} {kinds.count(kind):,}" for kind, name in _EVENT_NAMES.items() if kind in kinds
    ]
    return f"Events: {', '.join(counts)}." if counts else "No change within the stream was found."


def render(name: str, card: Scorecard, notes: Sequence[str]) -> str:
    """The page for the stream `name`. `notes` say how it was read and where the base is from."""
    blocks = [
        page.callout(card.verdict.sentence, _TONES.get(card.verdict.word, "plain")),
        page.paragraph(headline(card)),
        *(_scores(card) if card.labelled.any() else ()),
        *(scores.reference(card.reference) if card.reference else ()),
        page.heading("Events"),
        *_events(card.events),
        *(shift.blocks(card.typical) if card.typical else ()),
        page.heading("About this run"),
        *map(page.paragraph, notes),
    ]
    return page.document(f"Repair on {name}", blocks)


def _scores(card: Scorecard) -> list[page.Html]:
    figure, pooled = _over_time(card)
    caption = f"A point is about {pooled:,} batches." if pooled > 1 else "A point is a batch."
    return [
        page.heading("Accuracy over time"),
        page.figure(figure, f"{caption} The strip below marks the events."),
        *scores.overall(card),
        *scores.classes(card),
        *scores.broken(card),
    ]


def _over_time(card: Scorecard) -> tuple[Figure, int]:
    """The plot, and the batches that one of its points stands for."""
    (batches,) = np.nonzero(card.labelled)
    groups = np.array_split(batches, min(len(batches), _MOST_POINTS))
    accuracy = np.stack([card.accuracy(group) for group in groups], axis=1)
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes, strip = figure.subplots(2, sharex=True, height_ratios=(6, 1))
    x = [card.ends[group[-1]] for group in groups]
    plots.draw_curves(axes, x, dict(zip(card.methods, accuracy, strict=True)))
    for line in axes.lines if len(groups) < 30 else ():
        line.set_marker("o")
    axes.set(ylabel="accuracy (%)", ylim=(max(accuracy.min() - 5, -2), 102))
    axes.grid(alpha=0.25)
    for level, (kind, (marker, colour)) in enumerate(_EVENT_MARKERS.items()):
        rows = [finding.row for finding in card.findings if finding.kind == kind]
        strip.plot(rows, [level] * len(rows), marker, color=colour, markersize=6)
    strip.set_yticks(range(len(_EVENT_NAMES)), _EVENT_NAMES.values(), fontsize=8)
    strip.set(xlabel="row of the stream", ylim=(len(_EVENT_NAMES) - 0.4, -0.6))
    strip.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    for panel in (axes, strip):
        panel.spines[["top", "right"]].set_visible(False)
    plots.add_legend(figure)
    return figure, round(len(batches) / len(groups))


def _events(findings: Sequence[Finding]) -> list[page.Html]:
    summary = count_events(findings)
    if len(findings) > _MOST_LINES:
        summary += f" These are the last {_MOST_LINES}; events.csv has all."
    lines = [(f"{row:,}", detail) for row, _, detail in findings[-_MOST_LINES:]]
    table = page.table(["from row", "what changed"], lines, prose=True)
    return [page.paragraph(summary), *[table] * bool(lines)]
