"""Labels from files of their own, joined to a stream's rows by id.

SQLite joins them, in a nameless scratch file once they outgrow its cache. What stays in memory is
two bytes for each row.
"""

import contextlib
import dataclasses
import re
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patching_jax.core.errors import InputError
from patching_jax.files import cells, encode, formats
from patching_jax.files.labels import Spellings
from patching_jax.files.options import Options
from patching_jax.files.rows import UNLABELLED
from patching_jax.files.table import LABEL_NAMES, Chunk, Table

# An entry is a row of the stream, with its place, or one of a file of labels, with its label.
_GROUP = """
    CREATE TABLE ids AS SELECT id, MIN(place) AS first, COUNT(place) AS places,
        MIN(label) AS code, COUNT(label) AS labels, MIN(label) = MAX(label) AS agreed
    FROM entries GROUP BY id
"""
# An unknown id, and one that got no label, which a spreadsheet would have written alike.
_ALTERED = """
    SELECT MIN(id), MAX(id) FROM ids WHERE NOT (places AND labels) GROUP BY as_number(id)
    HAVING MAX(places) AND MAX(labels) AND MAX(id) >= CAST('1' AS BLOB)
"""
_FAULTS = {
    "unknown": ("NOT places", "not in the stream"),
    "repeated": ("places AND agreed AND labels > 1", "used once"),
    "contradictory": ("places AND NOT agreed", "left out"),
}


class Joined(NamedTuple):
    """The `codes` `[n]` of a stream's labels among the `names`, and their first file's `column`."""

    column: str
    names: np.ndarray
    codes: np.ndarray
    notes: list[str]


def id_column(options: Options) -> str:
    """The column to join by."""
    if not options.id_column:
        raise InputError("--labels needs --id_column, the column that has each row's id.")
    return options.id_column


def with_labels(table: Table, options: Options) -> Table:
    """`table` with a column of the labels in `options.labels`."""
    key = table.find(id_column(options), "--id_column")
    ids = (one for chunk in table.chunks() for one in encode.ids(table, chunk, key))
    name, classes, codes, notes = join(table.path, ids, options, table.names[key])
    # Labels of the stream's own would give the answer away, if they passed for a feature.
    own = [n for n in table.names if n.casefold() in (name.casefold(), *LABEL_NAMES) and n != name]
    aside = {**table.aside, **dict.fromkeys(own, "--labels gives the labels")}
    if name in table.names:
        notes.append(f"--labels takes the place of column {name!r} of {table.path.name}.")
    names = tuple(dict.fromkeys([*table.names, name]))
    label, notes = names.index(name), [*table.notes, *notes]

    def chunks() -> Iterator[Chunk]:
        start = 0
        for block, places, _ in table.chunks():
            labels = classes[codes[start : start + len(block)], None]
            yield Chunk(np.hstack([block[:, :label], labels, block[:, label + 1 :]]), places)
            start += len(block)

    return dataclasses.replace(
        table, names=names, chunks=chunks, aside=aside, notes=notes, label=label
    )


def join(path: Path, ids: Iterable[str], options: Options, id_column: str) -> Joined:
    """Finds the label for each of the `ids` of the stream at `path`, in `options.labels`."""
    files = [_open(file, id_column, options) for file in options.labels]
    codes, spellings = {UNLABELLED: 0}, Spellings("--labels", options.known_classes)

    def labelled(table: Table, key: int, label: int) -> Iterator[tuple[bytes, int]]:
        for chunk in table.chunks():
            names = spellings.read(chunk.cells[:, label])
            filled = names != UNLABELLED
            keys = encode.ids(table, Chunk(chunk.cells[filled], chunk.places[filled]), key)
            for one, name in zip(keys, names[filled], strict=True):
                yield _raw(one), codes.setdefault(name, len(codes))

    try:
        with contextlib.closing(sqlite3.connect("")) as db:
            db.execute("CREATE TABLE entries (place, id, label)")
            rows = db.executemany(
                "INSERT INTO entries VALUES (?, ?, NULL)", enumerate(map(_raw, ids))
            )
            found = np.zeros(max(rows.rowcount, 0), np.int16)
            for file in files:
                db.executemany("INSERT INTO entries VALUES (NULL, ?, ?)", labelled(*file))
            db.execute(_GROUP)
            for row, code in db.execute("SELECT first, code FROM ids WHERE places AND agreed"):
                found[row] = code
            joined = f"Joined labels to {np.count_nonzero(found):,} of {len(found):,} rows"
            told = f"{joined} by {id_column!r}. {_faults(db, path)}"
    except sqlite3.OperationalError as error:
        raise InputError(
            f"The labels could not be joined ({error}). That takes room in the folder $TMPDIR."
        ) from error
    table, _, label = files[0]
    column = table.names[label] if table.named else options.known_label or LABEL_NAMES[0]
    notes = [note for table, _, _ in files for note in table.notes]
    return Joined(column, np.array(list(codes), object), found, [*notes, *spellings.notes(), told])


def open_beside(path: Path, id_column: str, encoding: str | None) -> Table:
    """A table of which only ids and labels are read, so any line may end before the last column."""
    options = Options(encoding=encoding, decimal=".", known_label="-1")
    return formats.open_table(path, options, [id_column])


def _open(path: Path, id_column: str, options: Options) -> tuple[Table, int, int]:
    """A file of labels, and the positions of its ids and of its labels."""
    table = open_beside(path, id_column, options.encoding)
    if len(table.names) == 2 and not (table.named or table.row_shape):
        return table, 0, 1
    key = table.find(id_column, "--id_column")
    label = table.first(options.known_label, *LABEL_NAMES)
    others = [i for i, name in enumerate(table.names) if i != key and name not in table.aside]
    if options.label_column:
        label = table.find(options.label_column, "--label_column")
    elif label is None and len(others) == 1:
        (label,) = others
    if label is None or label == key:
        raise InputError(
            f"{path} has the columns {cells.listed(table.names)}. Name the one that holds the "
            "labels, and not the ids, with --label_column."
        )
    return table, key, label


def _faults(db: sqlite3.Connection, path: Path) -> str:
    """Tells of the ids that did not simply join. Raises if those that did are no fair sample."""

    def count(condition: str) -> tuple[int, str]:
        n, first = db.execute(f"SELECT COUNT(*), MIN(id) FROM ids WHERE {condition}").fetchone()
        return n, f"such as {(first or b'').decode(errors='surrogatepass')[:60]!r}"

    def as_number(key: bytes) -> bytes:
        if not re.fullmatch(rb"\+?\d+|[1-9]\d{0,2}(?:[., ]\d{3})+", key):
            return key
        digits = re.sub(rb"\D", b"", key).lstrip(b"0")
        return digits[:14].ljust(len(digits), b"0") if rounded and len(digits) > 15 else digits

    if (unknown := count("NOT places"))[0]:
        # A spreadsheet keeps 15 digits. It rounds all longer ids, if any.
        long = db.execute("SELECT id FROM ids WHERE labels AND LENGTH(id) > 15")
        rounded = not any(key[15:].strip(b"0") for (key,) in long)
        db.create_function("as_number", 1, as_number)
        if pair := db.execute(_ALTERED).fetchone():
            raise InputError(
                f"--labels and {path} spell ids differently, as in {pair[0].decode()!r} and "
                f"{pair[1].decode()!r}. A spreadsheet drops leading zeros and rounds long numbers. "
                "Import and save that column as text."
            )
        if not count("places AND labels")[0]:
            raise InputError(
                f"No id in --labels, {unknown[1]}, is among those of {path}, "
                f"{count('places')[1]}. Ids are compared as text."
            )
    told = []
    for kind, (condition, fate) in _FAULTS.items():
        n, example = count(condition)
        told.append(f"{n:,} {kind}" + f" ({fate}, {example})" * bool(n))
    n, example = count("places > 1")
    shared = f" {n:,} ids, {example}, are on several rows. The first got the label."
    return f"Ids in --labels: {', '.join(told)}.{shared * bool(n)}"


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # An image's path need not be valid Unicode.
