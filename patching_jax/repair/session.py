"""A `Patcher` together with the stream that it is about to see, from a state or from nothing."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from patching_jax.bases.protocol import Base
from patching_jax.errors import InputError, check_choice
from patching_jax.files import formats
from patching_jax.files.schema import Schema
from patching_jax.files.stream import Stream, open_rows
from patching_jax.files.table import positions
from patching_jax.methods import FOR_PATCHER
from patching_jax.patcher import file as patcher_file
from patching_jax.repair import given, trained
from patching_jax.repair.feed import Feed
from patching_jax.repair.patcher import FilePatcher
from patching_jax.repair.settings import Settings

_START_SHARE = 10


@dataclasses.dataclass(frozen=True)
class Session:
    """What a verb works with.

    Attributes:
        patcher: The model.
        stream: The file that `--stream` names.
        origin: Where the base or the state came from, as a sentence.
        notes: What the user should know besides.
        start: How many of the stream's first rows went into training the base.
    """

    patcher: FilePatcher
    stream: Stream
    origin: str
    notes: tuple[str, ...]
    start: int = 0


def begin(settings: Settings) -> Session:
    """Starts a new state on the user's model, on its stored outputs, or on a base trained here."""
    check_choice("method", settings.method or "auto", FOR_PATCHER)
    _spare_history(settings.state)
    if settings.model:
        if settings.train:
            raise InputError("--train is for when there is no --model. Give one of the two.")
        model = given.load_model(settings.model, settings.layer)
        feed, stream = given.open_for_model(model, settings, settings.seed)
        return _on_given(model, feed, stream, settings, f"The base is {settings.model.name}.")
    first = settings.train or settings.stream
    if formats.holds_images(first):
        size = settings.image_size or trained.IMAGE_SIZES[settings.backbone]
        source = Feed((size, size, 3)).open(first, settings.options, settings.seed)
    else:
        source = open_rows(first, settings.options, settings.feature_columns or None)
    feed = Feed(source.layout)
    if isinstance(source.layout, Schema) and source.layout.base_classes:
        if settings.train:
            raise InputError(f"{first} holds a model's probabilities, so it cannot be --train.")
        origin = f"The base's features and probabilities are read from {first.name}."
        return _on_given(given.precomputed(source.layout), feed, source, settings, origin)
    return _on_trained(feed, source, settings)


def resume(settings: Settings, shuffle: bool = False) -> Session:
    """Carries on from the stored state. `shuffle` is for learning from images."""
    model = given.load_model(settings.model, settings.layer) if settings.model else None
    patcher = FilePatcher.load(settings.state, model)
    if settings.method not in (None, patcher.method):
        raise InputError(
            f"{settings.state} follows the method {patcher.method}, not {settings.method}. "
            "Drop --method, or start a new --state."
        )
    seed = patcher.seed if shuffle else None
    if feed := patcher.stored_feed:
        stream = feed.open(settings.stream, settings.options, seed)
    else:  # The state was saved from Python.
        assert model
        feed, stream = given.open_for_model(model, settings, seed, patcher.columns)
    patcher.feed, notes = feed, list(stream.notes)
    unused = [
        f"--{flag}" for flag in ("train", "classes", "feature_columns") if getattr(settings, flag)
    ]
    if unused:
        notes.append(f"The state has settled that, so {' and '.join(unused)} had no effect.")
    if stream.digest in patcher.followed:
        notes.append("The state has learned from these very rows, so its accuracy is flattered.")
    return Session(patcher, stream, f"Carried on from {settings.state}.", tuple(notes))


def require_labels(stream: Stream) -> None:
    """Refuses a stream that has nothing to learn from."""
    if stream.classes:
        return
    if stream.table is None:
        cause = "Put the images of each class into a folder with its name."
    elif stream.table.row_shape:
        cause = "They belong in an array named 'y' or 'labels'."
    elif stream.label is not None:
        cause = f"Its column {stream.table.names[stream.label]!r} is empty."
    else:
        label = stream.layout.label if isinstance(stream.layout, Schema) else None
        cause = f"It lacks the column {label!r}." if label else "See --label_column."
    raise InputError(f"{stream.path} has no labels. {cause} `predict` answers without any.")


def _spare_history(path: Path) -> None:
    """Refuses to replace a state that one command could not make again."""
    if (
        path.exists()
        and len((patcher_file.read(path).meta["repair"] or {}).get("followed", ())) != 1
    ):
        raise InputError(
            f"{path} holds more than one run can make, and would be replaced. Carry it on "
            f"with --state={path}, or name another --out."
        )


def _on_given(base: Base, feed: Feed, stream: Stream, settings: Settings, origin: str) -> Session:
    require_labels(stream)
    _, probs = base.encode(feed(next(stream.rows()).x[:1]))
    count = np.shape(probs)[1]
    stored = stream.layout.base_classes if isinstance(stream.layout, Schema) else ()
    named = settings.classes or (stored if stored != positions(count) else ())
    classes, assumed = given.name_outputs(count, named, stream)
    notes = [*stream.notes, assumed]
    if not set(classes) & set(stream.classes):
        notes.append("No label of the stream is among the base's classes. Check --classes.")
    patcher = _patcher(base, classes, feed, settings)
    return Session(patcher, stream, origin, tuple(filter(None, notes)))


def _on_trained(feed: Feed, source: Stream, settings: Settings) -> Session:
    if settings.classes:
        raise InputError("--classes names the outputs of a --model, and none is given.")
    stream = (
        feed.open(settings.stream, settings.options, settings.seed) if settings.train else source
    )
    require_labels(source)
    require_labels(stream)
    count = source.size if settings.train else source.size // _START_SHARE
    if not count:
        raise InputError(
            f"{source.path} has {source.size} rows, too few to train a base on a tenth of them. "
            "Give --train or --model."
        )
    made = trained.train(source, count, settings)
    patcher = _patcher(made.base, made.classes, feed, settings)
    notes = list(dict.fromkeys([*source.notes, *stream.notes]))
    if len(set(made.sample.labels)) == 1:
        notes.append(
            f"The base saw only the class {made.classes[0]!r}. Is the file sorted by class?"
        )
    origin = f"A base was trained on {made.sample.size:,} labels from"
    if settings.train:  # Its rows need not be in the order of time, so they are no stream.
        return Session(patcher, stream, f"{origin} {source.path.name}.", tuple(notes))
    trained.warm_up(patcher, made)
    origin += f" the first {count:,} rows, which are not scored."
    return Session(patcher, stream, origin, tuple(notes), count)


def _patcher(base: Base, classes: Sequence[str], feed: Feed, settings: Settings) -> FilePatcher:
    patcher = FilePatcher(
        base, list(classes), settings.method or "auto", settings.seed, columns=feed.columns
    )
    patcher.feed = feed
    return patcher
