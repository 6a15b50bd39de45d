"""Process-wide settings. Commands apply them; importing the library never does."""

import os

import jax

from patching_jax.storage import cache


def configure() -> None:
    """Keeps compiled programs on disk, unless the user has already chosen where."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(cache.directory("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
