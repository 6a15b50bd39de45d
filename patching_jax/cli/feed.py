"""How the rows of a file reach a base. A state keeps this, so later files go the same way."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from patching_jax.files import stream
from patching_jax.files.options import Options
from patching_jax.files.rows import Levels
from patching_jax.files.schema import Column, Schema

# What is taken from each channel of a pixel from 0 to 255, and what the rest is divided by.
PIXELS = {
    "unit": (0, 255),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "signed": (127.5, 127.5),
    "bytes": (0, 1),
}


class Feed(NamedTuple):
    """The form in which a base takes its rows.

    Attributes:
        layout: What the columns of a table mean, or the height, width and channels of an image.
        pixels: The entry of `PIXELS` that scales an image; None leaves it as uint8.
        channels_first: Whether an image's channels go before its height.
        levels: What is black and what is white in images of more than 8 bits.
        time_column: With the three that follow, the flag of that name.
    """

    layout: stream.ImageShape | Schema
    pixels: str | None = None
    channels_first: bool = False
    levels: Levels | None = None
    time_column: str | None = None
    weight_column: str | None = None
    id_column: str | None = None
    score_columns: Sequence[str] = ()

    @property
    def schema(self) -> Schema | None:
        """The layout, unless the rows are images."""
        return self.layout if isinstance(self.layout, Schema) else None

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the features, if rows have any."""
        return self.schema.names if self.schema and not self.schema.row_shape else None

    def open(self, path: Path, options: Options, seed: int | None = None) -> stream.Stream:
        """Opens a file of such rows. Images have no order in time, so a `seed` shuffles them."""
        if isinstance(self.layout, Schema):
            return stream.open_rows(path, options, self.layout)
        return stream.open_images(path, options, self.layout, seed, self.levels)

    def __call__(self, x: np.ndarray, names: Sequence[str] | None) -> np.ndarray | pd.DataFrame:
        """`Records.x` as the base takes it, whose `names` for the columns may not be the file's."""
        if isinstance(self.layout, Schema) and self.layout.reading == "exact":
            first, *rest = columns = self.layout.columns
            if self.layout.row_shape:
                return _typed(x, first)
            if names is None and x.dtype != object:  # The state has met only arrays.
                return x
            names = names or self.layout.names
            if all(column[1:] == first[1:] for column in rest) and not pd.isna(x).any():
                return pd.DataFrame(_typed(x, first), columns=names)  # Much faster, if it is wide.
            return pd.DataFrame(dict(zip(names, map(_typed, x.T, columns), strict=True)))
        if x.dtype == object:
            return pd.DataFrame(x, columns=names or self.columns).infer_objects()
        if self.pixels:
            offset, scale = (np.array(part, np.float32) for part in PIXELS[self.pixels])
            x = (x - offset) / scale
        return x.transpose(0, 3, 1, 2) if self.channels_first else x

    def to_json(self) -> dict[str, Any]:
        """JSON values for `from_json`."""
        return self._asdict() | {"layout": self.schema.to_json() if self.schema else self.layout}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Feed":
        """The feed that `to_json` gave `values` for."""
        stored = values["layout"]
        layout: Any = Schema.from_json(stored) if isinstance(stored, Mapping) else tuple(stored)
        return cls(**{**values, "layout": layout})


def _typed(cells: np.ndarray, column: Column) -> np.ndarray:
    """`cells` in the column's type, or as float64 if a gap or a fraction would be lost in that."""
    if column.categories is not None:
        return cells
    with np.errstate(invalid="ignore"), contextlib.suppress(ValueError, OverflowError):
        typed = cells.astype(column.dtype)
        if typed.dtype.kind == "f" or (typed == cells).all():
            return typed
    return cells.astype(np.float64)
