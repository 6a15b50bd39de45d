"""What the structure of an ONNX graph says about its values."""

from typing import Any

import numpy as np
import onnx

CONVOLUTIONS = {"Conv", "ConvInteger", "ConvTranspose", "FusedConv", "QLinearConv"}
LAYERS = CONVOLUTIONS | {
    *("Gemm", "FusedGemm", "QGemm", "MatMul", "FusedMatMul", "MatMulInteger", "MatMulNBits"),
    *("QLinearMatMul", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"),
}
CLASSIFIERS = {"LinearClassifier", "SVMClassifier", "TreeEnsemble", "TreeEnsembleClassifier"}
_PASS_THROUGH = {
    *("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"),
    *("QuantizeLinear", "DequantizeLinear"),
}
_PICKING = _PASS_THROUGH | {"Gather", "ArrayFeatureExtractor"}
_PREPARING = _PICKING | {
    "Concat",
    "Imputer",
    "Normalizer",
    "OneHotEncoder",
    "Scaler",
    "LabelEncoder",
}
_KNOWN = ("cats_strings", "keys_strings", "cats_int64s", "keys_int64s")
_THRESHOLDS = (b"BRANCH_LEQ", b"BRANCH_LT", b"BRANCH_GTE", b"BRANCH_GT", 0, 1, 2, 3)


def inputs(graph: Any) -> dict[str, tuple[np.dtype, list[int | None]]]:
    """The type of each input, object for text, and its shape, with None for free sizes."""
    weights = {weight.name for weight in graph.initializer}  # Old files list them as inputs too.
    tensors = {v.name: v.type.tensor_type for v in graph.input if v.name not in weights}
    return {
        name: (
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type),
            [max(dim.dim_value, 0) or None for dim in tensor.shape.dim],
        )
        for name, tensor in tensors.items()
    }


def uses(graph: Any, *operators: str) -> bool:
    """Whether the graph has an operator whose name begins as one of `operators`."""
    return any(node.op_type.startswith(operators) for node in graph.node)


def attributes(node: Any) -> dict[str, Any]:
    """A node's attributes by name, with tensors as arrays."""
    found = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    tensors = (item for item in node.attribute if item.HasField("t"))
    return found | {item.name: onnx.numpy_helper.to_array(item.t) for item in tensors}


def source(graph: Any, name: str) -> Any:
    """The node that computes the value `name`, past those that only pass it on; or an empty one."""
    for node in reversed(graph.node):
        if name in node.output:
            if node.op_type not in _PASS_THROUGH:
                return node
            name = node.input[0]
    return onnx.NodeProto()


def constant(graph: Any, name: str) -> np.ndarray:
    """The value `name` if it is constant, and else an empty array."""
    weights = (onnx.numpy_helper.to_array(one) for one in graph.initializer if one.name == name)
    return next(weights, attributes(source(graph, name)).get("value", np.zeros(0)))


def depths(graph: Any) -> dict[str, int]:
    """The tensors that depend on the inputs, in order, with the learned layers run by then."""
    found, depth = dict.fromkeys(inputs(graph), 0), 0
    for node in graph.node:
        if node.op_type != "ZipMap" and any(name in found for name in node.input):
            depth += node.op_type in LAYERS | CLASSIFIERS
            found.update({name: depth for name in node.output if name})
    return found


def table(graph: Any) -> tuple[str, list[tuple[int, float]]] | None:
    """For a model that is no network: the table that it classifies, and where trees split it."""
    first = next((node for node in graph.node if node.op_type in LAYERS | CLASSIFIERS), None)
    if first is not None and first.op_type in CLASSIFIERS:
        found = attributes(first)
        splits = found.get("nodes_splits", found.get("nodes_values", ()))
        nodes = zip(
            *(found.get(f"nodes_{k}", ()) for k in ("featureids", "modes")), splits, strict=False
        )
        return first.input[0], [(i, at) for i, mode, at in nodes if mode in _THRESHOLDS]
    if first is not None and not any(node.op_type == "Scan" for node in graph.node):
        return None
    # Neighbours or naive Bayes: the last value before the arithmetic begins.
    prepared = list(inputs(graph))
    for node in graph.node:
        if node.op_type in _PREPARING and node.input[0] in prepared:
            prepared.extend(node.output)
        elif used := [name for name in node.input if name in prepared]:
            return used[0], []
    return None


def known_values(graph: Any, name: str) -> list[Any]:
    """The categories of the first encoder that the input `name` reaches."""
    reached = {name}
    for node in graph.node:
        if node.input and node.input[0] in reached:
            if node.op_type in _PICKING:
                reached.update(node.output)
            elif node.op_type in ("OneHotEncoder", "LabelEncoder"):
                known = next(filter(None, map(attributes(node).get, _KNOWN)), ())
                return [v.decode(errors="replace") if isinstance(v, bytes) else v for v in known]
    return []
