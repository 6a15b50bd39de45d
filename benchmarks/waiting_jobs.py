"""The programs that `benchmarks.waiting` times, each in a process of its own.

    python benchmarks/waiting_jobs.py JOB [ARGUMENT ...]

Those that use patching-jax keep to what version 0.1 offered, so that either version can run them.
Each prints one line of JSON, with its accuracy and the seconds of the part that counts.
"""

import contextlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Figures = dict[str, float]


def first_fit() -> Figures:
    """The first call, on 100 rows of 512 features, with the imports that it needs."""
    patcher, x, y = _drifted(512, 10, 100)
    with _timed() as figures:
        patcher.partial_fit(x, y)
    return figures


def single_rows() -> Figures:
    """1,000 calls with a row of 512 features each, once all is compiled."""
    patcher, x, y = _drifted(512, 10, 2200)
    for row in range(200):
        patcher.partial_fit(x[row : row + 1], y[row : row + 1])
    with _timed() as figures:
        for row in range(200, 1200):
            patcher.partial_fit(x[row : row + 1], y[row : row + 1])
    return figures | {"accuracy": 100 * patcher.score(x[1200:], y[1200:])}


def many_classes() -> Figures:
    """30 batches of 100 rows with 1,000 classes and 2,048 features, once all is compiled."""
    patcher, x, y = _drifted(2048, 1000, 4500)
    for first in range(0, 500, 100):
        patcher.partial_fit(x[first : first + 100], y[first : first + 100])
    with _timed() as figures:
        for first in range(500, 3500, 100):
            patcher.partial_fit(x[first : first + 100], y[first : first + 100])
    return figures | {"accuracy": 100 * patcher.score(x[3500:], y[3500:])}


def rival(name: str, path: str) -> Figures:
    """A rival on a stream. Only its own work counts: neither imports nor reading the file."""
    from experiments import real_streams, stream_protocol

    stream = stream_protocol.read(Path(path))
    method = real_streams.METHODS["prompt"][name]
    assert method.model and method.needs
    __import__(method.needs)
    with _timed() as figures:
        model = method.model(stream, 0)
        probs = stream_protocol.follow(model, stream, real_streams.FEEDBACK["prompt"])
    labels = stream.y[stream.start :]
    right = (probs.argmax(1) == labels)[labels != stream_protocol.UNLABELLED]
    return figures | {"accuracy": 100 * right.mean()}


def _drifted(features: int, classes: int, rows: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """A patcher around a nearest-mean classifier, and rows whose classes have all been renamed."""
    import patching_jax as pj

    random = np.random.default_rng(0)
    means = random.standard_normal((classes, features), np.float32) * 6 / features**0.5
    before = random.integers(classes, size=rows)
    x = means[before] + random.standard_normal((rows, features), np.float32) * 0.4

    def model(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = x @ means.T - np.sum(means**2, 1) / 2
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True), x

    return pj.Patcher(pj.from_function(model)), x, (before + 1) % classes


@contextlib.contextmanager
def _timed() -> Iterator[Figures]:
    figures: Figures = {}
    clock, cpu = time.perf_counter(), time.process_time()
    yield figures
    figures.update(seconds=time.perf_counter() - clock, cpu_seconds=time.process_time() - cpu)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
