"""Imports and tracing make many objects and hardly any garbage, so collecting only costs time."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Leaves the collector's settings as it found them."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            if not gc.get_freeze_count():  # The two calls make every object old, and visit none.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
