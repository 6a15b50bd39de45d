"""When memory is collected, and when it is given back."""

import contextlib
import ctypes
import gc
import platform
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For imports and tracing, which make many objects and hardly any garbage."""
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


def release() -> None:
    """Gives freed memory back. glibc keeps each thread's for that thread, and XLA has several."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
