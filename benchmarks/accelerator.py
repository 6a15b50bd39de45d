"""Check the device against the CPU, and time seeds under `vmap`. Start it as accelerator.sh.

The work is the paper's ten methods under FC and under the CNN, `auto`, and ADAPT, on made-up rows
and through the code that studies run. Each measurement is a process of its own, which is stopped
when the time is up. accelerator.csv is written after each.
"""

import functools
import itertools
import json
import os
import subprocess
import sys
import time
from typing import Any

import jax
import numpy as np
import pandas as pd
from absl import flags

from benchmarks import timer
from patching_jax import methods
from patching_jax.adapt import simulator, study
from patching_jax.adapt.methods import Penalties
from patching_jax.cli import command
from patching_jax.core.errors import InputError, check_choice
from patching_jax.datasets import uci
from patching_jax.datasets.images import ImageSet
from patching_jax.report import outputs
from patching_jax.storage import atomic
from patching_jax.studies import trials

SEEDS = (2, 10, 100)
# In points of accuracy, on each of the first seeds. Rounding differs, and training grows that.
TOLERANCE = 2.0


def images(base: str, names: tuple[str, ...], seeds: int) -> np.ndarray:
    """The accuracies `[seeds, methods]` on noisy copies of ten random images, as labels swap."""
    random = np.random.default_rng(0)
    labels = random.integers(10, size=2000, dtype=np.int32)
    x = 255 * (random.random((10, 28, 28, 1)) < 0.2)[labels] * random.random((2000, 28, 28, 1))
    trial = trials.Trial(
        "swap", base, base_seed=0, epochs=2, chunks=10, methods=names, seeds=tuple(range(seeds))
    )
    outcome = trials.run(trial, ImageSet("noise", x.astype(np.uint8), labels))
    return outcome.scores.accuracy[0].mean(1)


def adapt(seeds: int) -> np.ndarray:
    """ADAPT's accuracy `[seeds, 1]` with 40 labels a step, on 1,000 rows of 20 features."""
    x = np.random.default_rng(0).normal(size=(1000, 20))
    task = study.prepare(uci.Dataset("noise", x, x.sum(1) > 0, ("a", "b"), 40))
    setup, penalties = study.Setup(simulator.Drift(), 40), Penalties(1.0, 1.0, 0.01)
    trace, _ = study.measure(task, setup, "adapt", seeds, penalties)
    return 100 * trace.accuracy.mean((1, 2))[:, None]


WORK = {
    "adapt": adapt,
    "ten_methods_fc": functools.partial(images, "fc", methods.PAPER),
    "auto": functools.partial(images, "fc", ("auto",)),
    "ten_methods_cnn": functools.partial(images, "cnn", methods.PAPER),
}


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_string("out", "out/accelerator", "The folder for the results.", values)
    flags.DEFINE_integer("seconds", 570, "The time for all of it.", 1, flag_values=values)
    flags.DEFINE_list("work", list(WORK), "What to run.", values)
    flags.DEFINE_integer("only", None, "Run so many seeds of it in this process.", 1, None, values)


def run(values: flags.FlagValues) -> None:
    """Measures from the cheapest to the dearest, and fails if the device and the CPU disagree."""
    for work in values.work:
        check_choice("work", work, WORK)
    if values.only:
        return print(json.dumps(_measure(values.work[0], values.only)))
    out, end = command.output_directory(values.out), time.monotonic() + values.seconds
    on_cpu, rows = {}, []
    for seeds, work in itertools.product(SEEDS, values.work):
        if work not in on_cpu:
            on_cpu[work] = _apart(work, seeds, end, JAX_PLATFORMS="cpu")
        row = {"work": work, "seeds": seeds, **_apart(work, seeds, end)}
        if "accuracy" in row and "accuracy" in on_cpu[work]:
            gaps = np.subtract(row.pop("accuracy"), on_cpu[work]["accuracy"])
            speedup = seeds / SEEDS[0] * on_cpu[work]["seconds"] / row["seconds"]
            row |= {"points_from_cpu": np.abs(gaps).max(), "speedup_over_cpu": speedup}
        rows.append(row)
        atomic.write(out / "accelerator.csv", outputs.to_csv(pd.DataFrame(rows)))
        print(row, flush=True)
    if not all(row.get("points_from_cpu", np.inf) <= TOLERANCE for row in rows[: len(on_cpu)]):
        raise InputError(
            "The first seeds on the device did not finish, or disagree with the CPU's."
        )


def _apart(work: str, seeds: int, end: float, **environment: str) -> dict[str, Any]:
    line = [sys.executable, "-m", "benchmarks.accelerator", f"--work={work}", f"--only={seeds}"]
    options: dict[str, Any] = {"env": os.environ | environment, "cwd": timer.ROOT}
    try:
        printed = subprocess.check_output(line, timeout=end - time.monotonic(), **options)
    except subprocess.TimeoutExpired:
        return {"status": "out of time"}
    except subprocess.CalledProcessError:
        return {"status": "failed"}
    return {"status": "done", **json.loads(printed.splitlines()[-1])}


def _measure(work: str, seeds: int) -> dict[str, Any]:
    """The second run finds its programs and its base on disk, though it still traces."""
    (_, first), (accuracy, second) = (timer.call(WORK[work], seeds) for _ in range(2))
    return {
        "device": jax.devices()[0].device_kind,
        "first_seconds": first.seconds,
        "seconds": second.seconds,
        "accuracy": accuracy[: SEEDS[0]].tolist(),
    }


if __name__ == "__main__":
    command.launch(define, run, __doc__, name="benchmarks/accelerator.sh")
