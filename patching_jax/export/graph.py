"""An ONNX graph under construction, whose values all have one entry for each row."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import DTypeLike

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"
OPSET = 20  # The lowest that onnxruntime 1.20 runs with all the operators on text.
_VERSIONS, _IR_VERSION = {"": OPSET, ML: 2, MICROSOFT: 1}, 9


@dataclasses.dataclass(frozen=True)
class Value:
    """A tensor `[rows, *shape]`. Text has the type object."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def ndim(self) -> int:
        """The rank of one row."""
        return len(self.shape)


# A NumPy array is a constant: the same for all rows, and without their axis.
Array: TypeAlias = Value | np.ndarray
# What stands for a base: the features `[d]` of each layer that a patch reads, the probabilities
# `[c]`, and the slot of the model's own label, where these do not tell it.
Front: TypeAlias = tuple[list[Value], Value, Value | None]


class Graph:
    """Nodes and constants, named with a `prefix`. What is asked for twice is added once."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.inputs: list[Value] = []
        self._nodes: dict[bytes, onnx.NodeProto] = {}
        self._constants: dict[tuple, tuple[str, np.ndarray]] = {}
        self._reshaped: dict[str, Value] = {}

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> Value:
        """A new input. A size of 0 leaves an axis free, in an input that nothing reads."""
        self.inputs.append(Value(name, np.dtype(dtype), tuple(shape)))
        return self.inputs[-1]

    def node(self, kind: str, inputs: Sequence[Any], count: int, **attributes: Any) -> list[str]:
        """The `count` outputs of an operator. Integers and lists of them count as constants."""
        node = onnx.helper.make_node(kind, list(map(self._name, inputs)), [], **attributes)
        known = self._nodes.setdefault(node.SerializeToString(), node)
        if known is node:
            node.output.extend(f"{self.prefix}{len(self._nodes)}.{i}" for i in range(count))
        return list(known.output)

    def op(
        self,
        kind: str,
        *inputs: Any,
        dtype: DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        **attributes: Any,
    ) -> Value:
        """An operator's one output. It is like the first `Value`, but for `dtype` and `shape`."""
        like = next(value for value in inputs if isinstance(value, Value))
        (name,) = self.node(kind, inputs, 1, **attributes)
        dtype = like.dtype if dtype is None else np.dtype(dtype)
        return Value(name, dtype, like.shape if shape is None else tuple(shape))

    def elementwise(self, kind: str, *inputs: Array, **options: Any) -> Value:
        """`op` with NumPy's broadcasting."""
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        # Without a first axis of 1, a network's values have the rank that runtimes fuse.
        kept = slice(shape[:1] == (1,), None)
        aligned = [
            self.reshape(x, ((1,) * (len(shape) - x.ndim) + x.shape)[kept])
            if isinstance(x, Value) or x.ndim
            else x
            for x in inputs
        ]
        return self.reshape(self.op(kind, *aligned, shape=shape[kept], **options), shape)

    def cast(self, x: Any, dtype: DTypeLike) -> Any:
        """`x` in another type."""
        if not isinstance(x, Value) or x.dtype == dtype:
            return x if x.dtype == dtype else x.astype(dtype)
        return self.elementwise("Cast", x, dtype=dtype, to=_element_type(dtype))

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        """`x` with each row in another shape."""
        if not isinstance(x, Value):
            return x.reshape(shape)
        source = self._reshaped.get(x.name, x)
        if source.shape == tuple(shape):
            return source
        result = self.op("Reshape", source, [-1, *shape], shape=shape)
        self._reshaped[result.name] = source
        return result

    def transpose(self, x: Any, axes: Sequence[int]) -> Any:
        """`x` with the axes of each row in another order."""
        if not isinstance(x, Value):
            return x.transpose(axes)
        moved = [axis for axis in axes if x.shape[axis] != 1]
        shape, kept = [x.shape[axis] for axis in axes], sorted(moved)
        if moved != kept:
            order = [0, *(1 + kept.index(axis) for axis in moved)]
            x = self.reshape(x, [x.shape[axis] for axis in kept])
            x = self.op("Transpose", x, shape=[size for size in shape if size != 1], perm=order)
        return self.reshape(x, shape)

    def grouped(self, x: Any, *groups: Sequence[int]) -> Any:
        """`x` with one axis for each of the `groups` of its axes."""
        shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return self.reshape(self.transpose(x, [axis for group in groups for axis in group]), shape)

    def concatenate(self, parts: Sequence[Array], axis: int) -> Value:
        """`parts` along an `axis` of the rows. A constant is repeated for each row."""
        parts = [part for part in parts if part.shape[axis]]
        like = next(part for part in parts if isinstance(part, Value))
        shape = [*like.shape[:axis], sum(p.shape[axis] for p in parts), *like.shape[axis + 1 :]]
        repeated = [part if isinstance(part, Value) else self._repeat(part, like) for part in parts]
        return self.op("Concat", *repeated, shape=shape, axis=axis + 1)

    def finish(self, outputs: Mapping[str, Value]) -> onnx.GraphProto:
        """The graph with these `outputs`, and only the nodes and constants that they need."""
        named = [onnx.helper.make_node("Identity", [v.name], [n]) for n, v in outputs.items()]
        graph = onnx.helper.make_graph(
            [*self._nodes.values(), *named],
            self.prefix,
            [_declared(value.name, value) for value in self.inputs],
            [_declared(name, value) for name, value in outputs.items()],
            [onnx.numpy_helper.from_array(array, name) for name, array in self._constants.values()],
        )
        return prune(graph)

    def model(self, outputs: Mapping[str, Value]) -> onnx.ModelProto:
        """The model around what `finish` gives."""
        graph = self.finish(outputs)
        domains = sorted({node.domain for node in nodes_of(graph)})
        versions = [onnx.helper.make_opsetid(domain, _VERSIONS[domain]) for domain in domains]
        return onnx.helper.make_model(graph, opset_imports=versions, ir_version=_IR_VERSION)

    def _repeat(self, constant: np.ndarray, like: Value) -> Value:
        rows = self.op("Shape", like, end=1)
        shape = self.op("Concat", rows, [1] * constant.ndim, axis=0)
        return self.op("Expand", constant, shape, dtype=constant.dtype, shape=constant.shape)

    def _name(self, x: Any) -> str:
        if isinstance(x, Value):
            return x.name
        array = np.asarray(x, None if isinstance(x, np.ndarray | np.generic) else np.int64)
        content = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
        key = array.dtype, array.shape, hashlib.sha256(content).digest()
        return self._constants.setdefault(key, (f"{self.prefix}c{len(self._constants)}", array))[0]


def prune(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Takes the nodes and constants that no output depends on out of `graph`, and returns it."""
    needed = {value.name for value in (*graph.input, *graph.output)}
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.intersection(node.output):
            bodies = (inner for attribute in node.attribute for inner in nodes_of(attribute.g))
            needed.update(name for inner in (node, *bodies) for name in inner.input)
        else:
            del graph.node[index]
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name not in needed:
            del graph.initializer[index]
    return graph


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The nodes of `graph`, with those in the bodies of its loops and branches."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def _element_type(dtype: DTypeLike) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = ["rows", *(size or None for size in value.shape)]
    return onnx.helper.make_tensor_value_info(name, _element_type(value.dtype), shape)
