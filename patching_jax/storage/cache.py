"""Where downloads, trained bases and compiled programs are kept between runs."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any


def directory(section: str) -> Path:
    """A folder of the cache: under `$PATCHING_JAX_CACHE`, by default `~/.cache/patching-jax`."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "patching-jax"
    return Path(os.environ.get("PATCHING_JAX_CACHE") or default) / section


def key(description: Any) -> str:
    """A short name that changes whenever `description` (JSON values) does."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:20]
