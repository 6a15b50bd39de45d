"""A base that the user brings: an ONNX file, or its outputs in an NPZ file."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from patching_jax.bases.function_base import from_function
from patching_jax.bases.onnx_base import OnnxBase, from_onnx
from patching_jax.bases.protocol import Base
from patching_jax.classes import in_order
from patching_jax.errors import InputError
from patching_jax.files import cells, formats
from patching_jax.files.schema import Schema
from patching_jax.files.stream import Stream, open_rows
from patching_jax.files.table import positions
from patching_jax.repair.feed import Feed
from patching_jax.repair.settings import Settings

_FREE_IMAGE_SIZE = 224
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt", ".h5", ".keras")


def load_model(path: Path, layer: str | None) -> OnnxBase:
    """The model that `--model` names."""
    if path.suffix.lower() in _PICKLES:
        raise InputError(
            f"--model takes an ONNX file, and {path} is none. Export the model to ONNX, or save "
            "its features and probabilities as NPZ, or use `from_function` in Python."
        )
    return from_onnx(path, layer)


def precomputed(schema: Schema) -> Base:
    """The base whose work is done: a row is its features, followed by its probabilities."""
    count = len(schema.base_classes)
    return from_function(lambda x: (x[:, -count:], x[:, :-count]))


def open_for_model(
    model: OnnxBase, settings: Settings, seed: int | None, columns: Sequence[str] | None = None
) -> tuple[Feed, Stream]:
    """Opens the first stream that `model` sees; `columns` are its features, if they are known."""
    if formats.holds_images(settings.stream):
        feed = _image_feed(model, settings)
        scaled = feed.pixels and f"Scaled the images for the model as --pixels={feed.pixels}."
        return feed, _noting(feed.open(settings.stream, settings.options, seed), scaled)
    sizes = [size for size in model.input_shape if size]
    width = math.prod(sizes) if len(sizes) == len(model.input_shape) else None
    texts = [
        name for name, dtype in model.input_dtypes.items() if model.columns and dtype.hasobject
    ]
    options = dataclasses.replace(settings.options, categorical_columns=texts)
    columns = model.columns or columns or settings.feature_columns
    stream = open_rows(settings.stream, options, columns or width)
    assert isinstance(stream.layout, Schema)
    if stream.layout.base_classes:
        raise InputError(f"{stream.path} holds a model's probabilities already: drop --model.")
    for column in stream.layout.columns:
        if column.categories is not None and column.name.casefold() not in map(str.casefold, texts):
            raise InputError(
                f"{stream.path}, column {column.name!r} holds text, and {settings.model} takes "
                "numbers. Encode it as in training, or name it in --ignore_columns."
            )
    if width not in (None, len(stream.layout.columns)):
        raise InputError(
            f"{settings.model} takes {width} features, but {stream.path} has "
            f"{len(stream.layout.columns)}. Name them with --feature_columns."
        )
    if stream.layout.named and not columns:
        order = f"{cells.listed(stream.layout.names)} (see --feature_columns)"
        stream = _noting(stream, f"Gave the model the columns in the file's order: {order}.")
    return Feed(stream.layout), stream


def name_outputs(count: int, given: Sequence[str], stream: Stream) -> tuple[Sequence[str], str]:
    """The class of each of a base's `count` outputs, and a note if that is an assumption."""
    if given:
        if len(given) != count:
            raise InputError(f"--classes names {len(given)} classes, but the model has {count}.")
        return [cells.name(name) for name in given], ""
    labels, indices = set(stream.classes), set(positions(count))
    if labels <= indices or indices <= labels:
        return positions(count), ""
    if len(labels) != count:
        raise InputError(
            f"The model has {count} outputs, and {stream.path} has {len(labels)} different labels. "
            "Name the outputs in order with --classes, such as --classes=cat,dog."
        )
    classes = in_order(stream.classes)
    order = f"{cells.listed(classes)} (see --classes)"
    return classes, f"Took the model's outputs to be the sorted labels: {order}."


def _noting(stream: Stream, note: str | None) -> Stream:
    return dataclasses.replace(stream, notes=(*stream.notes, note)) if note else stream


def _image_feed(model: OnnxBase, settings: Settings) -> Feed:
    shape = model.input_shape
    if len(shape) != 3 or not {shape[0], shape[-1]} & {1, 3}:
        raise InputError(
            f"{settings.model} takes rows of the shape {list(shape)}, not images with 1 or 3 "
            "channels."
        )
    first = shape[0] in (1, 3)
    free = settings.image_size or _FREE_IMAGE_SIZE
    height, width, channels = (
        size or free for size in ((*shape[1:], shape[0]) if first else shape)
    )
    if settings.pixels == "imagenet" and channels == 1:
        raise InputError(f"--pixels=imagenet is for colour, and {settings.model} takes grey.")
    pixels = None if np.uint8 in model.input_dtypes.values() else settings.pixels
    return Feed((height, width, channels), pixels, first)
