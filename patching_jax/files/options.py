"""What the user has said about a file."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of these names. Whatever is left out is worked out from the file.

    Columns are given by name, or by position from 0; negative positions count from the end.
    If there are files of `labels`, `label_column` is a column of theirs. `known_classes` and
    `known_label` are the classes and the column of labels that a model or a state knows.
    """

    label_column: str | None = None
    id_column: str | None = None
    time_column: str | None = None
    weight_column: str | None = None
    segment_columns: Sequence[str] = ()
    ignore_columns: Sequence[str] = ()
    categorical_columns: Sequence[str] = ()
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    labels: Sequence[Path] = ()
    known_classes: Sequence[str] = ()
    known_label: str | None = None

    def knowing(self, classes: Iterable[object]) -> Self:
        """The options by which labels are read as `classes`."""
        return dataclasses.replace(self, known_classes=list(map(str, classes)))
