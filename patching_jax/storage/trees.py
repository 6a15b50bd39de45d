"""Pytrees as flat dictionaries of named NumPy arrays, and back."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from patching_jax.core.errors import InputError

T = TypeVar("T", bound=type)

_STORED_NAMES: dict[type, tuple[str, ...]] = {}


def stored_as(*names: str) -> Callable[[T], T]:
    """Says what files call the fields of a named tuple, in order, where code has other names."""

    def register(kind: T) -> T:
        _STORED_NAMES[kind] = names
        return kind

    return register


def flatten(tree: Any) -> dict[str, np.ndarray]:
    """The leaves of `tree` by path, such as `"patch/params/kernel"`. Typed keys become bits."""
    # safetensors writes an array's buffer as it lies in memory, so the order must be C.
    return {
        name: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf, order="C")
        for name, leaf in _named(tree)
    }


def restore(template: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """A tree like `template` (arrays, or what `jax.eval_shape` gives) with `arrays` as leaves."""

    def load(name: str, like: Any) -> jax.Array:
        if name not in arrays:
            raise InputError(f"The stored array {name!r} is missing.")
        stored = arrays[name]
        expected = jax.eval_shape(jax.random.key_data, like) if _is_key(like) else like
        if (stored.shape, stored.dtype) != (expected.shape, expected.dtype):
            raise InputError(
                f"The stored array {name!r} is {stored.dtype}{list(stored.shape)}, "
                f"not {expected.dtype}{list(expected.shape)}."
            )
        leaf = jax.device_put(stored, may_alias=False)
        return jax.random.wrap_key_data(leaf) if _is_key(like) else leaf

    leaves = [load(*leaf) for leaf in _named(template)]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays whose names begin with `prefix`, by the rest of their names."""
    return {name[len(prefix) :]: a for name, a in arrays.items() if name.startswith(prefix)}


def digest(tree: Any) -> str:
    """A SHA-256 of the names, types, shapes and values of the leaves of `tree`."""
    sha = hashlib.sha256()
    for name, array in sorted(flatten(tree).items()):
        sha.update(f"{name} {array.dtype} {array.shape}".encode())
        sha.update(array.reshape(-1).view(np.uint8).data)
    return sha.hexdigest()


def _named(tree: Any) -> list[tuple[str, Any]]:
    leaves = jax.tree.leaves_with_path(_as_stored(tree))
    return [(jax.tree_util.keystr(path, simple=True, separator="/"), leaf) for path, leaf in leaves]


def _as_stored(tree: Any) -> Any:
    if type(tree) in _STORED_NAMES:
        return OrderedDict(zip(_STORED_NAMES[type(tree)], map(_as_stored, tree), strict=True))
    if jax.tree_util.all_leaves([tree]):
        return tree
    return jax.tree.map(_as_stored, tree, is_leaf=lambda node: type(node) in _STORED_NAMES)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
