"""A `Patcher` together with the stream that it is about to see."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from patching_jax.bases.protocol import Base
from patching_jax.cli import given, sequence
from patching_jax.cli.feed import Feed
from patching_jax.cli.settings import Settings
from patching_jax.core import progress
from patching_jax.core.classes import read_labels
from patching_jax.core.errors import InputError
from patching_jax.few_labels.state import REFERENCE_ROWS
from patching_jax.files import rows
from patching_jax.files.rows import Records
from patching_jax.files.stream import Stream
from patching_jax.patcher import file as patcher_file
from patching_jax.patcher.step import Receipt
from patching_jax.shell.plain import PlainPatcher

_ARGUMENTS = "class_weight", "feedback", "threshold", "positive", "maturity", "trained_until"
_WEIGHT = re.compile(r"""\s*(["']?)(?P<name>.+?)\1\s*[:=](?P<weight>[^:=]+)""")


@dataclasses.dataclass
class Session:
    """What a verb works with.

    Attributes:
        start: How many of the stream's first rows went into training the base.
        folds: Those rows in parts, each with a base that has not seen it.
        reconfigured: Whether flags have changed the patcher's arguments.
        reference: The patcher's sample of `--reference`.
    """

    settings: Settings
    patcher: PlainPatcher
    feed: Feed
    stream: Stream
    start: int = 0
    folds: Iterable[tuple[Base, Records]] = ()
    reconfigured: bool = False
    reference: Records | None = None

    @property
    def classes(self) -> list[str]:
        """The patcher's classes as files spell them."""
        return list(map(str, self.patcher.classes_.tolist()))

    def rows(self, batch: Records) -> Any:
        """`batch` as the base takes it."""
        return self.feed(batch.x, self.patcher.columns)

    def batches(self, size: int, label: str) -> Iterable[Records]:
        """The rows after the start, `size` at a time, under a progress bar with that `label`."""
        chunks, start, stop = self.stream.rows(), self.start, self.stream.size
        chunks = rows.at(chunks, np.arange(start, stop)) if start else chunks
        return progress.track(rows.batches(chunks, size), label, -(-(stop - start) // size))

    def deliver(self, batch: Records, observed: np.ndarray | None = None) -> Receipt:
        """Gives the patcher rows of the stream, with all that the file says of them."""
        times, weights = self.stream.times, self.stream.weights
        return self.patcher.deliver(
            self.rows(batch),
            batch.labels,
            batch.labelled,
            sample_weight=None if weights is None else weights[batch.ids],
            time=times and times.take(batch.ids),
            ids=batch.keys if self.stream.id_column else None,
            observed=observed,
        )

    def warm_up(self) -> None:
        """Gives the patcher the rows that trained its base."""
        base = self.patcher.base
        for other, part in self.folds:
            self.patcher.base = other
            self.deliver(part)
        self.patcher.base = base

    def configure(self) -> None:
        """Gives the patcher the arguments that flags name."""
        before = self.patcher.get_params()
        given = {n: value for n in _ARGUMENTS if (value := getattr(self.settings, n)) is not None}
        with contextlib.suppress(KeyError, ValueError):
            given["trained_until"] = float(given["trained_until"])
        if (text := given.get("class_weight", "balanced")) != "balanced":
            given["class_weight"] = None if text == "none" else _weights(text, self.patcher)
        self.reconfigured = self.patcher.configure(**given).get_params() != before

    def watch(self) -> None:
        """Gives the patcher `--trust_unlabelled` and `--reference`."""
        patcher, settings = self.patcher, self.settings
        if settings.trust_unlabelled is not None:
            patcher.configure(trust_unlabelled=settings.trust_unlabelled)
        if (path := settings.reference) is None:
            return
        own: dict[str, Any] = {"labels": (), "label_column": None, "id_column": self.feed.id_column}
        options = dataclasses.replace(settings.knowing(self.classes), **own)
        stream = self.feed.open(path, options, patcher.seed)
        count, random = min(stream.size, REFERENCE_ROWS), np.random.default_rng(patcher.seed)
        # Images are shuffled as they are listed, and slow to read.
        places = random.choice(stream.size if stream.table else count, count, replace=False)
        self.reference = sample = rows.take(stream.rows(), np.sort(places))
        labels = sample.labels if sample.labelled.all() else None
        keys = sample.keys if stream.id_column else None
        try:
            patcher.set_reference(self.rows(sample), labels, ids=keys)
        except InputError as error:
            raise InputError(f"--reference={path}: {error}") from error
        self.stream.notes.append(f"The reference is {sample.size:,} rows of {path.name}.")


def load(settings: Settings) -> PlainPatcher:
    """The stored patcher, on the base that the flags name or that the state tells of."""
    if (base := given.model(settings)) is None:
        meta = patcher_file.read(settings.state).meta
        base = given.stored(Feed.from_json(meta["repair"]["feed"])) if meta["repair"] else None
        if base is None and meta["base"] is None:
            raise InputError(f"{settings.state} does not hold its base. Name that with --model.")
    return PlainPatcher.load(settings.state, base)


def resume(settings: Settings, learning: bool = False) -> Session:
    """Carries on from the stored state.

    For `learning`, the rows are put in order. Otherwise they are observed, if a flag asks for that.
    """
    patcher = load(settings)
    if settings.method not in (None, patcher.method):
        raise InputError(
            f"{settings.state} follows the method {patcher.method}, not {settings.method}. "
            "Drop --method, or start a new --state."
        )
    seed, settings = patcher.seed if learning else None, settings.knowing(patcher.classes_.tolist())
    if patcher.reading:
        feed = Feed.from_json(patcher.reading["feed"])
        options = dataclasses.replace(settings, id_column=settings.id_column or feed.id_column)
        stream = feed.open(settings.stream, options, seed)
    else:  # The state was saved from Python.
        _, feed, stream = given.open_for_model(patcher.base, settings, seed, patcher.columns)
    session = Session(settings, patcher, feed, stream)
    stream.notes.insert(0, f"Carried on from {settings.state}.")
    for name in ("train", "classes", "feature_columns"):
        if getattr(settings, name):
            stream.notes.append(f"The state has settled that, so --{name} had no effect.")
    if stream.table:
        stream.column("id_column", settings.id_column, feed.id_column)
    if learning:
        given.refuse_guess(stream, session.classes)
        session.configure()
        confirming, observing = patcher.feedback == "corrections", patcher.observed_ is not None
        require_labels(stream, settings, confirming, observing or settings.observes)
        session.feed = sequence.arrange(stream, feed, settings, patcher.seed, confirming)
    elif given.is_wrong_guess(stream, session.classes):
        stream.drop_labels()
    session.watch()
    if settings.observes and not learning:
        told = len(patcher.events_)
        for batch in session.batches(256, "observing"):
            patcher.observe(session.rows(batch))
        stream.notes += dict.fromkeys(event.detail for event in patcher.events_[told:])
    return session


def require_labels(stream: Stream, settings: Settings, confirming: bool, observing: bool) -> None:
    """Refuses a stream that has nothing to learn from."""
    if stream.classes or (stream.label is not None if confirming else observing):
        return
    if settings.labels and stream.path == settings.stream:
        cause = f"None is filled in in --labels={settings.labels[0]}."
    elif stream.table is None:
        cause = "Put the images of each class into a folder with its name."
    elif stream.table.row_shape:
        cause = "They belong in an array named 'y' or 'labels'."
    elif stream.label is not None:
        cause = f"Its column {stream.table.names[stream.label]!r} is empty."
    else:
        label = getattr(stream.layout, "label", None)
        cause = f"It lacks the column {label!r}." if label else "See --label_column."
    raise InputError(
        f"{stream.path} has no labels. {cause} `predict` answers without any, and with a model "
        "and --reference, `repair` observes them."
    )


def _weights(text: str, patcher: PlainPatcher) -> dict[Any, float]:
    pairs = [_WEIGHT.fullmatch(pair) for pair in text.strip().strip("{}").split(",")]
    with contextlib.suppress(ValueError):
        weights = {pair["name"]: float(pair["weight"]) for pair in pairs if pair}
        if len(weights) == len(pairs):
            classes = read_labels(weights, patcher.classes_.tolist())
            return dict(zip(classes, weights.values(), strict=True))
    raise InputError(
        f"--class_weight must be balanced, none, or classes with their weights, each once, such "
        f"as fraud:20,ok:1, not {text!r}."
    )
