"""The page that `patching-jax adapt` writes."""

from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from patching_jax.adapt import active, metrics, simulator, study
from patching_jax.report import adapt_tables, page, plots

_FIGURES = {"logistic": ("Figure 3", "logistic regression"), "svm": ("Figure 4", "a linear SVM")}
_SHOWN_STEP = 6
_MAX_POINTS = 400


def render(
    description: str,
    results: pd.DataFrame,
    world: active.World,
    studies: Mapping[str, Mapping[str, study.TunedRun]],
) -> str:
    """The whole report.

    Args:
        description: One sentence on the data and the set-up.
        results: The rows of `results.csv`.
        world: That of seed 0.
        studies: Each method's outcome for each classifier, starting with the one in `results`.
    """
    main = next(iter(studies.values()))
    forecasts = {name: np.asarray(run.trace.priors[0, _SHOWN_STEP]) for name, run in main.items()}
    rows, truth = np.asarray(world.held_out), np.asarray(world.boundaries)
    blocks = [
        page.paragraph(description),
        page.table(*adapt_tables.summary(results)),
        page.paragraph(adapt_tables.LEGEND),
        page.heading("Table 1"),
        page.paragraph(
            f"The paper's columns are one run under its own drift, from {adapt_tables.PAPER}. "
            "ALC sums the accuracy after every scored query. Lx counts the queries that regain x% "
            "of the previous step's best accuracy, in the steps that do; 'never' is the rest."
        ),
        page.table(*adapt_tables.beside_table1(results)),
        page.heading("Figure 1"),
        page.figure(
            _boundary_drift(rows, truth, forecasts),
            "Seed 0, in the plane that holds most of the true boundary's weights.",
        ),
    ]
    for classifier, outcomes in sorted(studies.items()):
        title, name = _FIGURES[classifier]
        accuracies = {method: run.trace.accuracy for method, run in outcomes.items()}
        seeds = len(next(iter(accuracies.values())))
        caption = f"The paper's methods use {name}. {'Seed 0' if seeds == 1 else f'{seeds} seeds'}."
        if outcomes is not main:
            caption += (
                " Penalties are converted from the other classifier's; "
                f"--classifier={classifier} tunes them and runs every seed."
            )
        blocks += [page.heading(title), page.figure(_curves(accuracies), caption)]
    return page.document("ADAPT: active learning on a drifting boundary", blocks)


def _boundary_drift(rows: np.ndarray, truth: np.ndarray, forecasts: Mapping[str, Any]) -> Figure:
    """Figure 1: the boundaries `truth` `[steps, p]` among `rows` `[n, p]`, seen in one plane.

    A second panel sets each method's forecast `[p]` for `_SHOWN_STEP` beside the truth then.
    """
    plane = np.zeros((2, truth.shape[1] - 1))
    directions = np.linalg.svd(truth[:, :-1], full_matrices=False)[2][:2]
    plane[: len(directions)] = directions
    points = rows[:_MAX_POINTS, :-1] @ plane.T
    reach = 1.2 * np.quantile(np.abs(points), 0.98) or 1.0
    ends = np.array([-reach, reach])

    def heights(boundary: np.ndarray) -> np.ndarray:
        up, across = plane @ boundary[:-1]
        return -(boundary[-1] + across * ends) / (up or 1e-12)

    figure, (course, forecast) = plots.panels(columns=2, height=4.4)
    for axes in (course, forecast):
        axes.scatter(points[:, 1], points[:, 0], s=5, color="#bbbbbb")
        axes.set(xlim=ends, ylim=ends, xlabel="main direction of the weights' change")
    course.set(title="The true boundary", ylabel="main direction of the weights")
    shades = matplotlib.cm.ScalarMappable(matplotlib.colors.Normalize(0, simulator.PERIOD))
    for time, boundary in enumerate(truth[: simulator.PERIOD + 1]):
        course.plot(ends, heights(boundary), color=shades.to_rgba(np.array(time)))
    figure.colorbar(shades, ax=course, label="step")

    forecast.set_title(f"Where each method starts step {_SHOWN_STEP}")
    forecast.plot(ends, heights(truth[_SHOWN_STEP]), lw=7, color="#f0d060", label="truth")
    plots.draw_curves(forecast, ends, {name: heights(own) for name, own in forecasts.items()})
    forecast.legend(frameon=False)
    return figure


def _curves(accuracies: Mapping[str, np.ndarray]) -> Figure:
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
