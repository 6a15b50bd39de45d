import jax
import numpy as np
import pytest

from patching_jax.errors import InputError
from patching_jax.storage import atomic, trees


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "results.csv"
    atomic.write(path, "old")
    with pytest.raises(KeyboardInterrupt), atomic.replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "old")]


def test_a_write_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "state", tmp_path / "link"
    path.touch(mode=0o600)
    link.symlink_to(path)
    atomic.write(link, b"new")
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o600,
    )


def test_trees_come_back_with_keys_scalars_and_transposed_arrays():
    tree = {"key": jax.random.key(3), "a": (np.arange(6, dtype="f").reshape(2, 3).T, np.int32(4))}
    arrays = trees.flatten(tree)
    assert all(array.flags.c_contiguous for array in arrays.values())
    restored = trees.restore(tree, arrays)
    assert restored["key"] == tree["key"]
    assert (restored["a"][0].tolist(), restored["a"][1].shape) == ([[0, 3], [1, 4], [2, 5]], ())
    with pytest.raises(InputError, match="'a/1' is float32"):
        trees.restore(tree, arrays | {"a/1": np.float32(4)})
