"""Categories as numbers."""

import zlib
from collections.abc import Sequence

import numpy as np

from patching_jax.files import cells

# Categories without a slot of their own are hashed into these, so that new ones can be learned.
SPARE_SLOTS = 32

Categories = Sequence[Sequence[str] | None]


def width(categories: Categories) -> int:
    """The numbers in a row that `expand` gives."""
    slots = sum(1 if known is None else len(known) for known in categories)
    return slots + SPARE_SLOTS * any(known is not None for known in categories)


def salt(known: Sequence[str]) -> str:
    """What is hashed before a new category. A column's name and position may differ by file."""
    return f"{known[-1]}\0"


def expand(x: np.ndarray, categories: Categories) -> np.ndarray:
    """Rows `[n, ...]` to float32 `[n, width]`: the numbers, then each other column one-hot.

    `categories` holds the known categories of each column, or None where it is a number.
    """
    x = x.reshape(len(x), len(categories))
    numeric = [index for index, known in enumerate(categories) if known is None]
    expanded = np.zeros((len(x), width(categories)), np.float32)
    offset = len(numeric)
    expanded[:, :offset] = x[:, numeric]
    for index, known in enumerate(categories):
        if known is not None:
            names = cells.names(x[:, index])
            slots = {name: offset + slot for slot, name in enumerate(known)}
            for name in set(names) - set(slots):
                slots[name] = -1 - zlib.crc32((salt(known) + name).encode()) % SPARE_SLOTS
            expanded[np.arange(len(x)), [slots[name] for name in names]] = 1
            offset += len(known)
    return expanded
