"""The page that `patching-jax adapt` writes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from patching_jax.adapt import active, study
from patching_jax.report import adapt_plots, adapt_tables, page

_FIGURES = {"logistic": ("Figure 3", "logistic regression"), "svm": ("Figure 4", "a linear SVM")}
_SHOWN_STEP = 6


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
            adapt_plots.boundary_drift(rows, truth, _SHOWN_STEP, forecasts),
            "Seed 0, in the plane that holds most of the true boundary's weights.",
        ),
    ]
    for classifier, outcomes in sorted(studies.items()):
        blocks += _learning_curves(classifier, outcomes, borrowed=outcomes is not main)
    return page.document("ADAPT: active learning on a drifting boundary", blocks)


def _learning_curves(
    classifier: str, outcomes: Mapping[str, study.TunedRun], borrowed: bool
) -> list[page.Html]:
    title, name = _FIGURES[classifier]
    accuracies = {method: np.asarray(run.trace.accuracy) for method, run in outcomes.items()}
    seeds = len(next(iter(accuracies.values())))
    caption = f"The paper's methods use {name}. {'Seed 0' if seeds == 1 else f'{seeds} seeds'}."
    if borrowed:
        caption += (
            " Penalties are converted from the other classifier's; "
            f"--classifier={classifier} tunes them and runs every seed."
        )
    return [page.heading(title), page.figure(adapt_plots.learning_curves(accuracies), caption)]
