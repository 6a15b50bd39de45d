"""Compiled programs that are kept between processes, so that neither is traced nor compiled again.

A kept program is machine code, so it is read only from a folder that is the user's alone.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

from patching_jax.core import backend, collector
from patching_jax.storage import atomic, cache

_CHECKSUM_BYTES = 32
_TRACED = (
    *("auto", "few_labels", "patching", "networks", "methods.py"),
    *("core/learner.py", "core/backend.py"),
    *("patcher/candidates.py", "patcher/few_labels.py", "patcher/recycling.py"),
)
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_default_prng_impl")


class Program:
    """`backend.jit(function, **options)` for arrays, whose executables are kept.

    Args:
        function: Its code must be among the `_TRACED`.
        name: JSON values that tell it from every other, with all that it closes over.
    """

    def __init__(self, function: Callable[..., Any], name: Any, **options: Any) -> None:
        self.function, self._name, self._options = function, name, options
        self._loaded: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        settings = tuple(getattr(jax.config, name) for name in _SETTINGS)
        signature = tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves), settings
        if signature not in self._loaded:
            key = cache.key([self._name, str(signature), cache.code(*_TRACED), _processor()])
            self._loaded[signature] = self._found(cache.directory("programs") / key, arguments)
        return self._loaded[signature](*arguments)

    def _found(self, path: Path, arguments: tuple) -> Callable[..., Any]:
        if not backend.on_cpu():  # Only a CPU's kept programs have been tried.
            return backend.jit(self.function, **self._options)
        if program := _read(path):
            return program

        def function(*arguments: Any) -> Any:
            return self.function(*arguments)

        # What comes from JAX's own cache would be saved without its code. A new name is not there.
        function.__name__ = f"program_{uuid.uuid4().hex}"
        with collector.paused():
            return _kept(path, backend.jit(function, **self._options).lower(*arguments))


def _processor() -> list[Any]:
    features = np.show_config(mode="dicts").get("SIMD Extensions")
    flags = {
        name: text for name, text in os.environ.items() if re.match("XLA_|JAX_(?!.*CACHE)", name)
    }
    return [platform.platform(), platform.python_version(), features, flags]


def _is_private(folder: Path) -> bool:
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o077


def _read(path: Path) -> Callable[..., Any] | None:
    with contextlib.suppress(Exception):  # Whatever is wrong with it, it can be compiled again.
        content = path.read_bytes()
        checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if _is_private(path.parent) and hashlib.sha256(pickled).digest() == checksum:
            _set_up_lapack()
            code, taken, given = pickle.loads(pickled)
            program = serialize_executable.deserialize_and_load(
                code, taken, given, execution_devices=jax.local_devices()[:1]
            )
            with contextlib.suppress(OSError):
                path.touch()
            return program
    return None


def _kept(path: Path, lowered: jax.stages.Lowered) -> Callable[..., Any]:
    """Compiles, and keeps the result in place of those that have lain unused for longest."""
    program = lowered.compile()
    collector.release()
    with contextlib.suppress(Exception):  # Without a cache, the next process only takes longer.
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(path.parent):
            pickled = pickle.dumps(serialize_executable.serialize(program))
            atomic.write(path, hashlib.sha256(pickled).digest() + pickled)
            cache.trim(path.parent)
    return program


@functools.cache
def _set_up_lapack() -> None:
    """A loaded program that calls LAPACK crashes the process, unless some such call was lowered."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
