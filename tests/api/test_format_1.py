"""A state of format 1, as the first release wrote it. Every later release must open it.

Never write the file anew. If a learner's state changes, convert old states when they are loaded.
"""

import lzma
from pathlib import Path

import numpy as np
import pandas as pd

from patching_jax.api.patcher import Patcher
from patching_jax.networks.outside.function_base import from_function

FIXTURES = Path(__file__).parents[1] / "fixtures"
CORNERS = pd.DataFrame({"up": [0.0, 0.0, 3.0], "right": [-3.0, 3.0, 0.0]})


def model(x):
    """Calls the left half of the plane "west" and the right half "east"."""
    return 1 / (1 + np.exp(-2 * x[:, 0])), x


def opened(name, tmp_path):
    (tmp_path / name).write_bytes(
        lzma.decompress((FIXTURES / f"patcher_{name}_format_1.safetensors.xz").read_bytes())
    )
    return Patcher.load(tmp_path / name, from_function(model))


def test_auto_opens_and_answers_as_it_learned(tmp_path):
    # It saw 100 rows as the base has them, then 300 with the two names swapped and a third class.
    patcher = opened("auto", tmp_path)
    assert patcher.classes_.tolist() == ["west", "east", "north"]
    assert patcher.columns == ("right", "up")
    assert patcher.extra == {"made by": "0.1.0"}
    assert [event.kind for event in patcher.events_] == ["new_class", "drift"]
    assert (patcher.status().rows, patcher.status().concept) == (400, 1)
    assert patcher.predict(CORNERS).tolist() == ["east", "west", "north"]


def test_a_variant_opens_and_goes_on_learning(tmp_path):
    patcher = opened("excl_patchee", tmp_path)
    assert patcher.predict(CORNERS).tolist() == ["east", "west", "north"]
    rows = pd.concat([CORNERS] * 1000)
    patcher.partial_fit(rows, ["north", "west", "north"] * 1000)
    assert patcher.predict(CORNERS).tolist() == ["north", "west", "north"]
