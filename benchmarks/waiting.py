"""Time what an engineer waits for, each time in a new process.

  start: a whole process that imports, learns 200 rows of 20 columns and predicts; then of 27.
  single_rows, many_classes: calls of a Patcher, without the imports.
  demo: the whole command.
  streams: `repair` on each table in --data_dir, and then the --rivals without imports or reading.
  long_files: `repair` on made-up streams of --rows rows and of ten times as many, and then
    `predict` on 500 rows.

Each work starts with an empty cache of compiled programs, and then runs again. waiting.csv is
written after each measurement.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import flags
from scipy.special import softmax

import patching_jax as pj
from benchmarks import timer
from patching_jax.cli import command
from patching_jax.core.errors import check_choice
from patching_jax.storage import atomic

# The features, the classes, the rows of a call, the calls that warm up, and those that are timed.
CALLS = {
    "single_rows": (512, 10, 1, 200, 1000),
    "many_classes": (2048, 1000, 100, 5, 30),
}
START = """
import sys, numpy as np, patching_jax as pj
from scipy.special import softmax

x = np.random.default_rng(0).normal(size=(200, int(sys.argv[1]))).astype("f")
patcher = pj.Patcher(pj.from_function(lambda x: (softmax(np.outer(x[:, 0], [-3, 3]), 1), x)))
print(patcher.partial_fit(x, x[:, 0] < 0).predict_proba(x).shape)
"""
WORKS = ("start", *CALLS, "demo", "streams", "long_files")


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_string("data_dir", None, "A folder of labelled tables in time order.", values)
    flags.DEFINE_list("streams", None, "Which of them, without endings; by default all.", values)
    flags.DEFINE_list("work", list(WORKS), "What to time.", values)
    flags.DEFINE_list("rivals", "lightgbm_10000", "Untuned methods of real_streams.", values)
    flags.DEFINE_integer("rows", 10_000, "The shorter of the long files.", 1000, None, values)
    flags.DEFINE_string("out", "out/waiting", "The folder for the results.", values)
    flags.DEFINE_multi_string("only", None, "One job here, and its file.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    """Measures, and prints the totals."""
    if values.only:
        job, *path = values.only
        return print(json.dumps(_rival(job, *path) if path else _calls(*CALLS[job])))
    for work in values.work:
        check_choice("work", work, WORKS)
    out, rows = command.output_directory(values.out), []
    for work in values.work:
        with tempfile.TemporaryDirectory() as folder:
            for cache in ("empty", "filled"):
                for program, case, cost in _measure(work, values, Path(folder)):
                    names = {"work": work, "cache": cache, "program": program, "case": case}
                    rows.append(names | cost._asdict())
                    print(rows[-1], flush=True)
                    atomic.write(
                        out / "waiting.csv", pd.DataFrame(rows).round(3).to_csv(index=False)
                    )
    totals = {"seconds": "sum", "cpu_seconds": "sum", "peak_mb": "max"}
    print(pd.DataFrame(rows).groupby(["work", "cache", "program"], sort=False).agg(totals).round(1))


def _measure(
    work: str, values: flags.FlagValues, scratch: Path
) -> Iterator[tuple[str, str, timer.Cost]]:
    from experiments import stream_protocol

    def job(*arguments: Any) -> timer.Cost:
        line = ["-m", "benchmarks.waiting", *(f"--only={one}" for one in arguments)]
        return timer.Cost(*json.loads(timer.python(line, scratch)[0]))

    def verb(*arguments: str) -> timer.Cost:
        out = f"--out={tempfile.mkdtemp(dir=scratch)}"
        return timer.python(["-m", "patching_jax", *arguments, out], scratch)[1]

    if work == "start":
        for columns in ("20", "27"):
            yield "ours", columns, timer.python(["-c", START, columns], scratch)[1]
    elif work == "streams":
        for name, path in stream_protocol.find(values.data_dir, values.streams).items():
            yield "ours", name, verb("repair", f"--stream={path.resolve()}")
            yield from ((rival, name, job(rival, path.resolve())) for rival in values.rivals)
    elif work == "long_files":
        train = f"--train={_turning(scratch / 'train.csv', 1000)}"
        for rows in (values.rows, 10 * values.rows):
            stream = f"--stream={_turning(scratch / 'stream.csv', rows)}"
            state = f"--state={tempfile.mkdtemp(dir=scratch)}/state"
            yield "ours", str(rows), verb("repair", train, stream, state, "--batch_size=1000")
        stream = f"--stream={_turning(scratch / 'stream.csv', 500)}"
        yield "ours", "predict", verb("predict", stream, state)
    else:
        yield "ours", "", verb(work) if work == "demo" else job(work)


def _calls(features: int, classes: int, size: int, warming: int, timed: int) -> timer.Cost:
    """`partial_fit` around a nearest-mean classifier whose classes have all been renamed."""
    random = np.random.default_rng(0)
    means = random.standard_normal((classes, features), np.float32) * 6 / features**0.5
    before = random.integers(classes, size=(warming + timed, size))
    x = means[before] + random.standard_normal((*before.shape, features), np.float32) * 0.4
    base = pj.from_function(lambda x: (softmax(x @ means.T - np.sum(means**2, 1) / 2, 1), x))
    patcher = pj.Patcher(base)

    def learn(calls: slice) -> None:
        for rows, labels in zip(x[calls], (before[calls] + 1) % classes, strict=True):
            patcher.partial_fit(rows, labels)

    learn(slice(warming))
    return timer.call(learn, slice(warming, None))[1]


def _rival(name: str, path: str) -> timer.Cost:
    from experiments import real_streams, stream_protocol

    method, stream = real_streams.METHODS["prompt"][name], stream_protocol.read(Path(path))
    __import__(method.needs)
    model, feedback = method.model(stream, 0), real_streams.FEEDBACK["prompt"]
    return timer.call(stream_protocol.follow, model, stream, feedback)[1]


def _turning(path: Path, rows: int) -> Path:
    """Writes eight columns, whose class is a side of a plane that turns slowly."""
    x, angle = np.random.default_rng(0).normal(size=(rows, 8)), np.arange(rows) / 20_000
    labels = x[:, 0] * np.cos(angle) + x[:, 1] * np.sin(angle) > 0
    np.savetxt(path, np.column_stack([x, labels]), "%.4g", ",")
    return path


if __name__ == "__main__":
    command.launch(define, run, __doc__, name="python -m benchmarks.waiting")
