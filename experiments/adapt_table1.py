"""Table 1 of the ADAPT paper, under every drift and with the tracker beside its two methods.

Expect ADAPT to beat the baseline only where the drift is steady and larger than its jitter.
"""

import pandas as pd
from absl import flags

from experiments import adapt_grid
from patching_jax.adapt import simulator, study
from patching_jax.cli import command
from patching_jax.report import adapt_tables


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    adapt_grid.define(values, "adapt_table1", simulator.DRIFTS)
    choices = ", ".join(study.METHODS)
    flags.DEFINE_list("methods", "baseline,adapt,tracker", f"Any of {choices}.", values)


def run(values: flags.FlagValues) -> None:
    """Runs the grid."""
    cells = adapt_grid.cells(values)
    results = pd.concat(adapt_grid.compare(values, cell, values.methods)[0] for cell in cells)
    summary = adapt_tables.summary(results, ("dataset", "drift"))
    blocks = adapt_grid.table1_blocks(results)
    adapt_grid.publish(values, "ADAPT on simulated drift", summary, results, blocks)


if __name__ == "__main__":
    command.launch(define, run, __doc__)
