"""Adds a JAX function to an ONNX graph.

The function is traced on a batch of one row, and every value that depends on the row gets a first
axis for the rows, as under `vmap`. So one graph serves any batch size, and no row can affect
another. All else is computed here and now, which leaves the graph the few constants that it reads.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from patching_jax.core.errors import InputError
from patching_jax.export import operators, rewrites
from patching_jax.export.graph import Array, Graph, Value

# The primitives that only call a jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def apply(graph: Graph, function: Callable[..., Any], *arguments: Any, **fixed: Any) -> Any:
    """The results of `function`, from and to pytrees of `Value`s, which it sees as `[n, ...]`."""
    rows = jax.tree.map(lambda x: graph.reshape(x, (1, *x.shape)), arguments)
    results = _inline(graph, functools.partial(function, **fixed), *rows)
    return jax.tree.map(lambda x: graph.reshape(x, x.shape[1:]), results)


def depends(function: Callable[[Any], Any], argument: Any) -> bool:
    """Whether the result of `function` may depend on its `argument`, a pytree of arrays."""
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    read = [*jaxpr.outvars, *(atom for equation in _live(jaxpr) for atom in equation.invars)]
    return not set(map(id, jaxpr.invars)).isdisjoint(map(id, read))


def _inline(graph: Graph, function: Callable[..., Any], *arguments: Any) -> Any:
    leaves, tree = jax.tree.flatten(arguments)
    shapes = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(v.shape, v.dtype) for v in leaves])
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
    return jax.tree.unflatten(jax.tree.structure(results), _translate(graph, jaxpr, leaves))


def _translate(graph: Graph, closed: Any, arguments: Sequence[Array]) -> list[Array]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    given = [*map(np.asarray, constants), *arguments]
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(atom: Any) -> Array:
        literal = isinstance(atom, core.Literal)
        return np.asarray(atom.val, atom.aval.dtype) if literal else known[atom]

    for equation in _live(jaxpr):
        results = _equation(graph, equation, list(map(read, equation.invars)))
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _live(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    """The equations that the results depend on."""
    needed, live = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            live.append(equation)
    return live[::-1]


def _equation(graph: Graph, equation: core.JaxprEqn, arguments: list[Any]) -> Sequence[Array]:
    primitive, params, name = equation.primitive, equation.params, equation.primitive.name
    outputs: list[Any] = [variable.aval for variable in equation.outvars]
    if name in _CALLS:
        return _translate(graph, params[_CALLS[name]], arguments)
    if name == "cond" and not isinstance(arguments[0], Value):
        return _translate(graph, params["branches"][arguments[0]], arguments[1:])
    if not any(math.prod(output.shape) for output in outputs):
        return [np.zeros(output.shape, output.dtype) for output in outputs]
    if not any(isinstance(x, Value) for x in arguments) and name not in operators.ON_CONSTANTS:
        result = jax.device_get(primitive.bind(*map(jnp.asarray, arguments), **params))
    elif rewrite := rewrites.find(name, arguments[0].dtype):
        result = _inline(graph, functools.partial(rewrite, **params), *arguments)
    elif name in operators.RULES:
        result = operators.RULES[name](graph, outputs[0], *arguments, **params)
    else:
        raise InputError(f"The export has no translation for JAX's operation {name!r}.")
    return result if primitive.multiple_results else [result]
