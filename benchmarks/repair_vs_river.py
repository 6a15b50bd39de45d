"""`repair` beside River's adaptive random forest, on three public streams.

Both learn from the first 10% of a stream. They then answer each batch before they see its labels.
A run time is that of a whole process, on the clock and on the processors. The compilation cache
starts empty, so seed 0 of `repair` includes compiling, and the later seeds do not.

    python -m benchmarks.repair_vs_river --data_dir=DIR --seeds=2
"""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from absl import flags

from patching_jax.cli import command

STREAMS = {"keystroke.arff": 50, "weather.csv": 30, "electricity.csv": 48}

# A program of its own, so that its time includes no import of JAX.
_RIVER = """
import sys
from river import forest
from patching_jax.files.whole import read_labelled_table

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
    flags.DEFINE_integer("seeds", 2, "Runs seeds 0 to N-1.", 1, flag_values=values)


def run(values: flags.FlagValues) -> None:
    """Prints a line for each seed and stream, as soon as it is known."""
    header = ("seed", "baseline", "auto", "River", "our s", "our CPU s", "River s", "River CPU s")
    print(f"{'stream':12}", *(f"{name:>11}" for name in header))
    with tempfile.TemporaryDirectory() as scratch:
        for seed, name in itertools.product(range(values.seeds), values.streams):
            path = Path(values.data_dir) / name
            figures = (f"{figure:11.2f}" for figure in _both(path, seed, Path(scratch)))
            print(f"{path.stem:12} {seed:11}", *figures, flush=True)


def _both(path: Path, seed: int, scratch: Path) -> list[float]:
    """The accuracies of the baseline, `auto` and River, and the two times of each process."""
    size = STREAMS[path.name]
    ours = [f"--stream={path}", f"--batch_size={size}", f"--seed={seed}", f"--out={scratch}"]
    _, our_times = _timed(["-m", "patching_jax", "repair", *ours], scratch)
    theirs, their_times = _timed(["-c", _RIVER, str(path), str(size), str(seed)], scratch)
    accuracies = pd.read_csv(scratch / "results.csv")["avg_acc"]
    return [*accuracies, float(theirs), *our_times, *their_times]


def _timed(arguments: list[str], scratch: Path) -> tuple[str, tuple[float, float]]:
    environment = {**os.environ, "PATCHING_JAX_CACHE": str(scratch / "cache")}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    before = np.array(os.times())
    printed = subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
    _, _, user, system, clock = np.array(os.times()) - before
    return printed, (clock, user + system)


if __name__ == "__main__":
    command.launch(define, run, __doc__, name="python -m benchmarks.repair_vs_river")
