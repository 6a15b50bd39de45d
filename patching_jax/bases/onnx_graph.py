"""What the structure of an ONNX graph says about its values."""

from collections.abc import Iterable
from typing import Any

_CONVOLUTIONS = {"Conv", "ConvInteger", "ConvTranspose", "FusedConv", "QLinearConv"}
_PRODUCTS = {"Gemm", "FusedGemm", "MatMul", "MatMulInteger", "QLinearMatMul"}
_CLASSIFIERS = {"LinearClassifier", "SVMClassifier", "TreeEnsemble", "TreeEnsembleClassifier"}
_LEARNED = _CONVOLUTIONS | _PRODUCTS | _CLASSIFIERS
_PASS_THROUGH = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze"}
_LABEL_TYPES = (6, 7, 8)  # int32, int64, string.


def inputs(graph: Any) -> list[Any]:
    """The inputs that a caller must feed. Old files list their weights as inputs too."""
    weights = {weight.name for weight in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def depths(graph: Any, sources: Iterable[str]) -> dict[str, int]:
    """The values that depend on `sources`, in order, with the learned layers run by then."""
    found, depth = dict.fromkeys(sources, 0), 0
    for node in graph.node:
        if any(name in found for name in node.input):
            depth += node.op_type in _LEARNED
            found.update({name: depth for name in node.output if name})
    return found


def convolves(graph: Any) -> bool:
    """Whether the graph has convolutions, whose maps have their channels first."""
    return any(node.op_type in _CONVOLUTIONS for node in graph.node)


def scores(graph: Any) -> str:
    """The value that holds the class scores, among outputs such as a label or an embedding."""
    # scikit-learn's converter wraps the probabilities in a list of dictionaries.
    for node in graph.node:
        if node.op_type == "ZipMap":
            return node.input[0]

    def rank(value: Any) -> tuple[bool, bool]:
        named = any(word in value.name.lower() for word in ("prob", "logit", "score"))
        return value.type.tensor_type.elem_type in _LABEL_TYPES, not named

    return min(graph.output, key=rank).name


def output_kind(graph: Any, name: str) -> str:
    """Whether the operator that makes the value `name` gives logits or probabilities, or "auto"."""
    makers = {made: node for node in graph.node for made in node.output}
    node = makers.get(name)
    while node is not None and node.op_type in _PASS_THROUGH:
        node = makers.pop(node.input[0], None)
    operator = None if node is None else node.op_type
    if operator in ("Softmax", "Sigmoid"):
        return "probabilities"
    return "logits" if operator in ("Gemm", "LogSoftmax") else "auto"
