"""How the rows of a file reach a base. A state keeps this, so later files go the same way."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from patching_jax.files import stream
from patching_jax.files.schema import Schema
from patching_jax.files.table import Options

# What is taken from each channel of a pixel from 0 to 255, and what the rest is divided by.
PIXELS = {
    "unit": (0, 255),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "signed": (127.5, 127.5),
    "bytes": (0, 1),
}


@dataclasses.dataclass(frozen=True)
class Feed:
    """The form in which a base takes its rows.

    Attributes:
        layout: What the columns of a table mean, or the height, width and channels of an image.
        pixels: The entry of `PIXELS` that scales an image; None leaves it as uint8.
        channels_first: Whether an image's channels go before its height.
    """

    layout: stream.ImageShape | Schema
    pixels: str | None = None
    channels_first: bool = False

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the features, if rows have any."""
        is_table = isinstance(self.layout, Schema) and not self.layout.row_shape
        return self.layout.names if isinstance(self.layout, Schema) and is_table else None

    def open(self, path: Path, options: Options, seed: int | None = None) -> stream.Stream:
        """Opens a file of such rows. Images have no order in time, so a `seed` shuffles them."""
        if isinstance(self.layout, Schema):
            return stream.open_rows(path, options, self.layout)
        return stream.open_images(path, self.layout, seed)

    def __call__(self, x: np.ndarray) -> np.ndarray | pd.DataFrame:
        """`Records.x` as the base takes it."""
        if x.dtype == object:
            return pd.DataFrame(x, columns=self.columns).infer_objects()
        if self.pixels:
            offset, scale = (np.array(part, np.float32) for part in PIXELS[self.pixels])
            x = (x - offset) / scale
        return x.transpose(0, 3, 1, 2) if self.channels_first else x

    def to_json(self) -> dict[str, Any]:
        """JSON values for `from_json`."""
        layout = self.layout.to_json() if isinstance(self.layout, Schema) else self.layout
        return {**vars(self), "layout": layout}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """The feed that `to_json` gave `values` for."""
        stored = values["layout"]
        layout: Any = Schema.from_json(stored) if isinstance(stored, Mapping) else tuple(stored)
        return cls(layout, values["pixels"], values["channels_first"])
