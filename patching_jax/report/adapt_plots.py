"""The ADAPT paper's Figures 1, 3 and 4, drawn from our runs."""

from collections.abc import Mapping

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from patching_jax.adapt import metrics, simulator
from patching_jax.report import plots

_MAX_POINTS = 400


def boundary_drift(
    rows: np.ndarray, truth: np.ndarray, step: int, forecasts: Mapping[str, np.ndarray]
) -> Figure:
    """Figure 1: the boundaries `truth` `[steps, p]` among `rows` `[n, p]`, seen in one plane.

    A second panel sets each method's forecast `[p]` for `step` beside the truth at that step.
    """
    plane = np.zeros((2, truth.shape[1] - 1))
    directions = np.linalg.svd(truth[:, :-1], full_matrices=False)[2][:2]
    plane[: len(directions)] = directions
    points = rows[:_MAX_POINTS, :-1] @ plane.T
    reach = 1.2 * np.quantile(np.abs(points), 0.98) or 1.0
    figure, (course, forecast) = plots.panels(columns=2, height=4.4)
    for axes in (course, forecast):
        axes.scatter(points[:, 0], points[:, 1], s=5, color="#bbbbbb")
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach), xlabel="main direction of the weights")
    course.set(title="The true boundary", ylabel="main direction of their change")
    shades = matplotlib.cm.ScalarMappable(matplotlib.colors.Normalize(0, simulator.PERIOD))
    for time, boundary in enumerate(truth[: simulator.PERIOD + 1]):
        course.plot(*_line(boundary, plane, reach), color=shades.to_rgba(np.array(time)))
    figure.colorbar(shades, ax=course, label="step")

    forecast.set_title(f"Where each method starts step {step}")
    forecast.plot(*_line(truth[step], plane, reach), lw=7, color="#f0d060", label="truth")
    ends = {name: _line(boundary, plane, reach) for name, boundary in forecasts.items()}
    _draw_segments(forecast, ends)
    forecast.legend(frameon=False)
    return figure


def learning_curves(accuracies: Mapping[str, np.ndarray]) -> Figure:
    """Figures 3 and 4, from each method's curves `[seeds, steps, budget]`, averaged over seeds."""
    figure, (whole, mean) = plots.panels(rows=2, height=3.2)
    percent = {name: 100 * accuracy.mean(0) for name, accuracy in accuracies.items()}
    steps, budget = next(iter(percent.values())).shape
    labels = np.arange(1, budget + 1)
    time = np.arange(steps)[:, None] + labels / budget
    first = metrics.FIRST_SCORED_STEP
    plots.draw_curves(whole, time.ravel(), {k: v.ravel() for k, v in percent.items()}, [first])
    whole.set(xlabel="step, and the share of its budget spent", ylabel="accuracy %")
    # Step 0 starts from nothing, and would squeeze all later steps into a sliver.
    whole.set_ylim(min(curves[1:].min() for curves in percent.values()) - 1, 100.2)
    plots.draw_curves(mean, labels, {k: v[first:].mean(0) for k, v in percent.items()})
    mean.set(xlabel=f"queries within a step, from step {first} on", ylabel="accuracy %")
    plots.add_legend(figure)
    return figure


def _line(boundary: np.ndarray, plane: np.ndarray, reach: float) -> np.ndarray:
    """Two points, as columns, of the line in which `boundary` cuts `plane`, beyond `reach`."""
    normal = plane @ boundary[:-1]
    length = np.linalg.norm(normal) + 1e-12
    along = 2 * reach * np.array([normal[1], -normal[0]]) / length
    foot = -boundary[-1] * normal / length**2
    return np.stack([foot - along, foot + along], axis=1)


def _draw_segments(axes: Axes, ends: Mapping[str, np.ndarray]) -> None:
    """Draws each of `ends` `[2, 2]` in the style that its name has in the learning curves."""
    plots.draw_curves(axes, [0, 1], {name: y for name, (_, y) in ends.items()})
    for line, (x, _) in zip(axes.lines[-len(ends) :], ends.values(), strict=True):
        line.set_xdata(x)
