"""The sections of `repair`'s page that show single rows."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from patching_jax.files import cells
from patching_jax.files.rows import Records
from patching_jax.report import page
from patching_jax.verdict.evidence import Evidence

_MOST_CELLS, _MOST_CHARACTERS, _LEAST_SIDE = 6, 200, 8
_LEAST_WORDS = 3  # In a cell, on average. Fewer are taken for the name of a category.


def broken(
    rows: Records, said: Evidence, classes: Sequence[str], columns: Sequence[str] | None
) -> list[page.Html]:
    """The `rows` on which only the base was right, with their first cells if given `columns`."""
    table = {"row": [key or number for key, number in zip(rows.keys, rows.ids, strict=True)]}
    sides = {"label, and the base's answer": said.base, "the patch's answer": said.patch}
    for title, side in sides.items():
        table[title] = [f"{classes[slot]} ({p[slot]:.0%})" for p, slot in zip(*side, strict=True)]
    if columns:
        table["cells"] = [_cells(columns, row) for row in rows.x]
    shown = page.table(list(table), zip(*table.values(), strict=True), prose=bool(columns))
    return [*page.section("Answers that the patch broke", "These are the latest."), shown]


def typical(rows: Records) -> list[page.Html]:
    """The `rows` that stand for a shift, if they are images or text: columns would say nothing."""
    title = "Typical new rows"
    caption = "Of the rows that raised the latest alarm, these stand for the new kind."
    x = rows.x[..., None] if rows.x.ndim == 3 else rows.x
    x = x.transpose(0, 2, 3, 1) if x.ndim == 4 and x.shape[3] not in (1, 3) else x
    if x.ndim == 4 and x.shape[3] in (1, 3) and min(x.shape[1:3]) >= _LEAST_SIDE:
        named = f"{caption} From the left: {', '.join(map(str, rows.ids))}."
        return [page.heading(title), page.figure(_gallery(x), named)]
    if x.ndim != 2 or x.dtype != object:
        return []
    words = np.array([[len(str(cell).split()) for cell in row] for row in x]).mean(0)
    x = x[:, (words >= _LEAST_WORDS) | (len(words) == 1)]
    lines = zip((_shortened(" | ".join(map(str, row))) for row in x), rows.ids, strict=True)
    return [*page.section(title, caption), page.table(["text", "row"], lines)] if x.size else []


def _gallery(images: np.ndarray) -> Figure:
    levels = np.nan_to_num(images.astype(np.float32))
    levels = (levels - levels.min()) / (np.ptp(levels) or 1)
    figure = Figure(figsize=(10, 1.4), layout="constrained")
    for axes, image in zip(figure.subplots(1, len(images), squeeze=False)[0], levels, strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[])
    return figure


def _cells(columns: Sequence[str], row: np.ndarray) -> str:
    values = (f"{v:.6g}" if isinstance(v, float | np.floating) else v for v in row[:_MOST_CELLS])
    told = [f"{name}: {cells.name(v) or 'empty'}" for name, v in zip(columns, values, strict=False)]
    return _shortened(", ".join(told) + " ..." * (len(row) > _MOST_CELLS))


def _shortened(text: str) -> str:
    first = textwrap.wrap(text[: 2 * _MOST_CHARACTERS], _MOST_CHARACTERS) or [""]
    return first[0] + " ..." * (len(first) > 1)
