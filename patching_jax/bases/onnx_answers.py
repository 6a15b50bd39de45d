"""An ONNX graph's outputs as probabilities that agree with its own labels."""

from typing import Any

import numpy as np

from patching_jax.bases import onnx_graph, outputs
from patching_jax.bases.onnx_graph import attributes, source
from patching_jax.bases.rule import Rule
from patching_jax.core.classes import check_classes
from patching_jax.core.errors import InputError

_TIE = 1e-6
_ROWS_TO_JUDGE = 8
_LABEL_TYPES = (6, 7, 8, 9)  # int32, int64, string, bool.


class Answers:
    """How to read a graph's outputs.

    Attributes:
        names: The values that `read` takes: the scores, and the labels if there are any.
        classes: The class of each score, if the graph names them.
        quantised: Whether the graph rounds values to 8 bits.
        rule: What its labels have shown so far.
    """

    def __init__(self, graph: Any, output: str) -> None:
        scores, label = _scores(graph), _label(graph)
        self.names = (scores, label) if label else (scores,)
        self.classes = _classes(graph, self.names)
        self.rule, self.quantised = Rule(), onnx_graph.uses(graph, "QuantizeLinear")
        # Such an SVM votes for its label, but fits its probabilities apart.
        svms = (attributes(node) for node in graph.node if node.op_type == "SVMClassifier")
        self._votes = any(svm.get("prob_a") for svm in svms)
        last = source(graph, scores).op_type.removeprefix("QLinear")
        kinds = dict.fromkeys(["Softmax", "Sigmoid"], "probabilities")
        kinds |= dict.fromkeys(["Gemm", "QGemm", "LogSoftmax"], "logits")
        self._kind = kinds.get(last, output) if output == "auto" else output
        self._affine = _is_affine(graph, scores)
        duels = last == "SVMClassifier" and not self._votes and len(self.classes or ()) > 2
        self._labels_only = scores == label or (duels and output == "auto")
        if self._labels_only and not (label and self.classes):
            raise InputError("The model has no output with a score for each class.")

    def are_labels(self, dtype: np.dtype, shape: tuple[int, ...]) -> bool:
        """Whether a label output of this type, and this shape for a row, names one class."""
        texts = any(isinstance(name, str) for name in self.classes or ())
        return dtype.hasobject == texts and set(shape) <= {1}

    def read(self, scores: np.ndarray, labels: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities `[n, c]` and the slots `[n]` of the labels, from the values `names`."""
        if labels is None or not self.are_labels(labels.dtype, labels.shape[1:]):
            probs = self.probabilities(scores, None)
            return probs, probs.argmax(1)
        known = self.classes or range(max(scores[0].size, 2))
        slots = outputs.slots(labels, np.array(known, object if labels.dtype.hasobject else int))
        probs = self.probabilities(scores, slots)
        if np.isfinite(probs).all():
            self.rule.see(probs, slots)
            against, count = np.sum(slots != probs.argmax(1)), len(probs)
            if 2 * against > count >= _ROWS_TO_JUDGE and not (self._votes or self.rule.monotone):
                raise InputError(
                    f"The model's label output contradicts its probabilities on {against} of "
                    f"{count} rows. Export it again, or wrap it with from_function."
                )
        return probs, slots

    def probabilities(self, scores: Any, slots: Any) -> Any:
        """`[n, c]` from NumPy or JAX `scores`, and the `slots` `[n]` of any labels."""
        if self._labels_only:
            return outputs.of_labels(slots, len(self.classes or ()))
        xp, kind = scores.__array_namespace__(), self._kind
        if kind == "auto" and scores.size == len(scores) and self._affine:
            kind = "logits"
        found = outputs.to_probabilities(scores, kind)
        probs = outputs.rescaled(found) if self.quantised else found
        if self.classes and len(self.classes) != probs.shape[1]:
            raise InputError(
                f"The model names {len(self.classes)} classes, but has {probs.shape[1]} scores."
            )
        if slots is None or (xp is np and (slots == probs.argmax(1)).all()):
            return probs
        # Scores give way to the labels. Probabilities that the model has stated do not.
        stated: Any = kind == "probabilities"
        if kind == "auto":
            stated = (found == scores.reshape(found.shape).astype("float32")).all(1)
        lead = probs.max(1) - xp.where(slots[:, None] == np.arange(probs.shape[1]), probs, 0).sum(1)
        return outputs.favouring(probs, xp.where(stated & (lead > _TIE), probs.argmax(1), slots))


def _scores(graph: Any) -> str:
    """The value that holds the class scores, among outputs such as a label or an embedding."""

    def rank(value: Any) -> tuple[bool, bool]:
        named = any(word in value.name.lower() for word in ("prob", "logit", "score"))
        return value.type.tensor_type.elem_type in _LABEL_TYPES, not named

    # scikit-learn's converter wraps the probabilities in a list of dictionaries.
    wrapped = (node.input[0] for node in graph.node if node.op_type == "ZipMap")
    return next(wrapped, min(graph.output, key=rank).name)


def _label(graph: Any) -> str | None:
    """The output that holds each row's class, or its index."""
    for value in graph.output:
        maker = source(graph, value.name)
        decides = maker.op_type in onnx_graph.CLASSIFIERS | {"ArgMax"} or _looked_up(graph, maker)
        named = maker.op_type and "label" in value.name.lower()
        if value.type.tensor_type.elem_type in _LABEL_TYPES and (decides or named):
            return value.name
    return None


def _classes(graph: Any, outputs: tuple[str, ...]) -> tuple[Any, ...] | None:
    wrappers = [node for node in graph.node if node.op_type == "ZipMap"]
    for node in wrappers + [source(graph, name) for name in reversed(outputs)]:
        listed = (v for k, v in attributes(node).items() if k.startswith("classlabels_") and v)
        if names := next(listed, None) or _looked_up(graph, node):
            return check_classes([n.decode() if isinstance(n, bytes) else n for n in names])
    return None


def _looked_up(graph: Any, node: Any) -> list[Any]:
    """The constant list from which `node` picks by an ArgMax, if it does."""
    picks = node.op_type in ("ArrayFeatureExtractor", "Gather")
    if not picks or source(graph, node.input[1]).op_type != "ArgMax":
        return []
    return onnx_graph.constant(graph, node.input[0]).ravel().tolist()


def _is_affine(graph: Any, name: str) -> bool:
    """Whether the value `name` is a score that no activation has bounded."""
    node = source(graph, name)
    if node.op_type in ("Add", "QLinearAdd", "Mul"):
        return any(_is_affine(graph, term) for term in node.input)
    if node.op_type in ("ArrayFeatureExtractor", "Gather", "Slice"):
        return _is_affine(graph, node.input[0])
    if node.op_type in ("LinearClassifier", "SVMClassifier"):
        found = attributes(node)
        return found.get("post_transform", b"NONE") == b"NONE" and not found.get("prob_a")
    return node.op_type in onnx_graph.LAYERS
