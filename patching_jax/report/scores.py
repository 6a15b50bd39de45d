"""The sections of `repair`'s page that set the repaired model's scores beside the base's."""

import numpy as np

from patching_jax.report import page, plots
from patching_jax.report.scorecard import Reference, Scorecard, Scores

_MOST_CLASSES = 25
_LEAST_IN_BIN = 10
_TITLES = {
    "accuracy": "accuracy (%)",
    "balanced_acc": "balanced accuracy (%)",
    "auc": "AUC (%)",
    "log_loss": "log loss",
    "calibration": "calibration error (%)",
}
_BOTH = ("base", "repaired")


def overall(card: Scorecard) -> list[page.Html]:
    """Each score on the whole run and on its latest rows, and the plot of calibration."""
    spans = {f"all {card.scores.rows:,} rows": card.scores}
    if 0 < card.latest.rows < card.scores.rows:
        spans[f"last {card.latest.rows:,}"] = card.latest
    averaged = " The AUC is the mean over the classes, each against the rest."
    note = "For log loss and calibration error, lower is better."
    return [
        page.heading("Scores"),
        _table(spans),
        page.paragraph(note + averaged * (len(card.classes) > 2)),
        *_calibration(card),
    ]


def classes(card: Scorecard) -> list[page.Html]:
    """Precision and recall by class."""
    confusion = card.scores.confusion
    sizes, hits = confusion[0].sum(axis=1), confusion.diagonal(axis1=1, axis2=2)
    with np.errstate(invalid="ignore"):
        recall, precision = 100 * hits / sizes, 100 * hits / confusion.sum(axis=1)
    (present,) = np.nonzero(sizes)
    lines = [
        [
            card.classes[slot],
            f"{sizes[slot]:,}",
            *map(_number, (*precision[:, slot], *recall[:, slot])),
            *(f"{count:,}" for count in card.scores.flips[::-1, slot]),
            *(_confused_with(card, method, slot) for method in range(2)),
        ]
        for slot in present[np.lexsort(recall[:, present])][:_MOST_CLASSES]
    ]
    more = f" These are {len(lines)} of {len(present):,}." * (len(present) > len(lines))
    scores = (f"{score}, {who} (%)" for score in ("precision", "recall") for who in _BOTH)
    mistakes = (f"{who} takes it for" for who in _BOTH)
    return [
        page.heading("Classes"),
        page.paragraph(f"Those that the repaired model misses most often come first.{more}"),
        page.table(["class", "rows", *scores, "fixed", "broken", *mistakes], lines),
    ]


def broken(card: Scorecard) -> list[page.Html]:
    """The answers that the base had right and the patch has not."""
    lost, won = card.scores.flips.sum(axis=1)
    text = f"The patch broke {lost:,} of the base's right answers, and fixed {won:,} wrong ones."
    blocks = [page.heading("Answers that the patch broke")]
    if not card.broken:
        return [*blocks, page.paragraph(text)]
    lines = [
        (row, f"{label} ({confidence[0]:.0%})", f"{answer} ({confidence[1]:.0%})", cells)
        for row, label, answer, confidence, cells in card.broken
    ]
    header = ["row", "label, and the base's answer", "repaired answer", "cells"]
    width = 4 if any(one.cells for one in card.broken) else 3
    table = page.table(header[:width], (line[:width] for line in lines), prose=width == 4)
    return [*blocks, page.paragraph(f"{text} These are the latest that it broke."), table]


def reference(effect: Reference) -> list[page.Html]:
    """What the final model makes of the rows from the time when the base was right."""
    text = (
        f"At the end of this run, the repaired model answers {effect.changed:,} of the "
        f"{effect.rows:,} reference rows ({effect.changed / effect.rows:.1%}) otherwise than the "
        "base. It was given these rows, so new ones of their kind may fare a little worse."
    )
    spans = {f"{effect.scores.rows:,} with labels": effect.scores}
    tables = [_table(spans)] if effect.scores.rows else []
    return [page.heading("Effect on the reference rows"), page.paragraph(text), *tables]


def _table(spans: dict[str, Scores]) -> page.Html:
    lines = [
        [title, *(_number(v, name == "log_loss") for s in spans.values() for v in s.values[name])]
        for name, title in _TITLES.items()
    ]
    return page.table(["score", *(f"{who}, {span}" for span in spans for who in _BOTH)], lines)


def _calibration(card: Scorecard) -> list[page.Html]:
    rows, said, came = np.moveaxis(card.scores.bins, 2, 0)
    filled = rows >= _LEAST_IN_BIN
    if not filled.any():
        return []
    figure, (axes, counts) = plots.panels(2, height=3.2)
    axes.plot([0, 100], [0, 100], color="#888888", linestyle="--", linewidth=1)
    for method, name in enumerate(card.methods):
        kept = filled[method]
        given, true = (100 * sums[method, kept] / rows[method, kept] for sums in (said, came))
        for panel, y in ((axes, true), (counts, rows[method, kept])):
            plots.draw_curves(panel, given, {name: y})
            panel.lines[-1].set_marker("o")
    axes.set(xlabel="probability given (%)", ylabel="came true (%)")
    counts.set(xlabel="probability given (%)", ylabel="rows", xlim=axes.get_xlim(), ylim=(0, None))
    plots.add_legend(figure)
    of = f"the class {card.classes[1]!r}" if len(card.classes) == 2 else "each answer"
    caption = (
        f"Calibration of the probability of {of}, in bins with {_LEAST_IN_BIN} rows or more. "
        "The calibration error is the mean distance of the rows from the dashed line."
    )
    return [page.figure(figure, caption)]


def _confused_with(card: Scorecard, method: int, slot: int) -> str:
    answers = card.scores.confusion[method, slot]
    wrong = np.where(np.arange(len(answers)) == slot, 0, answers)
    share = wrong.max() / answers.sum()
    return f"{card.classes[int(wrong.argmax())]} ({share:.0%})" if wrong.any() else "none"


def _number(value: float, precise: bool = False) -> str:
    return "n/a" if np.isnan(value) else f"{value:.{3 if precise else 1}f}"
