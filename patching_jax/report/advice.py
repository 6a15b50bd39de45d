"""What a report opens with, and its table of segments."""

from collections.abc import Sequence

from patching_jax.report import page
from patching_jax.verdict.advice import Advice
from patching_jax.verdict.gains import LEAST_ROWS, Gain, Segment

_MOST_NAMED, _MOST_LINES, _MOST_CHARACTERS = 3, 50, 60


def opening(advice: Advice, *warnings: str) -> list[page.Html]:
    """The recommendation with its reason, and then any `warnings`, such as that of `harm`."""
    keeps = advice.action in ("keep", "wait")
    first = page.callout(advice.reason, "plain" if keeps else "good", f"{advice.headline}.")
    return [first, *(page.callout(text, "bad") for text in warnings if text)]


def harm(segments: Sequence[Segment], who: str = "The patch") -> str:
    """A sentence on the segments that are clearly harmed; empty if there are none."""
    harmed = [segment for segment in segments if segment.gain.worse]
    named = [
        f"where {one.column} is {_shown(one.value)}, its {one.gain.metric.title} was {one.gain}"
        for one in harmed[:_MOST_NAMED]
    ]
    count = f"{len(harmed):,} segment{'s' * (len(harmed) > 1)}"
    return f"{who} clearly harms {count}: {'; '.join(named)}." if harmed else ""


def by_segment(
    segments: Sequence[Segment], names: tuple[str, str] = ("base", "patch")
) -> list[page.Html]:
    """A section with the gain in each segment. `names` are those of the two models compared."""
    title = f"Segments: {names[1]} against {names[0]}"
    if not segments:
        return page.section(title, f"No segment has {LEAST_ROWS} labelled rows.")
    lines = [
        [f"{column}: {_shown(value)}", *gain_cells(gain), f"{gain.rows:,}"]
        + [gain.metric.show(score) for score in (gain.base, gain.patch)]
        + ["harmed" if gain.worse else "helped" if gain.better else "unclear"]
        for column, value, gain in segments[:_MOST_LINES]
    ]
    text = (
        f"The {segments[0].gain.metric.title} of the {len(segments):,} segments that have "
        f"{LEAST_ROWS} rows or more, with the least gain first. The intervals are widened to hold "
        "for all of them at once."
    ) + f" These are the first {len(lines)}; verdict.json has all." * (len(lines) < len(segments))
    header = ["segment", "gain", "95% interval", "rows", *names, "finding"]
    return [*page.section(title, text), page.table(header, lines)]


def gain_cells(gain: Gain) -> list[str]:
    """A gain and its interval, as two cells of a table."""
    value, low, high = (gain.metric.show(one, "+") for one in (gain.value, *gain.interval))
    return [value, low if low == "n/a" else f"{low} to {high}"]


def _shown(value: str) -> str:
    return value[:_MOST_CHARACTERS] + "…" * (len(value) > _MOST_CHARACTERS) or "(empty)"
