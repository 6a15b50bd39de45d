"""An ONNX file as a base, run by onnxruntime."""

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from patching_jax.bases import layer_choice, onnx_graph, outputs, pooling
from patching_jax.bases.protocol import Base
from patching_jax.errors import InputError, check_choice


class OnnxBase(Base):
    """What `from_onnx` returns.

    Attributes:
        input_shape: The shape of one row, with None for sizes that the model leaves free.
        columns: The names of the inputs, if the model has one for each column of a table.
        input_dtypes: The type of each input, by name.
    """

    def __init__(self, model: Any, layer: str | None, output: str) -> None:
        import onnx

        graph = model.graph
        tensors = {value.name: value.type.tensor_type for value in onnx_graph.inputs(graph)}
        shapes = [[max(dim.dim_value, 0) or None for dim in t.shape.dim] for t in tensors.values()]
        if len(shapes) == 1 and len(shapes[0]) > 1:
            self.columns, self.input_shape = None, tuple(shapes[0][1:])
        elif shapes and all(shape[1:] == [1] for shape in shapes):
            self.columns, self.input_shape = tuple(tensors), (len(tensors),)
        else:
            raise InputError(
                "The model must take one input [rows, ...], or an input [rows, 1] for each column, "
                f"not {dict(zip(tensors, shapes, strict=True))}. Use from_function for it."
            )
        self.layer = layer
        self.fingerprint = hashlib.sha256(graph.SerializeToString()).hexdigest()
        self._model = model
        self._fixed_rows = shapes[0][0]
        self.input_dtypes = {
            name: onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            for name, tensor in tensors.items()
        }
        self._depths = onnx_graph.depths(graph, tensors)
        self._scores = onnx_graph.scores(graph)
        self._output = onnx_graph.output_kind(graph, self._scores) if output == "auto" else output
        self._channels_first = onnx_graph.convolves(graph)
        self._sessions: dict[tuple[str, ...], Any] = {}
        if layer is not None:
            check_choice("layer", layer, self._depths)

    def candidates(self, x: Any) -> tuple[str, ...]:
        if self.layer is not None:
            return (self.layer,)
        # Files need not state the shapes of inner values, so a block is run to see them.
        rows = self._as_input(x[:1]).repeat(self._fixed_rows or 2, axis=0)
        names = tuple(self._depths)
        taps = [
            layer_choice.Tap(name, self._oriented(value).shape[1:], self._depths[name])
            for name, value in zip(names, self._run(rows, names), strict=True)
            if _has_rows(value, len(rows))
            and (value.dtype.kind == "f" or name in self.input_dtypes)
        ]
        del self._sessions[names]
        return layer_choice.candidates(taps)

    def read(self, x: Any, layers: Sequence[str]) -> tuple[list[np.ndarray], np.ndarray]:
        rows = self._as_input(x)
        for layer in layers:
            check_choice("layer", layer, self._depths)
        # A model exported with a fixed number of rows gets that many, the last one repeated.
        size = self._fixed_rows or len(rows)
        blocks = []
        for start in range(0, len(rows), size):
            block = rows.take(np.arange(start, start + size), axis=0, mode="clip")
            *values, scores = self._run(block, (*layers, self._scores))
            for layer, value in zip(layers, values, strict=True):
                if not _has_rows(value, size):
                    raise InputError(f"The layer {layer!r} does not hold numbers for each row.")
            features = [pooling.to_features(self._oriented(value)) for value in values]
            blocks.append([*features, outputs.to_probabilities(scores, self._output)])
        joined = [np.concatenate(parts)[: len(rows)] for parts in zip(*blocks, strict=True)]
        return joined[:-1], joined[-1]

    def _as_input(self, x: Any) -> np.ndarray:
        rows = np.asarray(x, object if self.columns else None)
        fixed = [size for size in self.input_shape if size]
        if len(fixed) == len(self.input_shape) and rows.shape[1:] == (math.prod(fixed),):
            return rows.reshape(len(rows), *fixed)
        if rows.ndim != 1 + len(self.input_shape) or any(
            size not in (None, got)
            for size, got in zip(self.input_shape, rows.shape[1:], strict=True)
        ):
            raise InputError(
                f"The model takes rows of the shape {list(self.input_shape)}, "
                f"not {list(rows.shape[1:])}."
            )
        return rows

    def _oriented(self, value: np.ndarray) -> np.ndarray:
        return pooling.channels_last(value, self._channels_first)

    def _run(self, rows: np.ndarray, names: tuple[str, ...]) -> list[Any]:
        """The values `names` for one block of rows."""
        parts = np.split(rows, len(self.input_dtypes), axis=1)
        wanted = list(dict.fromkeys(name for name in names if name not in self.input_dtypes))
        try:
            feed = {
                name: part.astype(dtype, copy=False)
                for (name, dtype), part in zip(self.input_dtypes.items(), parts, strict=True)
            }
            if names not in self._sessions:
                self._sessions[names] = _session(self._model, wanted)
            values = self._sessions[names].run(wanted, feed)
        except Exception as error:  # onnxruntime's errors share no narrower class.
            raise InputError(f"onnxruntime cannot run the model on these rows: {error}") from error
        found = {**feed, **dict(zip(wanted, values, strict=True))}
        return [found[name] for name in names]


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
        import onnx
        import onnxruntime  # noqa: F401
        from google.protobuf.message import DecodeError
    except ImportError as error:
        raise InputError("ONNX models need the extra: pip install '.[onnx]'.") from error
    if not Path(path).is_file():
        raise InputError(f"There is no model file at {path}.")
    try:
        model = onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not an ONNX model ({error}).") from error
    if not model.graph.output:
        raise InputError(f"{path} is damaged, or is not an ONNX model (it has no output).")
    return OnnxBase(model, layer, outputs.check_kind(output))


def _session(model: Any, names: Sequence[str]) -> Any:
    """A session on a copy of `model` whose outputs are the values `names`."""
    import onnx
    import onnxruntime

    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised; printing them too is noise.
    # Idle threads would otherwise spin on the cores that JAX needs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    providers = [name for name in providers if name in onnxruntime.get_available_providers()]
    return onnxruntime.InferenceSession(copy.SerializeToString(), options, providers=providers)


def _has_rows(value: Any, rows: int) -> bool:
    numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return numbers and value.ndim >= 2 and len(value) == rows
