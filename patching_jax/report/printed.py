"""The figures printed in Kauschke and Lehmann (2019), kept as tables in `reference/`."""

from importlib import resources

import numpy as np
import pandas as pd

_FOLDER = resources.files(__package__) / "reference"
NAMES = tuple(
    file.name.removeprefix("patching_").removesuffix(".csv")
    for file in _FOLDER.iterdir()
    if file.name.startswith("patching_")
)


def table(name: str) -> pd.DataFrame:
    """The table `name`, such as `"comparison"`. "Never recovered" is infinity; unreadable, NaN."""
    with (_FOLDER / f"patching_{name}.csv").open() as file:
        printed = pd.read_csv(file)
    for column in printed.filter(regex="^recovery_batches"):
        printed[column] = printed[column].replace("never", np.inf).astype(float)
    return printed


def comparison(dataset: str, scenario: str, base: str) -> pd.DataFrame:
    """The paper's five metrics by method for one stream and base; empty if it has none."""
    printed = table("comparison").set_index("method")
    return printed[
        (printed.dataset == dataset) & (printed.scenario == scenario) & (printed.base == base)
    ]
