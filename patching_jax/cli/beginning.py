"""A new state: on the user's model, on its stored outputs, or on a base that is trained here."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from patching_jax.bases.protocol import Base
from patching_jax.cli import given, sequence
from patching_jax.cli.feed import Feed
from patching_jax.cli.session import Session, require_labels
from patching_jax.cli.settings import Settings
from patching_jax.core import progress
from patching_jax.core.classes import in_order, to_slots
from patching_jax.core.errors import InputError, check_choice
from patching_jax.files import formats, one_hot, rows
from patching_jax.files.gaps import Gaps
from patching_jax.files.stream import Stream, open_rows
from patching_jax.methods import FOR_PATCHER
from patching_jax.patcher import file as patcher_file
from patching_jax.shell.plain import PlainPatcher

_IMAGE_SIZES = {"resnet18": 160, "none": 32}
_START_SHARE, _FOLDS, _BLOCK_ROWS = 10, 4, 64
_MOST_ROWS, _MOST_CELLS = 10_000, 2**23  # A longer start is sampled, to spare memory.


def begin(settings: Settings) -> Session:
    """Starts a new state, unless that would replace one that one command could not make again."""
    check_choice("method", settings.method or "auto", FOR_PATCHER)
    if (path := settings.state).exists():
        reading = patcher_file.read(path).meta["repair"] or {}
        if len(reading.get("followed", ())) != 1:
            raise InputError(
                f"{path} holds more than one run can make, and would be replaced. Carry it on "
                f"with --state={path}, or name another --out."
            )
    model = given.model(settings)
    for_model = functools.partial(given.open_for_model, model, seed=settings.seed)
    reopen: Any = for_model if model else _open
    base, feed, stream = opened = reopen(settings)
    if base is None:
        session = _on_trained(feed, stream, settings)
    elif settings.train:
        raise InputError("--train is for when there is no model, and no file of its probabilities.")
    else:
        classes, stream = given.with_classes(opened, settings, reopen)
        origin = settings.model.name if settings.model else f"the scores in {stream.path.name}"
        stream.notes.insert(0, f"The base is {origin}.")
        session = _session(settings, base, classes, _ready(feed, stream, settings), stream)
    session.watch()
    return session


def _open(settings: Settings) -> tuple[Base | None, Feed, Stream]:
    """The first file where no model is given, and the base if that file holds its outputs."""
    path = settings.train or settings.stream
    options = dataclasses.replace(settings, labels=()) if settings.train else settings
    if formats.holds_images(path):
        size = settings.image_size or _IMAGE_SIZES[settings.backbone]
        source = Feed((size, size, 3)).open(path, options, settings.seed)
    else:
        source = open_rows(path, options, settings.feature_columns or None, reading="gaps")
    feed = Feed(source.layout, levels=source.levels)
    return given.stored(feed), feed, source


def _ready(feed: Feed, stream: Stream, settings: Settings) -> Feed:
    confirming = settings.feedback == "corrections"
    if stream.table:
        stream.column("id_column", settings.id_column)
    require_labels(stream, settings, confirming, settings.observes)
    return sequence.arrange(stream, feed, settings, settings.seed, confirming)


def _session(
    settings: Settings, base: Base, classes: Sequence[str], feed: Feed, stream: Stream
) -> Session:
    columns = base.columns or feed.columns
    patcher = PlainPatcher(base, list(classes), settings.method or "auto", settings.seed, columns)
    session = Session(settings, patcher, feed, stream)
    session.configure()
    return session


def _on_trained(feed: Feed, source: Stream, settings: Settings) -> Session:
    """Trains a base on `source`: all of `--train`, or the start of the stream."""
    if settings.classes:
        raise InputError("--classes names the outputs of a --model, and none is given.")
    stream, count = source, source.size if settings.train else source.size // _START_SHARE
    if settings.train:
        stream = feed.open(settings.stream, settings.knowing(source.classes), settings.seed)
    elif settings.feedback == "corrections" and source.labelled < source.size:
        raise InputError(
            "With --feedback=corrections, a row without a label confirms a model's answer, and "
            "there is no model yet. Give --model, --train or an earlier --state."
        )
    require_labels(source, settings, False, False)
    feed = _ready(feed, stream, settings)
    sample, classes, without = _trainer(feed, source, count, stream, settings)
    where = source.path.name if settings.train else f"the first {count:,} rows (not scored)"
    notes = [f"A base was trained on {sample.size:,} labels from {where}."]
    if len(set(sample.labels)) == 1:
        notes.append(f"The base saw only the class {classes[0]!r}. Is the file sorted by class?")
    stream.notes = list(dict.fromkeys([*notes, *source.notes, *stream.notes]))
    base = without(np.arange(0))
    session = _session(settings, base, classes, feed, stream)
    if not settings.train:  # Other rows need not be in the order of time, so they are no stream.
        session.start, small = count, feed.schema or settings.backbone == "none"
        # The base is nearly always right on its own rows, so its first real errors would look like
        # drift. Each fold is answered by a base that has not seen it, with the same features.
        folds = np.array_split(np.arange(sample.size), _FOLDS)
        usable = folds if small and sample.size >= _FOLDS else ()
        session.folds = ((without(fold), sample.take(fold)) for fold in usable)
    return session


def _trainer(
    feed: Feed, source: Stream, count: int, stream: Stream, settings: Settings
) -> tuple[rows.Records, list[str], Callable[[np.ndarray], Base]]:
    """A sample of the first `count` rows, its classes, and what trains a base without some."""
    from patching_jax.bases import own, resnet  # Flax is slow to import.

    if not count:
        raise InputError(
            f"{source.path} has {source.size} rows, too few to train a base on a tenth of them. "
            "Give --train or --model."
        )
    schema, seed = feed.schema, settings.seed
    backbone = None if schema or settings.backbone == "none" else resnet.resnet18(layer="pool")
    width = math.prod(next(source.rows()).x.shape[1:])
    categories = schema.categories if schema else (None,) * width
    most = _MOST_ROWS if backbone else min(_MOST_ROWS, _MOST_CELLS // one_hot.width(categories))
    share, weights = most / max(count * source.labelled / source.size, 1), source.weights
    drawn = np.flatnonzero(np.random.default_rng(seed).random(count) < share)
    usable = (
        part.take(part.labelled & (weights is None or weights[part.ids] > 0))
        for part in rows.at(source.rows(), drawn)
    )
    parts = progress.track(rows.batches(usable, _BLOCK_ROWS), "reading rows for the base")
    held = [part._replace(x=backbone.encode(part.x)[0]) if backbone else part for part in parts]
    if not held:
        raise InputError(
            f"None of the first {count:,} rows of {source.path} has a label, so no base can be "
            "trained. Give labelled rows with --train, or a model with --model."
        )
    sample = rows.join(held)
    classes = in_order(sample.labels)
    # A base needs two outputs. If a rare class is yet to come, it gets one that is never right.
    classes += [name for name in source.classes if name not in classes][: max(2 - len(classes), 0)]
    if len(classes) < 2:
        raise InputError(f"Every label of {source.path} is {classes[0]!r}. A base needs two.")
    labels, _ = to_slots(sample.labels.tolist(), classes)
    gaps = Gaps.of(schema.columns, source.gaps | stream.gaps) if schema else None

    def without(left_out: np.ndarray) -> Base:
        if backbone:
            return own.train_head(sample.x, labels, len(classes), seed, settings.layer)
        mask = np.isin(np.arange(sample.size), left_out, invert=True)
        return own.train_small(sample.x, categories, labels, len(classes), seed, mask, gaps)

    return sample, classes, without
