"""Where downloads, trained bases and compiled programs are kept, and what they are kept under."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
from pathlib import Path
from typing import Any

import platformdirs

MOST_BYTES = 2**29
_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy", "pandas", "scikit-learn")


def directory(section: str) -> Path:
    """A folder of the cache: under `$PATCHING_JAX_CACHE`, by default the user's cache folder."""
    root = os.environ.get("PATCHING_JAX_CACHE") or platformdirs.user_cache_path("patching-jax")
    return Path(root) / section


def trim(folder: Path) -> None:
    """Deletes the files that have lain untouched for longest, until `MOST_BYTES` are left."""
    with contextlib.suppress(OSError):  # It may be missing, read-only, or another process's work.
        files, size = {file: file.stat() for file in folder.iterdir()}, 0
        for file in sorted(files, key=lambda file: -files[file].st_mtime):
            if (size := size + files[file].st_size) > MOST_BYTES:
                file.unlink()


def key(description: Any) -> str:
    """A short name that changes whenever `description` (JSON values) does."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:20]


@functools.cache
def code(*sources: str | Path) -> str:
    """A `key` of Python files or folders, and of the numerical libraries' versions.

    A relative path starts at this package, and no path at all stands for the whole of it.
    """
    paths = [_PACKAGE / source for source in sources or [""]]
    files = [file for path in paths for file in sorted(path.rglob("*.py")) or [path]]
    digests = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    return key([digests, *map(importlib.metadata.version, _LIBRARIES)])
