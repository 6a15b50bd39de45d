"""An ONNX base, whole: the patch's nodes are added to the model's own graph."""

import functools
from collections.abc import Sequence

import numpy as np
import onnx
import onnx.inliner

from patching_jax.bases import table_features
from patching_jax.bases.onnx_base import OnnxBase
from patching_jax.core import validation
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Rows
from patching_jax.export import text, tracing
from patching_jax.export.feeding import OUTPUTS
from patching_jax.export.graph import OPSET, Front, Graph, Value, nodes_of, prune

# From here on, every operator that the patch needs has the form that the export writes.
_LEAST_OPSET = 18


def front(graph: Graph, base: OnnxBase, rows: Rows, layers: Sequence[str]) -> Front:
    """Takes the model's own inputs, and refers to its values. `joined` then adds its nodes."""
    if base.file.external:
        raise InputError("The model is larger than the 2 GB that one ONNX file can hold.")
    answers, masks = base.answers, []
    feed = base.inputs.feed(validation.take(rows, np.zeros(base.inputs.rows or 2, int)))
    for name, cells in feed.items():
        # The patch was learned on rows of one shape, and another would be cut up wrongly.
        graph.input(name, cells.dtype, [size if layers else 0 for size in cells.shape[1:]])
        flat = graph.reshape(Value(name, cells.dtype, cells.shape[1:]), [cells[0].size])
        masks.append(text.empty(graph, flat, base.inputs.empty.get(name, "")))
    names = [*(base.values[layer] for layer in layers), *answers.names]
    values = [
        Value(_renamed(base, name), example.dtype, example.shape[1:])
        for name, example in zip(names, base.file.run(names, feed), strict=True)
    ]
    gaps, found, slots = graph.concatenate(masks, 0), [], None
    for layer, value in zip(layers, values, strict=False):
        value = tracing.apply(graph, functools.partial(base.layer_features, layer), value, gaps)
        found.append(tracing.apply(graph, table_features.filled, value))
    scores, *labels = values[len(layers) :]
    if labels and answers.are_labels(labels[0].dtype, labels[0].shape):
        label = graph.reshape(labels[0], ())
        slots = text.slots(graph, label, answers.classes) if answers.classes else label
        slots = graph.cast(slots, np.int64)
    return found, tracing.apply(graph, answers.probabilities, scores, slots), slots


def joined(base: OnnxBase, patch: onnx.ModelProto) -> onnx.ModelProto:
    """The base's model, followed by the `patch` whose graph began with `front`."""
    reads_text = any(node.op_type == "StringConcat" for node in nodes_of(patch.graph))
    model = _upgraded(base.file.model, OPSET if reads_text else _LEAST_OPSET)
    for node in nodes_of(model.graph):
        for names in (node.input, node.output):
            names[:] = [_renamed(base, name) for name in names]
    own = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    for value in [value for value in patch.graph.input if value.name in own]:
        for dim, size in zip(own[value.name], value.type.tensor_type.shape.dim, strict=True):
            if size.dim_value:
                dim.dim_value = size.dim_value
        patch.graph.input.remove(value)
    del model.graph.output[:], model.graph.value_info[:]
    model.graph.MergeFrom(patch.graph)
    prune(model.graph)
    domains = {"", *(entry.domain for entry in model.opset_import)}
    model.opset_import.extend(entry for entry in patch.opset_import if entry.domain not in domains)
    model.ir_version = max(model.ir_version, patch.ir_version)
    return model


def _renamed(base: OnnxBase, name: str) -> str:
    """The model's own outputs may have the names of the export's."""
    clashes = name in OUTPUTS and name not in base.input_dtypes
    return f"{name} of {base.fingerprint}" if clashes else name


def _upgraded(original: onnx.ModelProto, least: int) -> onnx.ModelProto:
    """A copy, with operators that are recent enough for the patch's."""
    model = onnx.inliner.inline_local_functions(original)
    versions = {entry.domain.removeprefix("ai.onnx"): entry.version for entry in model.opset_import}
    if "" not in versions:
        model.opset_import.add(domain="", version=least)
    elif versions[""] < least:
        try:
            return onnx.version_converter.convert_version(model, least)
        except Exception as error:  # The converter's errors share no narrower class.
            raise InputError(
                f"The model cannot be converted from opset {versions['']} to {least} "
                f"({error}). Save it with opset {least} or later."
            ) from error
    return model
