"""The sections of `repair`'s page that set the patch's scores beside the base's."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from patching_jax.report import page, periods, plots
from patching_jax.verdict import gains
from patching_jax.verdict.evidence import Evidence
from patching_jax.verdict.metrics import Metric, confusion

_MOST_CLASSES = 25


def overall(evidence: Evidence, metric: Metric) -> list[page.Html]:
    """The scores on the rows of the verdict."""
    text = (
        f"These are the {evidence.rows:,} rows of the verdict, answered before their labels came."
    )
    return [*page.section("Scores", text), _table(evidence, metric)] if evidence.rows else []


def on_reference(rows: Evidence, metric: Metric) -> list[page.Html]:
    """The effect on the rows of `--reference`, whose truth is -1 where they have no label."""
    changed, labelled = rows.base.labels != rows.patch.labels, rows.take(rows.truth >= 0)
    text = (
        f"At the end of this run, the patch answers {changed.sum():,} of the {rows.rows:,} "
        f"reference rows ({changed.mean():.1%}) otherwise than the base. It was given these rows, "
        "so new ones of their kind may fare a little worse."
    )
    tables = [_table(labelled, metric)] if labelled.rows else []
    return [*page.section("Effect on the reference rows", text), *tables]


def by_run(
    evidence: Evidence, runs: int, metric: Metric, flagged: str | None, dated: bool
) -> list[page.Html]:
    """The last periods, numbered up to `runs`. Earlier ones are Python's, or a warm start."""
    found, rank = np.unique(evidence.period, return_inverse=True)
    number = rank + 1 + runs - len(found)
    if not (own := evidence._replace(period=number).take(number > 0)).rows:
        return []
    table = periods.table(own, {"base": own.base, "patch": own.patch}, metric, flagged, dated)
    blocks = periods.over_time(table, metric, "run") if np.ptp(own.period) else []
    return blocks + periods.flagged(table, flagged, "run")


def by_class(evidence: Evidence, classes: Sequence[str], metric: Metric) -> list[page.Html]:
    """Precision and recall by class, and a plot of how often a probability came true."""
    if not evidence.rows:
        return []
    truth, sides = evidence.truth, (evidence.base.labels, evidence.patch.labels)
    counts = np.stack([confusion(truth, labels, len(classes)) for labels in sides])
    hits, sizes = counts.diagonal(0, 1, 2), counts[0].sum(1)
    with np.errstate(invalid="ignore"):
        shares = 100 * np.vstack([hits / counts.sum(1), hits / sizes])
    both = np.bincount(truth[(sides[0] == truth) & (sides[1] == truth)], minlength=len(classes))
    lines, present = [], np.count_nonzero(sizes)
    for slot in np.lexsort(shares[2:])[: min(present, _MOST_CLASSES)]:
        rows = (f"{count:,}" for count in (sizes[slot], *(hits[::-1, slot] - both[slot])))
        wrong = counts[:, slot] * (np.arange(len(classes)) != slot) / sizes[slot]
        mistakes = (f"{classes[w.argmax()]} ({w.max():.0%})" if w.any() else "none" for w in wrong)
        lines.append([classes[slot], *rows, *map(Metric().show, shares[:, slot]), *mistakes])
    more = f" These are {len(lines)} of {present:,}." * (int(present) > len(lines))
    titles = "{} precision (%)", "{} recall (%)", "{} takes it for"
    header = [title.format(who) for title in titles for who in ("base", "patch")]
    return [
        *page.section("Classes", f"Those that the patch misses most often come first.{more}"),
        page.table(["class", "rows", "fixed", "broken", *header], lines),
        page.heading("Calibration"),
        _calibration(evidence, classes, metric.positive_class),
    ]


def _table(evidence: Evidence, metric: Metric) -> page.Html:
    lines = []
    for name in dict.fromkeys([metric.name, "accuracy", "balanced_accuracy", "auc", "log_loss"]):
        gain = gains.gain(evidence, one := Metric(name, metric.positive))
        scores = map(one.show, (gain.base, gain.patch))
        lines.append([one.heading, *scores, one.show(gain.value, "+")])
    return page.table(["score", "base", "patch", "gain"], lines)


def _calibration(evidence: Evidence, classes: Sequence[str], positive: int) -> page.Html:
    figure, (axes,) = plots.panels(height=3.2)
    axes.plot([0, 100], [0, 100], color="#888888", linestyle="--", linewidth=1)
    edges, two = np.linspace(0, 1, np.clip(evidence.rows // 30, 1, 10) + 1)[1:-1], len(classes) == 2
    for name, colour in {"base": "#333333", "patch": "#d55e00"}.items():
        probs = getattr(evidence, name).probs
        slots = np.full(evidence.rows, positive) if two else probs.argmax(1)
        said = probs[np.arange(evidence.rows), slots]
        pairs = pd.DataFrame({"given": said, "came": evidence.truth == slots})
        points = 100 * pairs.groupby(np.searchsorted(np.quantile(said, edges), said)).mean()
        axes.plot(*points.to_numpy().T, marker="o", markersize=4, color=colour, label=name)
    axes.set(xlabel="probability given (%)", ylabel="came true (%)")
    axes.legend(frameon=False)
    of = f"the class {classes[positive]!r}" if two else "the likeliest class"
    return page.figure(figure, f"The probability of {of}, in bins of equal size.", narrow=True)
