"""Test-then-train on a real stream: which rows start a method, and when each label reaches it."""

import dataclasses
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from experiments import harness
from patching_jax.core.errors import InputError
from patching_jax.files import rows
from patching_jax.files.options import Options
from patching_jax.files.schema import Schema
from patching_jax.files.stream import open_rows
from patching_jax.verdict.metrics import LEAST_PROBABILITY

BATCH_SIZE = 50
UNLABELLED = -1
TUNING_SHARE = 0.4  # The start of a stream, on which settings may be chosen.
_TABLE = re.compile(r"([^.].*)\.(csv|tsv|data|arff|parquet|npz)(\.gz)?", re.IGNORECASE)


class Stream(NamedTuple):
    """A table in time order.

    Attributes:
        path: Its file.
        x: Numbers, NaN where a cell is empty, and categories. The index counts the rows.
        y: `[n]`, indices into `classes`, or `UNLABELLED`.
        classes: The labels as the file spells them, sorted.
    """

    path: Path
    x: pd.DataFrame
    y: np.ndarray
    classes: tuple[str, ...]

    @property
    def start(self) -> int:
        """How many rows start a method, as in `repair`. They are not scored."""
        return len(self.y) // 10

    @property
    def batches(self) -> list[np.ndarray]:
        """The rows of each batch after the start."""
        later = np.arange(self.start, len(self.y))
        return np.split(later, np.arange(BATCH_SIZE, len(later), BATCH_SIZE))


class Feedback(NamedTuple):
    """The share of the rows that get a label, and the range of its delay in batches."""

    share: float
    soonest: int
    latest: int


def find(data_dir: str | None, names: Sequence[str] | None = None) -> dict[str, Path]:
    """The tables in a folder, or those of these `names`, by their names without endings."""
    if not data_dir:
        raise InputError("Name the folder of streams with --data_dir.")
    paths: dict[str, Path] = {}
    for path in sorted(Path(data_dir).expanduser().iterdir()):
        if (match := _TABLE.fullmatch(path.name)) and paths.setdefault(match[1], path) != path:
            raise InputError(f"{paths[match[1]]} and {path} share a name. Rename one.")
    if not paths:
        raise InputError(f"{data_dir} holds no CSV, TSV, ARFF, Parquet or NPZ file.")
    return {name: paths[name] for name in harness.chosen("stream", names or paths, paths)}


def digest(path: Path) -> str:
    """A hash of the file."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read(path: Path) -> Stream:
    """Reads the columns that `repair` would, but leaves empty numbers for each rival to handle."""
    schema = open_rows(path, Options()).layout
    assert isinstance(schema, Schema)
    unfilled = tuple(column._replace(fill=np.nan) for column in schema.columns)
    source = open_rows(path, Options(), dataclasses.replace(schema, columns=unfilled))
    whole = rows.join(list(source.rows()))
    if len(source.classes) < 2 or not whole.labelled[: whole.size // 10].any():
        raise InputError(f"{path} needs two classes, and a label in its first tenth.")
    # LightGBM refuses some characters in the names of columns.
    kinds = {f"x{i}": float if c is None else "category" for i, c in enumerate(schema.categories)}
    x = pd.DataFrame(whole.x.reshape(whole.size, -1), columns=list(kinds)).astype(kinds)
    classes = tuple(sorted(source.classes))
    return Stream(path, x, pd.Index(classes).get_indexer(whole.labels), classes)


def follow(model: Any, stream: Stream, feedback: Feedback, share: float = 1) -> np.ndarray:
    """The answers of a new `model` to the batches that begin in the first `share` of `stream`.

    The model has `predict(x)` and `learn(x, y)`. Labels and their delays are drawn once and for
    all, so every method and seed gets the same. Those that come together come newest batch first.
    """
    random, later = np.random.default_rng(0), stream.y[stream.start :]
    given = (random.random(len(later)) < feedback.share) & (later != UNLABELLED)
    drawn = random.integers(feedback.soonest, feedback.latest + 1, len(later))
    answered = np.arange(len(later)) // BATCH_SIZE
    due = np.where(given, answered + drawn, -1)
    (first,) = np.nonzero(stream.y[: stream.start] != UNLABELLED)
    model.learn(stream.x.iloc[first], stream.y[first])
    answers = []
    for time, batch in enumerate(b for b in stream.batches if b[0] < int(share * len(stream.y))):
        answers.append(model.predict(stream.x.take(batch)))
        if (come := np.flatnonzero(due == time)).size:
            come = stream.start + come[np.argsort(-answered[come], kind="stable")]
            model.learn(stream.x.take(come), stream.y[come])
    return np.concatenate(answers)


def scores(
    stream: Stream, probs: np.ndarray, since: float = 0, until: float = 1
) -> dict[str, float]:
    """The scores of the answers `probs` that `follow` gave, between two shares of the stream."""
    place = stream.start + np.arange(len(probs))
    first, end = int(since * len(stream.y)), int(until * len(stream.y))
    scored = (stream.y[place] != UNLABELLED) & (first <= place) & (place < end)
    y, probs = stream.y[place[scored]], probs[scored]
    two = probs.shape[1] == len(set(y)) == 2
    return {
        "accuracy": 100 * np.mean(probs.argmax(1) == y),
        "log_loss": -np.log(probs[np.arange(len(y)), y].clip(LEAST_PROBABILITY)).mean(),
        "auc": 100 * roc_auc_score(y, probs[:, 1]) if two else np.nan,
    }
