"""The tables of ADAPT's experiment, from the rows of `results.csv`."""

import importlib.resources

import pandas as pd

from patching_jax.adapt import metrics
from patching_jax.core.statistics import interval

PAPER = 'Won, Jansen and Carbonell, "Temporal Transfer Learning for Drift Adaptation" (ESANN 2018)'
LEGEND = (
    "Means over seeds with 95% intervals, on held-out rows from step 4 on. Error is 100 minus the "
    "mean accuracy over the learning curves; its fall from the baseline's is paired by seed. "
    "'Labels to match' are the queries a step that bring a method to the baseline's mean accuracy."
)
Cells = tuple[list[str], list[list[str]]]


def summary(results: pd.DataFrame, by: tuple[str, ...] = ()) -> Cells:
    """A row for each method within each group of the columns `by`."""
    paired = "labels_to_match" in results
    header = [*by, "method", "error %", *(["below baseline %", "labels to match"] * paired)]
    rows = []
    for group, runs in results.groupby(list(by), sort=False) if by else [((), results)]:
        errors = 100 - runs.pivot(index="seed", columns="method", values="avg_acc")
        for method, own in runs.groupby("method", sort=False):
            row = [*map(str, group), str(method), format(interval(errors[method]))]
            if paired:
                pair = errors[method].to_numpy(), errors["baseline"].to_numpy()
                fall = "" if method == "baseline" else f"{metrics.error_reduction(*pair):.1f}"
                row += [fall, f"{interval(own.labels_to_match):.1f}"]
            rows.append(row)
    return header, rows


def printed() -> pd.DataFrame:
    """The paper's Table 1, as text."""
    source = importlib.resources.files("patching_jax.report") / "reference" / "adapt_table1.csv"
    with source.open() as file:
        return pd.read_csv(file, dtype=str, keep_default_na=False)


def beside_table1(results: pd.DataFrame) -> Cells:
    """The paper's Table 1, whole, with our ALC, L95 and L97 wherever `results` has the data set."""
    paper = {(row["dataset"], row["method"]): row for _, row in printed().iterrows()}
    ours = dict(iter(results.groupby(["dataset", "method"], sort=False)))
    datasets = list(dict.fromkeys(dataset for dataset, _ in [*ours, *paper]))
    rows = []
    for key in sorted({**paper, **ours}, key=lambda key: datasets.index(key[0])):
        theirs = ["budget", "alc", "l95", "l97"]
        row = [*key, *(paper[key][theirs] if key in paper else [""] * len(theirs))]
        rows.append(row + (_measured(ours[key]) if key in ours else [""] * 6))
    header = ["dataset", "method", "paper's budget", "paper's ALC", "paper's L95", "paper's L97"]
    return [*header, "budget", "ALC", "L95", "L95 never", "L97", "L97 never"], rows


def _measured(runs: pd.DataFrame) -> list[str]:
    cells = [str(runs.budget.iloc[0]), format(interval(runs.alc))]
    for name in ("l95", "l97"):
        cells += [f"{interval(runs[name]):.1f}", f"{runs[f'{name}_never'].mean():.0%}"]
    return cells
