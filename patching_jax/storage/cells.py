"""Where a study keeps its finished cells, so that it can be stopped, resumed and split.

A cell is one atomic file. Its name ends in a hash of its configuration (any JSON values), so
nothing that was computed under another configuration is ever read.
"""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patching_jax.storage import atomic, cache


class Format(NamedTuple):
    """How the content of a cell becomes a file, and back."""

    suffix: str
    encode: Callable[[Any], str | bytes]
    decode: Callable[[io.BytesIO], Any]


def _compressed(arrays: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


VALUES = Format(".json", json.dumps, json.load)
ARRAYS = Format(".npz", _compressed, lambda file: dict(np.load(file)))


class Store(NamedTuple):
    """A folder of cells of one format."""

    folder: Path
    format: Format

    def has(self, name: str, config: Any) -> bool:
        """Whether the cell is finished."""
        return self._path(name, config).is_file()

    def read(self, name: str, config: Any) -> Any:
        """The content of a finished cell."""
        return self.format.decode(io.BytesIO(self._path(name, config).read_bytes()))

    def write(self, name: str, config: Any, content: Any) -> None:
        """Stores a cell, in place of any with the same name and configuration."""
        atomic.write(self._path(name, config), self.format.encode(content))

    def names(self, config: Any) -> list[str]:
        """The finished cells of one configuration, sorted."""
        ending = self._path("", config).name
        return sorted(path.name.removesuffix(ending) for path in self.folder.glob(f"*{ending}"))

    def others(self, config: Any) -> int:
        """How many cells have another configuration."""
        return len(list(self.folder.glob(f"*{self.format.suffix}"))) - len(self.names(config))

    def _path(self, name: str, config: Any) -> Path:
        return self.folder / f"{name}-{cache.key(config)[:10]}{self.format.suffix}"
