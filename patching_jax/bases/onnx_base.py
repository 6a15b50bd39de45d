"""An ONNX file as a base, run by onnxruntime."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from patching_jax.bases import layer_choice, outputs, pooling, table_features
from patching_jax.bases.onnx_inputs import Inputs
from patching_jax.bases.protocol import Base, Reading
from patching_jax.core import validation
from patching_jax.core.errors import InputError, check_choice


class OnnxBase(Base):
    """What `from_onnx` returns.

    Attributes:
        values: The graph's value behind each layer.
        table: For a model that is no network, the layer with the table that it classifies.
        flags: The number of columns whose gaps are flagged.
    """

    def __init__(self, path: str | os.PathLike[str], layer: str | None, output: str) -> None:
        from patching_jax.bases import onnx_answers, onnx_file, onnx_graph

        self.file = onnx_file.OnnxFile(path)
        graph = self.file.model.graph
        declared = onnx_graph.inputs(graph)
        self.inputs = Inputs(declared, {n: onnx_graph.known_values(graph, n) for n in declared})
        self.answers = onnx_answers.Answers(graph, output)
        self.layer, self.fingerprint = layer, self.file.digest()
        self.columns, self.input_shape = self.inputs.columns, self.inputs.shape
        self.input_dtypes = self.inputs.dtypes
        self.classes, self.rule = self.answers.classes, self.answers.rule
        self._depths = onnx_graph.depths(graph)
        self._convolves = onnx_graph.uses(graph, *onnx_graph.CONVOLUTIONS)
        # Elsewhere, 8-bit values have a scale that changes with the batch.
        self._in_integers = onnx_graph.uses(graph, "QLinear", "QGemm")
        self.values, self.table, self.flags = {name: name for name in self._depths}, None, 0
        if table := onnx_graph.table(graph):
            self.table = f"{table[0]}:table"
            self.values[self.table] = table[0]
            self._described = table_features.split_columns(table[1])
            if self.input_shape and onnx_graph.uses(graph, "Imputer", "Tree", "IsNaN"):
                self.flags = self.input_shape[0] or 0
        if layer is not None:
            check_choice("layer", layer, self.values)

    def block_rows(self, x: Any) -> int:
        return super().block_rows(x) if self.table is None else table_features.BLOCK_ROWS

    def _choose(self, x: Any) -> tuple[str, ...]:
        if self.table:
            return (self.table,)
        # Files need not state the shapes of inner values, so a block is run to see them.
        rows = self.inputs.rows or 2
        feed = self.inputs.feed(validation.take(validation.as_rows(x), np.zeros(rows, int)))
        values = self.file.run(list(self._depths), feed, once=True)
        taps = []
        for (name, depth), value in zip(self._depths.items(), values, strict=True):
            if _has_rows(value, rows):
                rounded = self._in_integers and value.itemsize == 1
                if value.dtype.kind == "f" or name in feed or rounded:
                    shape = pooling.channels_last(value, self._convolves).shape[1:]
                    taps.append(layer_choice.Tap(name, shape, depth))
        return layer_choice.candidates(taps)

    def tabular(self, layer: str) -> bool:
        return layer == self.table

    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        for layer in set(layers) - self.values.keys():
            check_choice("layer", layer, self.values)
        feed, names, found = self.inputs.feed(x), self.answers.names, []
        values = self.file.run([*(self.values[layer] for layer in layers), *names], feed)
        for layer, value in zip(layers, values, strict=False):
            if not _has_rows(value, x.shape[0]):
                raise InputError(f"The layer {layer!r} does not hold numbers for each row.")
            found.append(self.layer_features(layer, value, self.flags and validation.gaps(x)))
        if layers and self.answers.quantised:
            # Reading a layer stops it from being fused, and the integer kernels round differently.
            values = self.file.run(names, feed)
        return found, *self.answers.read(*values[-len(names) :])

    def layer_features(self, layer: str, values: Any, gaps: Any) -> Any:
        """The NumPy or JAX `values` of a `layer` as `[n, d]`. With `flags`, it needs the `gaps`."""
        if layer != self.table:
            return table_features.of_maps(values, self._convolves)
        found = table_features.of_table(values.reshape(len(values), -1), self._described)
        return table_features.with_gaps(found, gaps) if self.flags else found


def from_onnx(
    path: str | os.PathLike[str], layer: str | None = None, *, output: str = "auto"
) -> OnnxBase:
    """A base from an ONNX classifier. Needs the extra `onnx`.

    Args:
        path: The model's file.
        layer: The name of the graph's value to engage. None leaves the choice to the `Patcher`.
        output: `"logits"`, `"probabilities"`, or `"auto"` to tell them apart.
    """
    try:
        return OnnxBase(path, layer, outputs.Kind(output).name)
    except ImportError as error:
        raise InputError("ONNX models need the extra: pip install '.[onnx]'.") from error


def _has_rows(value: Any, rows: int) -> bool:
    numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return numbers and value.ndim >= 2 and len(value) == rows
