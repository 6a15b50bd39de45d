"""The page that `repair` writes: accuracy over time, what happened, and which classes suffer."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from patching_jax.files.rows import Records
from patching_jax.report import page, plots, shift

_MOST_POINTS = 120
_MOST_LINES = 25
_EVENT_NAMES = {"drift": "drift", "return": "return", "new_class": "new class", "shift": "shift"}
_EVENT_MARKERS = {
    "drift": ("v", "#e69f00"),
    "return": ("^", "#0072b2"),
    "new_class": ("*", "#009e73"),
    "shift": ("D", "#cc79a7"),
}


class Finding(NamedTuple):
    """An event of the patcher, at the `row` where it took effect, in the order followed."""

    row: int
    kind: str
    detail: str


class Scorecard(NamedTuple):
    """How the base and the repaired model did on `b` batches with `c` classes.

    Attributes:
        methods: Their two names, the base's first.
        ends: `[b]`, the rows of the stream up to the end of each batch.
        labelled: `[b]`, the rows that could be scored.
        hits: `[2, b]`, the rows that each method got right.
        classes: The names of the classes.
        confusion: `[2, c, c]`, the rows of each class that each method gave each answer.
        findings: The events.
        scores: Further scores `[2]`, by their names in results.csv.
        order: The file's rows in the order in which they were followed, if that is another.
        typical: Images or texts that stand for the latest shift.
    """

    methods: tuple[str, str]
    ends: np.ndarray
    labelled: np.ndarray
    hits: np.ndarray
    classes: Sequence[str]
    confusion: np.ndarray
    findings: Sequence[Finding]
    scores: Mapping[str, np.ndarray] = MappingProxyType({})
    order: np.ndarray | None = None
    typical: Records | None = None

    @property
    def events(self) -> Sequence[Finding]:
        """The findings, at the rows of the file."""
        if (order := self.order) is None:
            return self.findings
        return [one._replace(row=int(order.take(one.row, mode="clip"))) for one in self.findings]

    def accuracy(self, batches: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`[2]`, the percentage of the scored rows of `batches` that each method got right."""
        return 100 * self.hits[:, batches].sum(axis=1) / (self.labelled[batches].sum() or np.nan)


def headline(card: Scorecard) -> str:
    """The result in one sentence."""
    if not card.labelled.any():
        return "No row has a label, so the rows were answered and observed, but not scored."
    base, repaired = card.accuracy()
    return (
        f"On {card.labelled.sum():,} labelled rows, each answered before its label was used, "
        f"the repaired model was right on {repaired:.1f}% and the base alone on {base:.1f}%."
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
        page.paragraph(headline(card)),
        *(_scores(card) if card.labelled.any() else ()),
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
        page.heading("Classes that suffer"),
        *_classes(card),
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


def _classes(card: Scorecard) -> list[page.Html]:
    sizes = card.confusion[0].sum(axis=1)
    (present,) = np.nonzero(sizes)
    base, repaired = 100 * card.confusion[:, present, present] / sizes[present]
    lines = []
    for index in np.lexsort((repaired, base))[:_MOST_LINES]:
        slot = present[index]
        confused = [_confused_with(card, method, slot) for method in range(2)]
        scores = [
            f"{base[index]:.1f}",
            f"{repaired[index]:.1f}",
            f"{repaired[index] - base[index]:+.1f}",
        ]
        lines.append([card.classes[slot], f"{sizes[slot]:,}", *scores, *confused])
    more = f" These are {_MOST_LINES} of {len(present):,}." * (len(present) > _MOST_LINES)
    header = ["class", "rows", "base (%)", "repaired (%)", "change"]
    return [
        page.paragraph(f"The classes that the base gets wrong most often come first.{more}"),
        page.table([*header, "base takes it for", "repaired takes it for"], lines),
    ]


def _confused_with(card: Scorecard, method: int, slot: int) -> str:
    answers = card.confusion[method, slot]
    wrong = np.where(np.arange(len(answers)) == slot, 0, answers)
    share = wrong.max() / answers.sum()
    return f"{card.classes[int(wrong.argmax())]} ({share:.0%})" if wrong.any() else "none"


def _events(findings: Sequence[Finding]) -> list[page.Html]:
    summary = count_events(findings)
    if len(findings) > _MOST_LINES:
        summary += f" These are the last {_MOST_LINES}; events.csv has all."
    lines = [(detail, f"{row:,}") for row, _, detail in findings[-_MOST_LINES:]]
    return [page.paragraph(summary), *[page.table(["event", "from row"], lines)] * bool(lines)]
