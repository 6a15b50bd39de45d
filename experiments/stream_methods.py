"""`auto` and its rivals on a real stream. The rivals' libraries are no requirement of ours."""

import contextlib
import io
import tempfile
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier

import patching_jax as pj
from experiments import stream_protocol
from experiments.stream_protocol import BATCH_SIZE, TUNING_SHARE, Feedback, Stream
from patching_jax.cli import main
from patching_jax.studies import guests

LIGHTGBM: dict[str, Any] = {
    "n_estimators": 60,
    "learning_rate": 0.12,
    "max_bin": 63,
    "min_child_samples": 10,
    "colsample_bytree": 0.5,
    "reg_lambda": 1.0,
}
REFITS, WINDOWS = 40, (10_000, 3000, 1000, 300)


def repair(stream: Stream, seed: int) -> np.ndarray:
    """The answers `[n - start, classes]` of the verb `repair`, given the file and no model."""
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        given = {"stream": stream.path, "batch_size": BATCH_SIZE, "seed": seed, "out": out}
        main.main(["repair", *(f"--{flag}={value}" for flag, value in given.items())])
        answers = pd.read_csv(f"{out}/predictions.csv", index_col="row", low_memory=False)
    columns = [f"p_{name}" for name in stream.classes]
    return answers.loc[stream.x.index[stream.start :], columns].to_numpy()


class Previous:
    """Answers a batch with the last label before it."""

    def __init__(self, stream: Stream, seed: int) -> None:
        self._certain, self._last = np.eye(len(stream.classes)), 0

    def predict(self, x: pd.DataFrame) -> np.ndarray:
        return self._certain[np.full(len(x), self._last)]

    def learn(self, x: pd.DataFrame, y: np.ndarray) -> None:
        self._last = y[x.index.argmax()]


class Frozen:
    """LightGBM, fitted to the start of the stream and never again. All seeds share it."""

    def __init__(self, stream: Stream, seed: int) -> None:
        self._classes, self._seed = len(stream.classes), seed
        self._model: Any = None

    def predict(self, x: pd.DataFrame) -> np.ndarray:
        probs = np.zeros((len(x), self._classes))
        probs[:, self._model.classes_] = self._model.predict_proba(x)
        return probs

    def learn(self, x: pd.DataFrame, y: np.ndarray) -> None:
        if self._model is None:
            self._model = _lightgbm(x, y)


class Refitted(Frozen):
    """LightGBM, refitted at even steps to the newest `window` rows that have a label."""

    def __init__(self, stream: Stream, seed: int, window: int) -> None:
        super().__init__(stream, seed)
        self._window = window
        self._period, self._answered = max(len(stream.batches) // REFITS, 1), 0
        self._x, self._labels = stream.x, pd.Series(dtype=int)

    def predict(self, x: pd.DataFrame) -> np.ndarray:
        if self._answered % self._period == 0:
            known = self._x.loc[self._labels.index]
            self._model = _lightgbm(known, self._labels.to_numpy(), self._seed)
        self._answered += 1
        return super().predict(x)

    def learn(self, x: pd.DataFrame, y: np.ndarray) -> None:
        self._labels = pd.concat([self._labels, pd.Series(y, x.index)]).sort_index()
        self._labels = self._labels.tail(self._window)


def best_window(stream: Stream, seed: int, feedback: Feedback) -> int:
    """The most accurate of `WINDOWS` on the tuning share. A tie goes to the larger."""

    def accuracy(window: int) -> float:
        probs = stream_protocol.follow(
            Refitted(stream, seed, window), stream, feedback, TUNING_SHARE
        )
        return stream_protocol.scores(stream, probs, until=TUNING_SHARE)["accuracy"]

    # A window that is not yet full by then ties with the largest.
    smaller = (window for window in WINDOWS[1:] if window < TUNING_SHARE * len(stream.y))
    return max([WINDOWS[0], *smaller], key=accuracy)


class Patched(Frozen):
    """`auto` around the frozen LightGBM. It is told when each labelled row was answered."""

    def learn(self, x: pd.DataFrame, y: np.ndarray) -> None:
        if self._model is None:
            self._model = pj.Patcher(pj.from_sklearn(_lightgbm(x, y)), seed=self._seed)
        else:
            self._model.partial_fit(x, y, time=x.index.to_numpy())


def adaptive_forest(stream: Stream, seed: int) -> guests.River:
    """River's `ARFClassifier`, with its defaults."""
    from river import forest

    nominal = list(stream.x.select_dtypes("category"))
    return guests.River(forest.ARFClassifier(nominal_attributes=nominal), len(stream.classes), seed)


class Moa:
    """The classifier `kind` of MOA, through CapyMOA, with its defaults but for `options`."""

    def __init__(self, kind: str, stream: Stream, seed: int, **options: Any) -> None:
        from capymoa import classifier
        from capymoa.stream import Schema

        self._nominal = list(stream.x.select_dtypes("category"))
        self._classes = len(stream.classes)
        # SAM-kNN crashes on an empty cell, so it gets the column's mean over the start.
        means = stream.x[: stream.start].mean(numeric_only=True).fillna(0)
        self._fill = means.to_dict() if kind == "SAMkNN" else {}
        sizes = {name: len(stream.x[name].cat.categories) for name in self._nominal}
        codes = {k: list(map(str, range(n))) for k, n in (sizes | {"y": self._classes}).items()}
        self._schema = Schema.from_custom([*stream.x.columns, "y"], "y", codes)
        self._model = getattr(classifier, kind)(self._schema, random_seed=seed, **options)

    def predict(self, x: pd.DataFrame) -> np.ndarray:
        from capymoa.core import Instance

        rows = (Instance.from_array(self._schema, row) for row in self._numbers(x))
        undecided = np.full(self._classes, 1 / self._classes)
        return np.array(
            [undecided if p is None else p for p in map(self._model.predict_proba, rows)]
        )

    def learn(self, x: pd.DataFrame, y: np.ndarray) -> None:
        from capymoa.core import LabeledInstance

        for row, label in zip(self._numbers(x), y.tolist(), strict=True):
            self._model.train(LabeledInstance.from_array(self._schema, row, label))

    def _numbers(self, x: pd.DataFrame) -> np.ndarray:
        codes = {name: x[name].cat.codes for name in self._nominal}
        return np.ascontiguousarray(x.assign(**codes).fillna(self._fill), float)


def _lightgbm(x: pd.DataFrame, y: np.ndarray, seed: int = 0) -> Any:
    from lightgbm import LGBMClassifier

    if len(set(y)) == 1:  # A base needs two outputs, so a second class gets no weight.
        return DummyClassifier().fit(x.iloc[[0, 0]], [y[0], int(y[0] == 0)], [1, 0])
    return LGBMClassifier(**LIGHTGBM, random_state=seed, n_jobs=1, verbose=-1).fit(x, y)
