"""The CSV files that hold the user's own names, written row by row."""

import contextlib
import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from patching_jax.files import cells
from patching_jax.files.rows import Records
from patching_jax.storage import atomic


@contextlib.contextmanager
def writing(path: Path, header: Sequence[str]) -> Iterator[Callable[[Iterable[Sequence]], None]]:
    """Yields a function that adds rows. The file appears only when the block ends well."""
    with (
        atomic.replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        plain = csv.writer(file, lineterminator="\n")
        # Before Python 3.13, a carriage return gets no quotes unless it is part of the line end.
        quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)

        def write(rows: Iterable[Sequence]) -> None:
            for row in rows:
                writer = quoting if any(isinstance(c, str) and "\r" in c for c in row) else plain
                writer.writerow(cells.guarded(c) if isinstance(c, str) else c for c in row)

        write([header])
        yield write


@contextlib.contextmanager
def predictions(
    path: Path, classes: Sequence[str], with_labels: bool, id_column: str | None = None
) -> Iterator[Callable[[Records, np.ndarray, np.ndarray], None]]:
    """Yields a function that adds rows, their probabilities and the base's, each `[n, c]`."""
    own = ["row", *["label"] * with_labels, "prediction", "base_prediction"]
    row, *rest = (name if name != id_column else f"_{name}" for name in own)
    keys = [id_column] if id_column else []
    names = np.array(classes, dtype=object)
    with writing(path, [row, *keys, *rest, *(f"p_{name}" for name in classes)]) as write:

        def add(rows: Records, probs: np.ndarray, base_probs: np.ndarray) -> None:
            shares = probs.T.astype(np.float64).round(6)
            answers = [names[probs.argmax(axis=1)], names[base_probs.argmax(axis=1)]]
            given = [rows.ids, *[rows.keys] * len(keys), *[rows.labels] * with_labels]
            columns = [*given, *answers, *shares]
            write(zip(*(column.tolist() for column in columns), strict=True))

        yield add
