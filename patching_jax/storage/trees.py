"""Pytrees as flat dictionaries of named NumPy arrays, and back."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax.errors import InputError


def flatten(tree: Any) -> dict[str, np.ndarray]:
    """The leaves of `tree` by path, such as `"patch/params/kernel"`. Typed keys become bits."""
    # safetensors writes an array's buffer as it lies in memory, so the order must be C.
    return {
        _name(path): np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf, order="C")
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def restore(template: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """A tree like `template` (arrays, or what `jax.eval_shape` gives) with `arrays` as leaves."""

    def load(path: jax.tree_util.KeyPath, like: Any) -> jax.Array:
        name = _name(path)
        if name not in arrays:
            raise InputError(f"The stored array {name!r} is missing.")
        stored = arrays[name]
        expected = jax.eval_shape(jax.random.key_data, like) if _is_key(like) else like
        if (stored.shape, stored.dtype) != (expected.shape, expected.dtype):
            raise InputError(
                f"The stored array {name!r} is {stored.dtype}{list(stored.shape)}, "
                f"not {expected.dtype}{list(expected.shape)}."
            )
        leaf = jnp.array(stored)
        return jax.random.wrap_key_data(leaf) if _is_key(like) else leaf

    return jax.tree.map_with_path(load, template)


def digest(tree: Any) -> str:
    """A SHA-256 of the names, types, shapes and values of the leaves of `tree`."""
    sha = hashlib.sha256()
    for name, array in sorted(flatten(tree).items()):
        sha.update(f"{name} {array.dtype} {array.shape}".encode())
        sha.update(array.reshape(-1).view(np.uint8).data)
    return sha.hexdigest()


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
