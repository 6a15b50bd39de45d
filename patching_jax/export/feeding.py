"""A user's rows as the inputs of an export. Servers run this, so it must not import JAX."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from patching_jax.bases import further, outputs
from patching_jax.bases.onnx_base import OnnxBase
from patching_jax.bases.protocol import Base
from patching_jax.core import validation
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Rows

PROBABILITIES, LABEL = "base_probabilities", "base_label"
FEATURES = ("features", "more_features")
OUTPUTS = ("label", "probabilities")

Feed = dict[str, np.ndarray]


class Feeder:
    """Holds as much of a `base` as its export does not.

    Args:
        base: The base.
        inputs: The graph's, as `onnx_graph.inputs` gives them.
        layers: Those behind the inputs `FEATURES`.
    """

    def __init__(self, base: Base, inputs: Mapping[str, Any], layers: Sequence[str]) -> None:
        self._inputs = {name: dtype for name, (dtype, _) in inputs.items()}
        self._layers, model = list(layers), further.model_of(base)
        self._split = (base.own, base.columns) if isinstance(base, further.Further) else None
        self._onnx = model.inputs if isinstance(model, OnnxBase) else None
        self._base: Any = model if PROBABILITIES in inputs and not self._onnx else None

    def __call__(self, rows: Rows) -> Feed:
        base, feed = self._base, {}
        if self._split:
            rows, others = further.split(rows, *self._split)
            feed = self._by_column(others, list(others))
        if self._onnx:
            return feed | self._onnx.feed(rows)
        if hasattr(base, "stated"):  # scikit-learn's.
            feed[PROBABILITIES] = outputs.narrowed(base.stated(rows))
            if LABEL in self._inputs:
                feed[LABEL] = np.array(base.classes, self._inputs[LABEL])[base.read(rows, [])[2]]
            if base.flags and base.steps:
                feed["gaps"] = validation.as_dense(validation.gaps(rows))
            rows = base.table(rows) if base.steps else base.inputs.spelled(base.inputs.named(rows))
        elif base:
            found, probs, _ = base.read_all(rows, self._layers, validation.as_dense)
            return feed | dict(zip(FEATURES, found, strict=False)) | {PROBABILITIES: probs}
        names = [name for name in self._inputs if name not in feed]
        if names in (["rows"], ["features"]) and not self._inputs[names[0]].hasobject:
            return feed | {names[0]: validation.as_dense(rows).astype(self._inputs[names[0]])}
        return feed | self._by_column(rows, names)

    def _by_column(self, table: Rows, names: Sequence[str]) -> Feed:
        """The columns of `table`, in order, as the inputs `names`, each `[n, 1]`."""
        dense = table if isinstance(table, np.ndarray | pd.DataFrame) else table.toarray()
        feed = {}
        for name, (_, column) in zip(names, pd.DataFrame(dense).items(), strict=True):
            cells, dtype = column.astype(object), self._inputs[name]
            if dtype.hasobject:
                cells = cells.where(cells.notna(), "").map(str)
            else:
                cells = cells.where(cells.notna() & (cells != ""))
            try:
                feed[name] = cells.to_numpy(dtype)[:, None]
            except (TypeError, ValueError) as error:
                raise InputError(f"The column {name!r} must hold numbers ({error}).") from error
        return feed
