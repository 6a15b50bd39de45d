"""Any of the user's files as a stream of rows, checked from end to end before it is used."""

import collections
import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from patching_jax.core.errors import InputError
from patching_jax.core.times import Times, is_date
from patching_jax.files import encode, formats, join
from patching_jax.files.labels import Spellings
from patching_jax.files.options import Options
from patching_jax.files.rows import UNLABELLED, Levels, Records
from patching_jax.files.schema import FEW_VALUES, Schema, infer
from patching_jax.files.table import LABEL_NAMES, Table

ImageShape = tuple[int, int, int]

_FRACTION = re.compile(r"[-+]?\d*[.,]\d+")
_HELD_BYTES, _ROW_BYTES = 2**25, 100
_EMPTY = "Filled {}: a number with its column's median, a category with one that means empty."


@dataclasses.dataclass
class Stream:
    """A file or folder whose rows can be read any number of times.

    Attributes:
        rows: Reads the rows from the start, in chunks.
        layout: What the columns mean, or the shape that images are given.
        notes: What the user should know.
        id_column: The name of the rows' ids, if they have any.
        table: The cells, unless the rows are images.
        label: The position of the labels among the table's columns, if they are there.
        counts: The rows of each label, `UNLABELLED` included, in order of appearance.
        digest: Tells this content from any other.
        levels: What was taken for black and white in images of more than 8 bits.
        guessed: The name of the column of labels, if neither the user nor a state gave it.
        gaps: `[d]` bool, the numeric features of a table that have empty cells.
        times: The time of each row of the file, once a column has been named for it.
        weights: `[n]`, likewise its weight.
        order: `[n]`, the file's rows as `rows` gives them, once they are arranged for learning.
    """

    path: Path
    rows: Callable[[], Iterator[Records]]
    layout: Schema | ImageShape
    notes: list[str]
    id_column: str | None
    table: Table | None = None
    label: int | None = None
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    digest: str = ""
    levels: Levels | None = None
    guessed: str | None = None
    gaps: Any = False
    times: Times | None = None
    weights: np.ndarray | None = None
    order: Any = None

    @property
    def size(self) -> int:
        """The number of rows."""
        return self.counts.total()

    @property
    def labelled(self) -> int:
        """The number of those with a label."""
        return self.size - self.counts[UNLABELLED]

    @property
    def classes(self) -> list[str]:
        """The labels that occur, in order of appearance."""
        return [name for name in self.counts if name != UNLABELLED]

    def column(self, flag: str, named: str | None, kept: str | None = None) -> int | None:
        """The column that a `flag` has `named`, or else the one that a state has `kept` for it."""
        if named:
            if self.table is None:
                raise InputError(f"--{flag} is for tables, and {self.path} holds images.")
            return self.table.find(named, f"--{flag}")
        found = self.table.first(kept) if self.table and kept else None
        if kept and found is None:
            self.notes.append(
                f"{self.path.name} lacks the {flag.split('_')[0]}s of column {kept!r}."
            )
        return found

    def drop_labels(self) -> None:
        """Takes all rows to have none."""
        read, self.counts = self.rows, collections.Counter({UNLABELLED: self.size})
        self.rows = lambda: (r._replace(labels=np.full(r.size, UNLABELLED, object)) for r in read())
        self.label = None


def open_rows(
    path: Path, options: Options, known: Schema | Sequence[str] | int | None = None, **how: Any
) -> Stream:
    """Opens a table or an NPZ file, and reads it once, so that any fault shows before work starts.

    What is `known` is the schema of an earlier file, or else the names or number of a model's
    features. Those and `how` are then arguments of `infer`.
    """
    if formats.holds_images(path):
        raise InputError(f"{path} is a folder or a zip of images, but the model takes a table.")
    if isinstance(known, Schema):
        options = dataclasses.replace(options, known_label=known.label)
        table, schema = open_table(path, options, known.names), known
    else:
        table = open_table(path, options, known if isinstance(known, Sequence) else ())
        schema = infer(table, options, known, **how)
    places, label = encode.match(table, schema, options.label_column)
    key = table.seek(options.id_column)  # Only the stream must have it, and not --train.
    if key is not None and key in (*places, label):
        role = "the column of labels" if key == label else "one of the model's features"
        raise InputError(
            f"The column {table.names[key]!r} is {role}, and ids never are. Name another in "
            "--id_column, or start a new --state."
        )
    name, id_column = (None if index is None else table.names[index] for index in (label, key))
    spellings = Spellings(f"{path}, column {name or 'y'!r}", options.known_classes)

    def read() -> Iterator[tuple[Records, int]]:
        start = 0
        for chunk in table.chunks():
            x, empty = encode.features(table, schema, chunk, places)
            blank = np.full(len(x), "", object)
            keys = blank if key is None else encode.ids(table, chunk, key)
            given = chunk.labels if label is None else chunk.cells[:, label]
            labels = blank if given is None else spellings.read(given)
            yield Records(x, labels, start + np.arange(len(x)), keys), empty
            start += len(x)

    stream = Stream(path, lambda: (part for part, _ in read()), schema, [], id_column, table, label)
    digest, empties, size = hashlib.sha256(), 0, 0
    held: list[Records] = []
    for chunk, empty in read():
        size += chunk.x.nbytes * (4 if chunk.x.dtype == object else 1) + _ROW_BYTES * chunk.size
        held = [*held, chunk] if size <= _HELD_BYTES else []
        stream.counts.update(chunk.labels)
        stream.gaps |= pd.isna(chunk.x).any(axis=0).ravel()
        empties += empty
        for part in (chunk.x, chunk.labels):
            digest.update(repr(part.tolist()).encode() if part.dtype == object else part.tobytes())
    if not stream.size:
        raise InputError(f"{path} has no rows.")
    if held:  # A run goes through the rows several times.
        stream.rows = held.__iter__
    stream.digest, stream.weights = digest.hexdigest(), table.weights
    stream.notes += [*table.notes, *spellings.notes()]
    stream.guessed = None if options.label_column or options.known_label else name
    if empties:
        told = "Gave the model the {} as they are." if schema.reading == "exact" else _EMPTY
        stream.notes.append(told.format(f"{empties:,} empty feature cells of {path.name}"))
    if schema is not known:
        stream.notes += [_guess(stream, stream.guessed)] if stream.guessed and schema.label else []
        stream.notes += [f"Left out column {n!r} ({why})." for n, why in schema.left_out.items()]
    return stream


def open_table(path: Path, options: Options, features: Sequence[str]) -> Table:
    """A file that should have the `features`, with any files of labels."""
    named = options.id_column if options.labels else options.label_column
    table = formats.open_table(path, options, list(features or filter(None, [named])))
    return join.with_labels(table, options) if options.labels else table


def open_images(
    path: Path, options: Options, shape: ImageShape, seed: int | None, known: Levels | None = None
) -> Stream:
    """Opens a folder or zip of images, shuffled by `seed`, or else in the order of their paths.

    `known` are the levels of earlier images of more than 8 bits, by which these are scaled too.
    """
    from patching_jax.files import images  # Tables need no Pillow.

    if not formats.holds_images(path):
        raise InputError(f"{path} is not a folder or a zip of images, which the model takes.")
    labels, levels, notes = images.survey(path, known or {})
    if options.labels:
        joined = join.join(path, labels, options, join.id_column(options))
        names, notes = joined.names[joined.codes], notes + joined.notes
    else:
        spellings = Spellings(str(path), options.known_classes)
        names = spellings.read(np.array(list(labels.values()), object))
        notes += spellings.notes()
    pairs = list(zip(labels, names, strict=True))
    digest = hashlib.sha256(repr((str(path.resolve()), dict(pairs))).encode()).hexdigest()
    if seed is not None:
        pairs = [pairs[index] for index in np.random.default_rng(seed).permutation(len(pairs))]
    read = functools.partial(images.read_images, path, pairs, shape, levels)
    counts = collections.Counter(label for _, label in pairs)
    return Stream(path, read, shape, notes, options.id_column, None, None, counts, digest, levels)


def _guess(stream: Stream, column: str) -> str:
    """The note that the labels were taken from `column`. Raises if those are no classes."""
    where, classes = f"{stream.path}, column {column!r}", stream.classes
    for label in filter(_FRACTION.fullmatch, classes):
        raise InputError(
            f"{where} holds measurements such as {label}, not classes. "
            "Name the column of labels with --label_column."
        )
    like_ids = len(classes) > 0.9 * stream.labelled or all(map(is_date, classes))
    if like_ids and len(classes) > FEW_VALUES and column.casefold() not in LABEL_NAMES:
        raise InputError(
            f"{where} has {len(classes):,} different values in {stream.labelled:,} rows, like ids "
            "or dates. Name the column of labels with --label_column, even if it is this one."
        )
    return f"Took the labels from column {column!r} (see --label_column)."
