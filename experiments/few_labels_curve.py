"""Accuracy against the number of labels, by calls that version 0.1 of the package has too.

Run as a script with that version on the path, it answers each file name on its input with figures.
"""

import functools
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import patching_jax as pj

LABELS = (10, 30, 100, 300)


def patcher(outputs: int, seed: int, **options: Any) -> pj.Patcher:
    """A new one, for rows that hold the base's probabilities and then its features."""
    base = pj.from_function(lambda rows: np.split(rows, [outputs], axis=1))
    return pj.Patcher(base, list(range(outputs)), seed=seed, **options)


def curves(
    method: str,
    start: Callable[[], pj.Patcher],
    pool: Sequence[np.ndarray],
    test: Sequence[np.ndarray],
) -> Iterator[tuple[str, str, float]]:
    """The accuracy on `test` after each of four calls with labels from `pool`, in two ways."""
    x, y = pool
    for way in ("random", "query"):
        model, left = start(), np.arange(len(y))
        for total, count in zip(LABELS, np.diff((0, *LABELS)).tolist(), strict=True):
            picks = model.query(x[left], count) if way == "query" else np.arange(count)
            model.partial_fit(x[left[picks]], y[left[picks]])
            left = np.delete(left, picks)
            yield f"{method}, {way}", str(total), 100 * model.score(*test)


if __name__ == "__main__":
    for line in sys.stdin:
        with np.load(line.rstrip("\n")) as split:
            outputs, seed, *rows = split.values()
        new = functools.partial(patcher, int(outputs), int(seed))
        figures = curves(f"version {pj.__version__}", new, rows[:2], rows[2:])
        print(json.dumps(list(figures)), flush=True)
