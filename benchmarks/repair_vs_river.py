"""`repair` beside River's adaptive random forest, on three public streams.

Both learn from the first 10% of a stream. They then answer each batch before they see its labels.
A run time is that of a whole process, from its start to the score. `repair` is timed with an empty
compilation cache (its first seed) and with the cache that this leaves (the median of the others).

    python -m benchmarks.repair_vs_river --data_dir=DIR --seeds=3
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from absl import flags

from patching_jax.cli import command
from patching_jax.report import outputs

STREAMS = {"electricity.csv": 48, "weather.csv": 30, "keystroke.arff": 50}

# A program of its own, so that its time includes no import of JAX.
_RIVER = """
import sys
from river import forest
from patching_jax.streams.files.whole import read_labelled_table

x, y, _ = read_labelled_table(sys.argv[1])
size, model = int(sys.argv[2]), forest.ARFClassifier(seed=int(sys.argv[3]))
rows = [(dict(enumerate(row)), label) for row, label in zip(x.tolist(), y.tolist())]
start, right = len(rows) // 10, 0
for row in rows[:start]:
    model.learn_one(*row)
for first in range(start, len(rows), size):
    batch = rows[first : first + size]
    right += sum(model.predict_one(features) == label for features, label in batch)
    for row in batch:
        model.learn_one(*row)
print(100 * right / (len(rows) - start))
"""


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_string("data_dir", None, "Holds the streams.", required=True, flag_values=values)
    flags.DEFINE_list("streams", list(STREAMS), "Which of them to run.", flag_values=values)
    flags.DEFINE_integer("seeds", 3, "Runs seeds 0 to N-1.", 2, flag_values=values)


def run(values: flags.FlagValues) -> None:
    """Prints a line for each stream."""
    lines = []
    for name in values.streams:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(values.data_dir) / name
            runs = np.array([_both(path, seed, Path(scratch)) for seed in range(values.seeds)])
        scores = [f"{part.mean():.1f} ± {part.std(ddof=1):.1f}" for part in runs[:, :3].T]
        seconds = (runs[0, 3], np.median(runs[1:, 3]), np.median(runs[:, 4]))
        lines.append([path.stem, *scores, *(f"{part:.1f}" for part in seconds)])
    header = ["stream", "baseline", "auto", "River", "first run (s)", "later runs (s)", "River (s)"]
    print(outputs.text_table(header, lines))


def _both(path: Path, seed: int, scratch: Path) -> list[float]:
    """The accuracies of the baseline, `auto` and River, and the seconds of the last two."""
    size = STREAMS[path.name]
    ours = [f"--stream={path}", f"--batch_size={size}", f"--seed={seed}", f"--out={scratch}"]
    _, our_seconds = _timed(["-m", "patching_jax", "repair", *ours], scratch)
    theirs, their_seconds = _timed(["-c", _RIVER, str(path), str(size), str(seed)], scratch)
    accuracies = pd.read_csv(scratch / "results.csv")["avg_acc"]
    return [*accuracies, float(theirs), our_seconds, their_seconds]


def _timed(arguments: list[str], scratch: Path) -> tuple[str, float]:
    environment = {**os.environ, "PATCHING_JAX_CACHE": str(scratch / "cache")}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
    return printed, time.perf_counter() - start


if __name__ == "__main__":
    command.launch(define, run, __doc__, name="python -m benchmarks.repair_vs_river")
