"""The tables that the verbs write row by row, and those that come back to them."""

import contextlib
import csv
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from patching_jax.core.classes import read_labels
from patching_jax.core.errors import InputError
from patching_jax.files import cells, encode, formats
from patching_jax.files.options import Options
from patching_jax.files.rows import Records
from patching_jax.files.stream import Stream
from patching_jax.storage import atomic
from patching_jax.verdict.metrics import Metric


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
) -> Iterator[Callable[..., None]]:
    """Yields a function that adds rows, their `probs` `[n, c]`, answers and the base's `[n]`."""
    own = ["row", *["label"] * with_labels, "prediction", "base_prediction"]
    row, *rest = (name if name != id_column else f"_{name}" for name in own)
    keys = [id_column] if id_column else []
    names = np.array(classes, dtype=object)
    with writing(path, [row, *keys, *rest, *(f"p_{name}" for name in classes)]) as write:

        def add(rows: Records, probs: np.ndarray, *labels: np.ndarray) -> None:
            shares = probs.T.astype(np.float64).round(6)
            answers = [names[slots] for slots in labels]
            given = [rows.ids, *[rows.keys] * len(keys), *[rows.labels] * with_labels]
            columns = [*given, *answers, *shares]
            write(zip(*(column.tolist() for column in columns), strict=True))

        yield add


def to_label(path: Path, stream: Stream, ids: np.ndarray) -> None:
    """Writes the rows `ids` with their cells, if they are a table's, and an empty last column."""
    table, start = stream.table, 0
    if table is None or table.row_shape:  # An image's id is its path.
        names = [name for name in [stream.id_column] if name not in (None, "row")]
        found = {row: [row] * len(names) for row in ids.tolist()}
    else:
        kept = [index for index in range(len(table.names)) if index != stream.label]
        names, found = [table.names[index] for index in kept], {}
        for block, *_ in table.chunks():
            for row in ids[(start <= ids) & (ids < start + len(block))].tolist():
                found[row] = list(map(cells.text, block[row - start, kept].tolist()))
            start += len(block)
    first = next(name for n in itertools.count() if (name := "_" * n + "row") not in names)
    with writing(path, [first, *names, getattr(stream.layout, "label", None) or "label"]) as write:
        write([row, *found[row], ""] for row in ids.tolist())


def set_aside(path: Path) -> Path | None:
    """Renames an earlier sheet at `path` if someone has filled it in, and gives its new path."""
    if not path.is_file():
        return None
    lines = io.StringIO(path.read_text("utf-8", "replace"))
    with contextlib.suppress(csv.Error):
        if not any(row[-1] for row in list(csv.reader(lines))[1:] if row):
            return None
    free = (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(1))
    return path.rename(next(other for other in free if not other.exists()))


def served(
    paths: Sequence[Path], stream: Stream, classes: Sequence[str], metric: Metric
) -> pd.DataFrame:
    """From files like predictions.csv, by id or row: each slot's probability, and the `label`."""
    if not (stream.id_column or stream.table):
        raise InputError("For images, --served needs --id_column.")
    key, parts, columns = stream.id_column or "row", [], [f"p_{name}" for name in classes]
    for path in paths:
        table = formats.open_table(path, Options(), [key, "prediction"])
        index, answer = (table.find(name, "--served") for name in (key, "prediction"))
        own = table.matching(columns)
        if len(own) < 2 and (metric.top or metric.name in ("auc", "log_loss")):
            raise InputError(
                f"The {metric.title} needs p_CLASS for each class, which {path} lacks."
            )
        for chunk in table.chunks():
            names = read_labels(cells.names(chunk.cells[:, answer], nameless=()), classes)
            for row in np.flatnonzero((labels := pd.Index(classes).get_indexer(names)) < 0):
                fault = f"{chunk.cells[row, answer]!r} is none of the classes."
                raise table.refuse(chunk.places[row], answer, fault)
            probs = np.eye(len(classes))[labels] * (len(own) < 2)
            if len(own) > 1:
                given = encode.numbers(table, chunk, list(own.values()))
                probs[:, np.isin(columns, list(own))] = given
            parts.append(pd.DataFrame(probs, encode.ids(table, chunk, index)).assign(label=labels))
    if not parts:
        raise InputError(f"--served={paths[0]} has no rows.")
    found = pd.concat(parts).fillna(0)
    return found[~found.index.duplicated()]


def ids(path: Path, column: str, encoding: str | None) -> list[str]:
    """The distinct ids in `column` of a table, or in a list with one on each line."""
    options: dict[str, Any] = {"encoding": encoding, "decimal": "."}
    table = formats.open_table(path, Options(**options), [column])
    if len(table.names) == 1 and table.first(column) is None:
        table, column = formats.open_table(path, Options(header=False, **options)), "0"
    index = table.find(column, "--id_column")
    return list({key: None for chunk in table.chunks() for key in encode.ids(table, chunk, index)})
