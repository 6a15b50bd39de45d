"""A base that the user brings, as a model or as its outputs, and the first file that it meets."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from patching_jax.bases import encoding, further
from patching_jax.bases.function_base import FunctionBase, from_function
from patching_jax.bases.protocol import FEATURES, Base
from patching_jax.bases.scores import from_scores
from patching_jax.cli import models
from patching_jax.cli.feed import Feed
from patching_jax.cli.settings import Settings
from patching_jax.core import validation
from patching_jax.core.classes import in_order, read_labels
from patching_jax.core.errors import InputError
from patching_jax.files import cells, formats, schema
from patching_jax.files.stream import Stream, open_rows, open_table
from patching_jax.files.table import LABEL_NAMES, positions

_FREE_IMAGE_SIZE = 224


def model(settings: Settings, load: Callable = models.load) -> Any:
    """The base that `--model` or `--score_columns` names, if any."""
    if settings.model and settings.score_columns:
        raise InputError("--score_columns stands in for --model. Give one of the two.")
    if settings.score_columns:
        return from_scores(settings.score_columns)
    return load(settings.model, settings.layer) if settings.model else None


def stored(feed: Feed) -> Base | None:
    """The base whose answers are in the rows themselves, if they are."""
    if feed.schema and (count := len(feed.schema.base_classes)):
        return from_function(lambda x: (x[:, -count:], x[:, :-count]))
    return from_scores(feed.score_columns) if feed.score_columns else None


def open_for_model(
    model: Base, settings: Settings, seed: int | None, columns: Sequence[str] | None = None
) -> tuple[Base, Feed, Stream]:
    """Opens the first stream that `model` sees, which then also takes any further `columns`."""
    if formats.holds_images(settings.stream):
        feed = _image_feed(model, settings)
        stream = feed.open(settings.stream, settings, seed)
        if feed.pixels:
            stream.notes.append(f"Scaled the images for the model as --pixels={feed.pixels}.")
        return model, feed, stream
    columns = columns or settings.feature_columns or _beside_scores(settings) or None
    model, (_, columns) = further.attach(model, columns)
    shape: Any = model.input_shape
    width = math.prod(shape) if shape is not None and all(shape) else None
    if not isinstance(model, FunctionBase | further.Further):  # The others know their text.
        settings = dataclasses.replace(settings, categorical_columns=())
    dtypes = [model.input_dtypes.get(name) for name in model.columns or model.input_dtypes]
    if shape == ():
        columns, dtypes = columns or [_text_column(model, settings)], [np.dtype(object)]
    how = {"reading": "exact", "dtypes": dtypes or [None]}
    stream = open_rows(settings.stream, settings, columns or width, **how)
    found = stream.layout
    assert isinstance(found, schema.Schema)
    if found.base_classes:
        raise InputError(f"{stream.path} holds a model's probabilities already: drop --model.")
    if (width := len(model.columns or ()) or width) not in (None, len(found.columns)):
        raise InputError(
            f"{settings.model} takes {width} features, but {stream.path} has "
            f"{len(found.columns)}. Name them with --feature_columns."
        )
    if found.named and not columns:
        order = f"{cells.listed(found.names)} (see --feature_columns)"
        stream.notes.append(f"Gave the model the columns in the file's order: {order}.")
    return model, Feed(found, score_columns=settings.score_columns), stream


def with_classes(
    opened: tuple[Base, Feed, Stream], settings: Settings, reopen: Callable[[Settings], tuple]
) -> tuple[Sequence[str], Stream]:
    """The class of each output of a base, and the stream with its labels read as those."""
    base, feed, stream = opened
    shown = None if base.tabular(FEATURES) else 1  # XGBoost may need to meet all its categories.
    first = feed(next(stream.rows()).x[:shown], base.columns or feed.columns)
    try:
        count = encoding.encode(base, validation.as_rows(first), []).probs.shape[1]
    except InputError:
        raise
    except Exception as error:  # The user's function may raise anything.
        raise InputError(f"The model fails on the rows of {stream.path}: {error!r}") from error
    held = feed.schema.base_classes if feed.schema else ()
    named = settings.classes or (held if held != positions(count) else ())
    own = [cells.name(label, nameless=()) for label in base.classes or ()]
    names, assumed = name_outputs(count, named, stream, own)
    # Unless a column is called so, its having as many values as there are outputs proves nothing.
    unsure = assumed and (stream.guessed or "").casefold() not in LABEL_NAMES
    refuse_guess(stream, own or positions(count) if unsure else names)
    mistaken = stream.labelled < stream.size and None in read_labels(names, ())
    if mistaken or not set(stream.classes) <= set(names):
        stream = reopen(settings.knowing(names))[-1]
    if stream.classes and not set(names) & set(stream.classes):
        assumed = f"No label is among the base's classes, {cells.listed(names)}. See --classes."
    stream.notes += filter(None, [assumed])
    return names, stream


def is_wrong_guess(stream: Stream, classes: Sequence[str]) -> bool:
    """Whether nobody named the column of labels, and it has none of the model's `classes`."""
    meant = set(read_labels(stream.classes, classes))
    return bool(stream.guessed and meant - {None} and not meant & set(classes))


def refuse_guess(stream: Stream, classes: Sequence[str]) -> None:
    """Refuses such labels, which would ruin a state."""
    if is_wrong_guess(stream, classes):
        raise InputError(
            f"Column {stream.guessed!r} holds {cells.listed(stream.classes)}, and none of the "
            f"model's classes, {cells.listed(classes)}. Name the column of labels with "
            "--label_column, even if it is this one, or the model's outputs with --classes."
        )


def name_outputs(
    count: int, given: Sequence[str], stream: Stream, own: Sequence[str] = ()
) -> tuple[Sequence[str], str]:
    """The class of each of a base's `count` outputs, and a note if that is an assumption.

    The names `given` in `--classes` go before the base's `own`.
    """
    if given:
        if len(given) != count:
            raise InputError(f"--classes names {len(given)} classes, but the model has {count}.")
        return [cells.name(name) for name in given], ""
    indices, meant = set(positions(count)), read_labels(stream.classes, positions(count))
    spelled = {str(index): name for index, name in zip(meant, stream.classes, strict=True) if index}
    labels = set(spelled)
    if labels == indices and tuple(own) in ((), positions(count)):  # Perhaps as "no" and "yes".
        return [spelled[index] for index in positions(count)], ""
    # A model that was trained on encoded labels knows them only as 0, 1, 2 and so on.
    if own and (tuple(own) != positions(count) or labels & indices):
        shifted = len(labels) == count and labels != set(own) and labels & set(own)
        note = f"The model's classes are {cells.listed(own)}. If it means others, see --classes."
        return own, note if shifted else ""
    if labels <= indices or indices <= labels:
        return positions(count), ""
    if len(labels) != count:
        raise InputError(
            f"The model has {count} outputs, and {stream.path} has {len(labels)} different labels. "
            "Name the outputs in order with --classes, such as --classes=cat,dog."
        )
    classes = in_order(labels)
    order = f"{cells.listed(classes)} (see --classes)"
    return classes, f"Took the model's outputs to be the sorted labels: {order}."


def _beside_scores(settings: Settings) -> list[str]:
    """The columns of logged scores, if there are any, and then the other columns of use."""
    if not (scores := list(settings.score_columns)):
        return []
    table = open_table(settings.stream, settings, scores)
    label = schema.infer(table, settings, scores).label
    found = schema.infer(table, dataclasses.replace(settings, label_column=label)).names
    own = table.locate(scores)
    return [*scores, *(name for name in found if table.names.index(name) not in own)]


def _text_column(model: Base, settings: Settings) -> str:
    """The column for a model that takes one text a row: that of its input's name, or the only."""
    table = open_table(settings.stream, settings, list(model.input_dtypes))
    if table.first(*model.input_dtypes) is not None:
        return next(iter(model.input_dtypes))
    columns = schema.infer(table, settings, reading="exact").columns
    texts = [c.name for c in columns if c.categories is not None or len(columns) == 1]
    if len(texts) != 1:
        raise InputError(
            f"{settings.model} takes one column of text, and {table.path} has {len(texts)}"
            f"{': ' * bool(texts)}{cells.listed(texts)}. Name it with --feature_columns."
        )
    return texts[0]


def _image_feed(model: Base, settings: Settings) -> Feed:
    shape = (None, None, 3) if model.input_shape is None else model.input_shape
    if len(shape) != 3 or not {shape[0], shape[-1]} & {1, 3}:
        raise InputError(
            f"{settings.model} takes rows of the shape {list(shape)}, not images with 1 or 3 "
            "channels."
        )
    first = shape[0] in (1, 3)
    free = settings.image_size or _FREE_IMAGE_SIZE
    height, width, channels = (n or free for n in ((*shape[1:], shape[0]) if first else shape))
    if settings.pixels == "imagenet" and channels == 1:
        raise InputError(f"--pixels=imagenet is for colour, and {settings.model} takes grey.")
    pixels = None if np.uint8 in model.input_dtypes.values() else settings.pixels
    return Feed((height, width, channels), pixels, first)
