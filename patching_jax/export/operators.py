"""JAX's primitives as ONNX operators.

A rule takes the graph, the shape and type of the result, and the primitive's operands and
parameters. JAX's axis `i` is the axis `i + 1` of a `Value`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from patching_jax.core.errors import InputError
from patching_jax.export.graph import Array, Graph, Value

Rule = Callable[..., Any]

# Their rules take constants too, which saves XLA from compiling each.
ON_CONSTANTS = {"broadcast_in_dim", "convert_element_type", "reshape", "squeeze", "transpose"}

_ELEMENTWISE = {
    **{name: name.title() for name in ("abs", "add", "asinh", "ceil", "cos", "div", "erf", "exp")},
    **{name: name.title() for name in ("floor", "log", "min", "mul", "neg", "pow", "sign", "sin")},
    **{name: name.title() for name in ("sqrt", "sub", "tanh")},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    "logistic": "Sigmoid",
}


def _elementwise(kind: str, graph: Graph, out: Any, *operands: Array, **_: Any) -> Value:
    return graph.elementwise(kind, *operands, dtype=out.dtype)


def _logical(kind: str, graph: Graph, out: Any, *operands: Array) -> Value:
    return graph.elementwise(kind if out.dtype == bool else f"Bitwise{kind}", *operands)


def _max(graph: Graph, out: Any, x: Array, y: Array) -> Value:
    rectifies = isinstance(y, np.ndarray) and y.dtype == np.float32 and not y.ndim and y == 0
    return graph.elementwise("Relu", x) if rectifies else graph.elementwise("Max", x, y)


def _round(graph: Graph, out: Any, x: Value, *, rounding_method: lax.RoundingMethod) -> Value:
    _require(rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN, "rounding away from zero")
    return graph.elementwise("Round", x)


def _select(graph: Graph, out: Any, which: Array, *cases: Array) -> Array:
    if isinstance(which, np.ndarray) and which.min() == which.max():
        return cases[int(which.min())]
    dtype = np.int32 if out.dtype == bool else out.dtype  # onnxruntime selects no booleans.
    result, *others = (graph.cast(case, dtype) for case in cases)
    for index, case in enumerate(others, start=1):
        if isinstance(which, np.ndarray) or which.dtype == bool:
            chosen: Any = which == index if isinstance(which, np.ndarray) else which
        else:
            chosen = graph.elementwise("Equal", which, np.array(index, which.dtype), dtype=bool)
        if any(isinstance(part, Value) for part in (chosen, case, result)):
            result = graph.elementwise("Where", chosen, case, result, dtype=dtype)
        else:
            result = np.where(chosen, case, result)
    return graph.cast(result, out.dtype)


def _reshape(graph: Graph, out: Any, x: Array, *, dimensions: Any, **_: Any) -> Array:
    return graph.reshape(graph.transpose(x, dimensions or range(x.ndim)), out.shape)


def _broadcast(graph: Graph, out: Any, x: Array, *, broadcast_dimensions: Any, **_: Any) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = graph.reshape(x, [sizes.get(axis, 1) for axis in range(out.ndim)])
    if isinstance(x, np.ndarray):
        return np.broadcast_to(x, out.shape)
    return x if x.shape == out.shape else graph.op("Expand", x, [1, *out.shape], shape=out.shape)


def _slice(
    graph: Graph, out: Any, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> Value:
    if x.shape == out.shape:
        return x
    bounds = start_indices, limit_indices, range(1, x.ndim + 1), strides or [1] * x.ndim
    return graph.op("Slice", x, *map(list, bounds), shape=out.shape)


def _pad(graph: Graph, out: Any, x: Value, fill: Array, *, padding_config: Any) -> Value:
    before, after, between = zip(*padding_config, strict=True)
    _require(not any(between) and isinstance(fill, np.ndarray), "this kind of padding")
    if not any(before) and not any(after):
        return x
    return graph.op("Pad", x, [0, *before, 0, *after], fill, shape=out.shape)


def _reduce(kind: str, graph: Graph, out: Any, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    axes = [axis for axis in axes if x.shape[axis] > 1]
    if axes:
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        x = graph.op(kind, x, [axis + 1 for axis in axes], shape=shape)
    return graph.reshape(x, out.shape)


def _arg(kind: str, graph: Graph, out: Any, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    x = graph.cast(x, np.int32) if x.dtype == bool else x
    index = graph.op(kind, x, dtype=np.int64, shape=out.shape, axis=axes[0] + 1, keepdims=0)
    return graph.cast(index, out.dtype)


def _top_k(graph: Graph, out: Any, x: Value, *, k: int, axis: int = -1, **_: Any) -> list[Value]:
    values, indices = graph.node("TopK", [x, [k]], 2, axis=axis % x.ndim + 1)
    index = Value(indices, np.dtype(np.int64), out.shape)
    return [Value(values, x.dtype, out.shape), graph.cast(index, np.int32)]


def _dot(graph: Graph, out: Any, x: Array, y: Array, *, dimension_numbers: Any, **_: Any) -> Value:
    summed, batched = dimension_numbers
    left, right = (
        [axis for axis in range(z.ndim) if axis not in (*summed[i], *batched[i])]
        for i, z in enumerate((x, y))
    )
    x = graph.cast(graph.grouped(x, batched[0], left, summed[0]), out.dtype)
    y = graph.cast(graph.grouped(y, batched[1], summed[1], right), out.dtype)
    shape = *x.shape[:2], y.shape[2]
    if isinstance(y, np.ndarray) and len(y) == 1:  # A runtime packs a plain matrix in advance.
        y = y[0]
    return graph.reshape(graph.op("MatMul", x, y, shape=shape), out.shape)


def _take(graph: Graph, out: Any, table: Array, indices: Array) -> Value:
    indices = graph.cast(indices, np.int64)
    if isinstance(table, np.ndarray) or isinstance(indices, np.ndarray):
        axis = int(isinstance(table, Value))
        return graph.op("Gather", table, indices, dtype=out.dtype, shape=out.shape, axis=axis)
    indices = graph.reshape(indices, (*indices.shape, 1))
    return graph.op("GatherND", table, indices, shape=out.shape, batch_dims=1)


def _convolve(graph: Graph, out: Any, x: Value, kernel: Array, **params: Any) -> Value:
    rows, filters, results = params["dimension_numbers"]
    plain = isinstance(kernel, np.ndarray) and {*params["lhs_dilation"], x.shape[rows[0]]} == {1}
    _require(plain and params["batch_group_count"] == 1, "this kind of convolution")
    x = graph.reshape(graph.transpose(x, rows), [x.shape[axis] for axis in rows[1:]])
    shape = [out.shape[axis] for axis in results]
    y = graph.op(
        "Conv",
        x,
        graph.transpose(kernel, filters),
        shape=shape[1:],
        group=params["feature_group_count"],
        **_window(params["window_strides"], params["padding"], params["rhs_dilation"]),
    )
    return graph.transpose(graph.reshape(y, shape), np.argsort(results).tolist())


def _pool(kind: str, graph: Graph, out: Any, x: Value, **params: Any) -> Value:
    sizes, strides, padding = (
        params[n] for n in ("window_dimensions", "window_strides", "padding")
    )
    _require({*params["base_dilation"], *params["window_dilation"]} == {1}, "dilated pooling")
    moving = [i for i in range(x.ndim) if (sizes[i], strides[i], *padding[i]) != (1, 1, 0, 0)]
    others = [i for i in range(x.ndim) if i not in moving]
    x = graph.grouped(x, others, *([axis] for axis in moving))
    y = graph.op(
        kind,
        x,
        shape=[x.shape[0], *(out.shape[i] for i in moving)],
        kernel_shape=[sizes[i] for i in moving],
        count_include_pad=1 if kind == "AveragePool" else None,
        **_window([strides[i] for i in moving], [padding[i] for i in moving]),
    )
    if kind == "AveragePool":
        y = graph.elementwise("Mul", y, np.array(math.prod(sizes), y.dtype))
    order = [*others, *moving]
    return graph.transpose(
        graph.reshape(y, [out.shape[i] for i in order]), np.argsort(order).tolist()
    )


def _window(strides: Any, padding: Any, dilations: Any = None) -> dict[str, Any]:
    before, after = zip(*padding, strict=True)
    return {"strides": strides, "pads": [*before, *after], "dilations": dilations}


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise InputError(f"The export has no translation for {what}.")


def _family(rule: Rule, kinds: dict[str, str]) -> dict[str, Rule]:
    return {name: functools.partial(rule, kind) for name, kind in kinds.items()}


RULES: dict[str, Rule] = {
    **_family(_elementwise, _ELEMENTWISE),
    **_family(_logical, {"and": "And", "not": "Not", "or": "Or", "xor": "Xor"}),
    **_family(
        _reduce, {f"reduce_{n}": f"Reduce{n.title()}" for n in ("max", "min", "prod", "sum")}
    ),
    **_family(_arg, {"argmax": "ArgMax", "argmin": "ArgMin"}),
    **_family(_pool, {"reduce_window_max": "MaxPool", "reduce_window_sum": "AveragePool"}),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, out, *parts, dimension: graph.concatenate(parts, dimension),
    "conv_general_dilated": _convolve,
    "convert_element_type": lambda graph, out, x, **_: graph.cast(x, out.dtype),
    "cumsum": lambda graph, out, x, axis, reverse: graph.op("CumSum", x, axis + 1, reverse=reverse),
    "dot_general": _dot,
    "max": _max,
    "pad": _pad,
    "rem": lambda graph, out, x, y: graph.elementwise("Mod", x, y, fmod=1),
    "reshape": _reshape,
    "round": _round,
    "select_n": _select,
    "slice": _slice,
    "squeeze": lambda graph, out, x, **_: graph.reshape(x, out.shape),
    "take": _take,
    "top_k": _top_k,
    "transpose": lambda graph, out, x, permutation: graph.transpose(x, permutation),
}
