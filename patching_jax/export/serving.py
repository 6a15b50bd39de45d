"""What MLflow loads. A saved model holds a copy of this code under a name of its own."""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from patching_jax.bases import onnx_session
from patching_jax.core import padding, validation
from patching_jax.export.feeding import OUTPUTS

EXPORT, FEEDER = "repair.onnx", "model.pickle"


class Served:
    """The export and the model in `folder`, on the user's own rows."""

    def __init__(self, folder: Path) -> None:
        self._session = onnx_session.start(folder / EXPORT)
        described = self._session.get_modelmeta().custom_metadata_map
        self._classes = json.loads(described["classes"])
        with (folder / FEEDER).open("rb") as file:
            self._feeder, self._layout = _Unpickler(file).load()

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """The columns `label` and `p_CLASS`, with a row for each of `model_input`."""
        x, index = model_input, model_input.index if isinstance(model_input, pd.DataFrame) else None
        if index is not None and not self._layout.columns:  # MLflow makes frames of arrays.
            x = validation.with_plain_numbers(x).to_numpy()
        rows, _ = validation.check_rows(x, self._layout)
        blocks = [[np.array(self._classes)[:0], np.zeros((0, len(self._classes)))]]
        for piece in padding.pieces(rows.shape[0]):
            feed = self._feeder(validation.take(rows, piece))
            blocks.append(onnx_session.run(self._session, OUTPUTS, feed))
        labels, probs = map(np.concatenate, zip(*blocks, strict=True))
        if not (finite := np.isfinite(probs).all(1)).all():
            raise ValueError(f"The model's output holds NaN or infinity in row {finite.argmin()}.")
        answers = pd.DataFrame(probs, index, [f"p_{name}" for name in self._classes])
        answers.insert(0, "label", labels)
        return answers


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """The package's classes come from this copy, whichever version may be installed."""
        package, dot, rest = module.partition(".")
        if package == "patching_jax":
            module = __name__.partition(".")[0] + dot + rest
        return super().find_class(module, name)


def _load_pyfunc(path: str) -> Served:
    return Served(Path(path))
