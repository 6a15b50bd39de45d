"""The time and the peak memory of `repair` on a made-up stream, and on one ten times as long.

A run on 1,000 rows shows the fixed cost. It is made twice, so that no time includes compilation.

    python -m benchmarks.repair_scaling --rows=50000
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from absl import flags

from patching_jax.cli import command

_FEW_ROWS = 1000
_PIECE_ROWS = 1000
_COLUMNS = 8


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_integer("rows", 50_000, "The shorter stream.", 2 * _FEW_ROWS, flag_values=values)
    flags.DEFINE_integer("batch_size", 1000, "As for `repair`.", 1, flag_values=values)


def run(values: flags.FlagValues) -> None:
    """Prints a line for each length."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        _write(scratch / "train.csv", _FEW_ROWS)
        for index, count in enumerate((_FEW_ROWS, _FEW_ROWS, values.rows, 10 * values.rows)):
            _write(scratch / "stream.csv", count)
            seconds, mebibytes = _repair(scratch, values.batch_size)
            if index:
                print(f"{count:>12,} rows {seconds:8.1f} s {mebibytes:8,.0f} MiB", flush=True)


def _write(path: Path, count: int) -> None:
    """Rows whose class is a side of a plane that turns slowly."""
    random = np.random.default_rng(0)
    with path.open("w") as file:
        for start in range(0, count, _PIECE_ROWS):
            x = random.normal(size=(min(_PIECE_ROWS, count - start), _COLUMNS))
            angle = start / 20_000
            labels = x[:, 0] * np.cos(angle) + x[:, 1] * np.sin(angle) > 0
            np.savetxt(file, np.column_stack([x, labels]), "%.4g", ",")


def _repair(scratch: Path, batch_size: int) -> tuple[float, float]:
    files = [f"--{name}={scratch / name}.csv" for name in ("stream", "train")]
    arguments = ["repair", *files, f"--batch_size={batch_size}", f"--out={scratch}"]
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "patching_jax", *arguments], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)  # Unlike `wait`, this gives the child's own peak.
    if status:
        raise SystemExit("`repair` failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 2**20


if __name__ == "__main__":
    command.launch(define, run, __doc__, name="python -m benchmarks.repair_scaling")
