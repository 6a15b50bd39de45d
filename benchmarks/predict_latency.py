"""What `Patcher.predict` costs, as a multiple of the base alone, on the paper's MNIST CNN.

    python benchmarks/predict_latency.py

Time does not depend on the values, so the weights are untrained and the images synthetic. The
base alone is the fastest of three ways to run it. All are timed in turn, from NumPy to NumPy.
"""

import time
from collections.abc import Callable, Mapping

import jax
import numpy as np
import pandas as pd
from absl import app, flags, logging

import patching_jax as pj
from patching_jax import backend
from patching_jax.networks import architectures

REPEATS = flags.DEFINE_integer("repeats", 20, "Timings of each call.", lower_bound=1)

CLASSES = 10
BLOCK_ROWS = 125

Predict = Callable[[np.ndarray], np.ndarray]


def images(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy copies `[n, 28, 28, 1]` of one pattern for each class, and their classes `[n]`."""
    rng = np.random.default_rng(0)
    patterns, labels = rng.random((CLASSES, 28, 28, 1)), rng.integers(CLASSES, size=rows)
    return (patterns[labels] + rng.normal(0, 0.1, (rows, 28, 28, 1))).astype(np.float32), labels


def contenders(x: np.ndarray, y: np.ndarray) -> tuple[dict[str, Predict], dict[str, Predict]]:
    """The ways to run the base alone, and the two patchers."""
    network = architectures.architecture("cnn").network(CLASSES)
    variables = jax.jit(network.init)(jax.random.key(0), x[:1])

    def classify(variables: dict, rows: jax.Array) -> jax.Array:
        return network.apply(variables, rows).argmax(1)

    plain, tuned = jax.jit(classify), backend.jit(classify)

    def in_blocks(rows: np.ndarray) -> np.ndarray:
        starts = range(0, len(rows), BLOCK_ROWS)
        return np.concatenate([tuned(variables, rows[i : i + BLOCK_ROWS]) for i in starts])

    base = pj.from_flax(network, variables, layer="pool1")
    idle = pj.Patcher(base).partial_fit(x, in_blocks(x))  # Labels that bear the base out.
    active = pj.Patcher(base).partial_fit(x, y)
    if idle.status().patched or not active.status().patched or active.score(x, y) < 0.95:
        raise RuntimeError("The patchers are not in the states that are to be timed.")
    alone = {
        "base, jax.jit": lambda rows: np.asarray(plain(variables, rows)),
        "base, tuned jit": lambda rows: np.asarray(tuned(variables, rows)),
        "base, tuned jit in blocks": in_blocks,
    }
    return alone, {"Patcher, no patch active": idle.predict, "Patcher, patched": active.predict}


def milliseconds(calls: Mapping[str, Predict], rows: np.ndarray, repeats: int) -> pd.DataFrame:
    """A column of timings for each call. A first round compiles, and is left out."""

    def once(call: Predict) -> float:
        start = time.perf_counter()
        call(rows)
        return 1000 * (time.perf_counter() - start)

    rounds = [{name: once(call) for name, call in calls.items()} for _ in range(repeats + 1)]
    return pd.DataFrame(rounds[1:])


def main(_: list[str]) -> None:
    x, y = images(1000)
    alone, patchers = contenders(x, y)
    for rows in (x, x[:1]):
        times = milliseconds(alone | patchers, rows, REPEATS.value)
        ratios = times.div(times[times[list(alone)].median().idxmin()], axis=0)
        table = {
            "median ms": times.median(),
            "median ratio": ratios.median(),
            "lower quartile": ratios.quantile(0.25),
            "upper quartile": ratios.quantile(0.75),
        }
        print(f"{len(rows):,} at a time\n{pd.DataFrame(table).round(2).to_string()}\n")


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
