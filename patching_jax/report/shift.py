"""Typical new rows, for images and text, where naming columns would say nothing."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from patching_jax.files.rows import Records
from patching_jax.report import page

_MOST_CHARACTERS = 140
_LEAST_SIDE = 8
_LEAST_WORDS = 3  # In a cell, on average. Fewer are taken for the name of a category.


def can_show(x: np.ndarray) -> bool:
    """Whether the rows `[n, ...]` are images or have a column of text."""
    return _as_images(x) is not None or bool(_text_columns(x))


def blocks(typical: Records) -> list[page.Html]:
    """The section on the rows `typical`."""
    caption = "Of the rows that raised the latest alarm, these stand for the new kind."
    heading = page.heading("Typical new rows")
    if (images := _as_images(typical.x)) is not None:
        return [heading, page.figure(_gallery(images), f"{caption} {_named(typical.ids)}")]
    texts = (" | ".join(map(str, row)) for row in typical.x[:, _text_columns(typical.x)])
    lines = zip((_shortened(text) for text in texts), typical.ids, strict=True)
    return [heading, page.paragraph(caption), page.table(["text", "row"], lines)]


def _as_images(x: np.ndarray) -> np.ndarray | None:
    """`[n, height, width, 1 or 3]`, if the rows have such a shape in either order."""
    x = x[..., None] if x.ndim == 3 else x
    if x.ndim != 4:
        return None
    x = x if x.shape[3] in (1, 3) else x.transpose(0, 2, 3, 1)
    return x if x.shape[3] in (1, 3) and min(x.shape[1:3]) >= _LEAST_SIDE else None


def _text_columns(x: np.ndarray) -> list[int]:
    if x.ndim != 2 or x.dtype != object:
        return []
    words = [np.mean([len(str(cell).split()) for cell in column]) for column in x.T]
    return [index for index, count in enumerate(words) if count >= _LEAST_WORDS or len(words) == 1]


def _gallery(images: np.ndarray) -> Figure:
    levels = np.nan_to_num(images.astype(np.float32))
    levels = (levels - levels.min()) / (np.ptp(levels) or 1)
    figure = Figure(figsize=(10, 1.4), layout="constrained")
    for axes, image in zip(figure.subplots(1, len(images), squeeze=False)[0], levels, strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[])
    return figure


def _named(ids: np.ndarray) -> str:
    return f"From the left: {', '.join(map(str, ids))}."


def _shortened(text: str) -> str:
    first = textwrap.wrap(text[: 2 * _MOST_CHARACTERS], _MOST_CHARACTERS) or [""]
    return first[0] + " ..." * (len(first) > 1)
