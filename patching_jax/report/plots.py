"""The look that all plots share. No pyplot, so no window and no global state."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c564b", "#7b52c9")
_DASHES = ("-", "--", ":", "-.")
_OWN_STYLE: dict[str, dict] = {
    "baseline": {"color": "#333333"},
    "auto": {"color": "#d62728", "linewidth": 2.2, "zorder": 3},
    "tracker": {"color": "#d62728", "linewidth": 2.2, "zorder": 3},
}


def panels(columns: int = 1, rows: int = 1, height: float = 3.8) -> tuple[Figure, list[Axes]]:
    """A page-wide figure and its axes, row by row; `height` is that of one row, in inches."""
    figure = Figure(figsize=(10, height * rows), layout="constrained")
    all_axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, all_axes


def draw_curves(
    axes: Axes, x: ArrayLike, curves: Mapping[str, ArrayLike], marks: Sequence[float] = ()
) -> None:
    """Draws named `curves`, each `[points]`, over `x`, and a vertical line at each of `marks`."""
    for index, (name, y) in enumerate(curves.items()):
        turn, colour = divmod(index, len(_COLOURS))
        style: dict = {"color": _COLOURS[colour], "linestyle": _DASHES[turn % len(_DASHES)]}
        style = _OWN_STYLE.get(name, style | {"linewidth": 1.3})
        axes.plot(np.asarray(x), np.asarray(y), label=name, **style)
    for mark in marks:
        axes.axvline(mark, color="#888888", linestyle="--", linewidth=1)


def add_legend(figure: Figure) -> None:
    """Puts the names of the first panel's curves beside the figure, as plain text."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    legend = figure.legend(handles, labels, loc="outside right center", frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)


def line_plot(
    x: ArrayLike,
    curves: Mapping[str, ArrayLike],
    x_label: str,
    y_label: str,
    marks: Sequence[float] = (),
) -> Figure:
    """One panel of `draw_curves` with a legend."""
    figure, (axes,) = panels()
    draw_curves(axes, x, curves, marks)
    axes.set(xlabel=x_label, ylabel=y_label)
    add_legend(figure)
    return figure
