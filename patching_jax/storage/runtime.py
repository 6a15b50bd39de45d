"""Process-wide settings. Commands apply them; importing the library never does."""

import gc
import os
import re
import warnings
from typing import Any

import jax

from patching_jax.storage import cache

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w-]+)'")
_show_warning = warnings.showwarning


def configure() -> None:
    """Keeps compiled programs on disk, unless the user has already chosen where."""
    gc.set_threshold(100_000)  # Imports and tracing make many objects, and hardly any garbage.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache.trim(cache.directory("compiled"))
        jax.config.update("jax_compilation_cache_dir", str(cache.directory("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
        warnings.filterwarnings("always", _UNREADABLE.pattern)
        warnings.showwarning = _drop_unreadable


def _drop_unreadable(message: Warning | str, *details: Any, **more: Any) -> None:
    """JAX only warns of a damaged entry, and never overwrites one. Once gone, it is written anew.

    The warning names the function but not the entry, so all entries of that function go.
    """
    if not (found := _UNREADABLE.match(str(message))):
        return _show_warning(message, *details, **more)
    for entry in cache.directory("compiled").glob(f"{found[1]}-*"):
        entry.unlink(missing_ok=True)
