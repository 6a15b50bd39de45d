"""What a file holds is decided by the file, and not by today's code."""

import functools
import lzma
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from patching_jax import methods
from patching_jax.auto.design import Design
from patching_jax.auto.embedding import Widths
from patching_jax.auto.experts.base import Base
from patching_jax.patcher import file
from patching_jax.shell.patcher import Patcher
from patching_jax.storage import trees


@pytest.mark.parametrize(
    "method, fixture",
    [
        ("auto", "service_format_2"),
        ("ridge", "ridge_format_1"),
        ("excl_patchee", "excl_patchee_format_1"),
    ],
)
def test_every_array_of_a_new_state_has_a_name_that_old_files_have(
    blobs, tmp_path, method, fixture
):
    packed = Path(__file__).parents[1] / "fixtures" / f"patcher_{fixture}.safetensors.xz"
    (tmp_path / "old").write_bytes(lzma.decompress(packed.read_bytes()))
    patcher = Patcher(blobs.base(), blobs.names, method).partial_fit(*blobs.original(200, 0))
    patcher.save(tmp_path / "new")
    old, new = (
        trees.under("candidates/0/", file.read(tmp_path / n).arrays) for n in ("old", "new")
    )
    assert new and set(new) == set(old)


def test_a_state_opens_after_the_default_experts_and_sizes_have_changed(
    blobs, tmp_path, monkeypatch
):
    x, y = blobs.drifted(200, 0)
    patcher = Patcher(blobs.base(), blobs.names).partial_fit(x, y)
    patcher.save(tmp_path / "state")
    other = functools.partial(Design, {"base": Base()}, Widths(per_feature=64), window=2048)
    other.from_json = Design.from_json
    monkeypatch.setattr(methods, "Design", other)
    loaded = Patcher.load(tmp_path / "state", blobs.base())
    np.testing.assert_array_equal(
        *(p.partial_fit(x, y).predict_proba(x) for p in (patcher, loaded))
    )


def test_a_file_leaves_out_the_places_that_no_concept_has_taken(blobs, tmp_path):
    patcher = Patcher(blobs.base(), blobs.names).partial_fit(*blobs.original(200, 0))
    patcher.partial_fit(*blobs.drifted(150, 1)).save(tmp_path / "state")
    arrays = load_file(tmp_path / "state")
    assert {len(array) for name, array in arrays.items() if "memory/patches" in name} == {2}
