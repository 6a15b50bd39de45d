"""One self-contained HTML page. Every string passed in is escaped, so names stay text."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import Literal, NewType

import matplotlib
from matplotlib.figure import Figure

Html = NewType("Html", str)

_PHONE_INCHES = 4.4
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff;
       max-width: 66rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.7rem; line-height: 1.2; } h2 { font-size: 1.2rem; margin-top: 2.2rem; }
figure { margin: 1rem 0; } img { max-width: 100%; }
figcaption { color: #556; font-size: .9rem; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #dde; text-align: right; }
td { white-space: nowrap; } th { vertical-align: bottom; border-bottom-color: #889; }
th:first-child, td:first-child { text-align: left; } tbody tr:hover { background: #f3f5f9; }
td { vertical-align: top; } h1, p { overflow-wrap: anywhere; }
.prose :is(td, th):last-child { white-space: normal; text-align: left; min-width: 18rem;
                                overflow-wrap: anywhere; }
.callout { font-size: 1.15rem; padding: .8rem 1rem; border-left: .4rem solid #889;
           background: #f3f5f9; }
.callout strong { display: block; font-size: 1.4rem; }
@media (max-width: 40rem) { body { margin-top: 1rem; } .callout { font-size: 1rem; } }
.good { border-color: #009e73; background: #ecf8f3; }
.bad { border-color: #d62728; background: #fcefef; }
"""


def document(title: str, blocks: Iterable[Html]) -> str:
    """The whole page."""
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{_tag('title', title)}\n<style>{_STYLE}</style>\n{_tag('h1', title)}\n"
        + "\n".join(blocks)
        + "\n</html>\n"
    )


def heading(text: str) -> Html:
    """A section heading."""
    return _tag("h2", text)


def paragraph(text: str) -> Html:
    """A paragraph of plain text."""
    return _tag("p", text)


def section(title: str, *texts: str) -> list[Html]:
    """A heading, and a paragraph for each of `texts`."""
    return [heading(title), *map(paragraph, texts)]


def callout(text: str, tone: Literal["good", "bad", "plain"], lead: str = "") -> Html:
    """A paragraph that stands out, and may open with a `lead` in bold."""
    opening = f"{_tag('strong', lead)} " if lead else ""
    return Html(f'<p class="callout {tone}">{opening}{html.escape(text)}</p>')


def table(header: Sequence[object], rows: Iterable[Sequence[object]], prose: bool = False) -> Html:
    """A table whose cells are shown with `format`. With `prose`, the last column wraps."""
    head = "".join(_tag("th", cell) for cell in header)
    body = "\n".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows)
    return Html(
        f'<div class="table{" prose" * prose}"><table><thead><tr>{head}</tr></thead>\n'
        f"<tbody>{body}</tbody></table></div>"
    )


def figure(plot: Figure, caption: str, narrow: bool = False) -> Html:
    """A plot as an embedded SVG image; the same plot always gives the same bytes.

    With `narrow`, a phone gets the plot laid out anew for its width, so that it can be read.
    """
    image = f'<img src="{_embedded(plot)}" alt="{html.escape(caption)}">'
    if narrow:
        plot.set_figwidth(_PHONE_INCHES)
        source = f'<source media="(max-width: 40rem)" srcset="{_embedded(plot)}">'
        image = f"<picture>{source}{image}</picture>"
    return Html(f"<figure>{image}{_tag('figcaption', caption)}</figure>")


def _embedded(plot: Figure) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "patching-jax"}):
        plot.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _tag(name: str, content: object) -> Html:
    return Html(f"<{name}>{html.escape(format(content))}</{name}>")
