"""How often the verdict of `repair` is right, on made-up streams where the truth can be had.

The base is the best classifier there is until the boundary turns. A run's patch is better if it
beats the base on fresh rows like its last. It ends below if it trails by 9 points or more on its
own last 250 rows.

    python -m benchmarks.verdicts --runs=100
"""

import warnings

import numpy as np
import pandas as pd
from absl import flags
from scipy.special import softmax

from patching_jax.bases.function_base import from_function
from patching_jax.cli import command
from patching_jax.repair.patcher import FilePatcher

_COLUMNS, _BATCH, _FRESH_ROWS = 8, 50, 4000
# The method, and the angle of the boundary in each batch.
_STREAMS = {
    "no drift, always patched": ("ridge", [0] * 12),
    "drift that ends, always patched": ("ridge", [90] * 8 + [0] * 5),
    "drift that ends in the last batch": ("auto", [0] * 2 + [90] * 8 + [0]),
    "drift that lasts": ("auto", [0] * 2 + [90] * 7),
}


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_integer("runs", 100, "The seeds for each stream.", 1, flag_values=values)


def run(values: flags.FlagValues) -> None:
    """Prints the verdicts by stream and truth."""
    with warnings.catch_warnings(action="ignore"):
        runs = pd.DataFrame(
            {"stream": name, **_run(*stream, seed)}
            for name, stream in _STREAMS.items()
            for seed in range(values.runs)
        )
    print(pd.crosstab([runs["stream"], runs["patch is better"]], runs["verdict"]), end="\n\n")
    print(pd.crosstab(runs["ends below"], runs["verdict"]))


def _run(method: str, angles: list[int], seed: int) -> dict[str, object]:
    random = np.random.default_rng(seed)
    base = from_function(lambda x: (softmax(x[:, :1] * [0, 3], axis=1), x))
    patcher, gains = FilePatcher(base, [0, 1], method, seed), []

    def draw(rows: int, angle: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Rows, their labels, and the patcher's lead on them in points."""
        x = random.normal(size=(rows, _COLUMNS))
        score = 3 * x[:, :2] @ [np.cos(np.radians(angle)), np.sin(np.radians(angle))]
        y = 1 * (score > random.logistic(size=rows))
        return x, y, 100 * (patcher.score(x, y) - np.mean((x[:, 0] > 0) == y))

    for angle in angles:
        x, y, gain = draw(_BATCH, angle)
        patcher.partial_fit(x, y)
        gains.append(gain)
    return {
        "verdict": patcher.judged(flattered=False).word,
        "patch is better": draw(_FRESH_ROWS, angles[-1])[2] > 0,
        "ends below": np.mean(gains[-5:]) <= -9,
    }


if __name__ == "__main__":
    command.launch(define, run, __doc__, name="python -m benchmarks.verdicts")
