"""The ADAPT paper's check on a second classifier: its two methods with a linear SVM (Figure 4).

Expect ADAPT to beat the baseline under `rotate`, as it does with logistic regression.
"""

import pandas as pd
from absl import flags

from experiments import adapt_grid
from patching_jax.cli import command
from patching_jax.report import adapt_plots, adapt_tables, page


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    adapt_grid.define(values, "adapt_svm", ["paper", "rotate"])


def run(values: flags.FlagValues) -> None:
    """Runs the grid, and draws the learning curves of each cell."""
    tables, blocks = [], [page.paragraph(adapt_tables.LEGEND)]
    for cell in adapt_grid.cells(values, "svm"):
        table, curves = adapt_grid.compare(values, cell, ["baseline", "adapt"])
        tables.append(table)
        blocks.append(page.figure(adapt_plots.learning_curves(curves), cell.title))
    results = pd.concat(tables)
    summary = adapt_tables.summary(results, ("dataset", "drift"))
    adapt_grid.publish(values, "ADAPT with a linear SVM", summary, results, blocks)


if __name__ == "__main__":
    command.launch(define, run, __doc__)
