"""JAX's primitives that ONNX lacks, as JAX functions of those that it has."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

# `table[indices]` along the first axis, for indices that are in bounds.
_take = core.Primitive("take")
_take.def_impl(lambda table, indices: table[indices])
_take.def_abstract_eval(lambda table, at: table.update(shape=(*at.shape, *table.shape[1:])))


def find(name: str, dtype: np.dtype) -> Callable[..., Any] | None:
    """The function that stands in for the primitive `name` on operands of `dtype`, if any does."""
    return _asinh if name == "asinh" and dtype == np.float64 else _REWRITES.get(name)


def _asinh(x: jax.Array) -> jax.Array:
    return jnp.sign(x) * jnp.log(abs(x) + jnp.sqrt(x * x + 1))


def _power(x: jax.Array, *, y: int) -> jax.Array:
    product = functools.reduce(jnp.multiply, [x] * abs(y) or [jnp.ones_like(x)])
    return product if y >= 0 else 1 / product


def _gather(
    operand: jax.Array,
    indices: jax.Array,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: lax.GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> jax.Array:
    """Puts the indexed axes first and merges them, so that one index picks a row of the rest."""
    numbers, batch = dimension_numbers, indices.shape[:-1]
    given = {axis: indices[..., i] for i, axis in enumerate(numbers.start_index_map)}
    starts: dict[int, Any] = {
        axis: jnp.clip(start.astype(jnp.int32), 0, operand.shape[axis] - slice_sizes[axis])
        for axis, start in given.items()
    }
    paired = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    starts |= {axis: np.indices(batch, np.int32)[along] for axis, along in paired}
    rest = [axis for axis in range(operand.ndim) if axis not in starts]
    order = [*starts, *rest]
    place: Any = None
    for axis, start in starts.items():
        within = np.arange(slice_sizes[axis], dtype=np.int32)
        here = start.reshape(*batch, 1, 1) + within if len(within) > 1 else start[..., None, None]
        place = here if place is None else place.reshape(*batch, -1, 1) * operand.shape[axis] + here
    table = operand[tuple(slice(n if i in rest else None) for i, n in enumerate(slice_sizes))]
    table = table.transpose(order).reshape(math.prod(operand.shape[axis] for axis in starts), -1)
    found = _take.bind(table, place).reshape(*batch, *(slice_sizes[axis] for axis in order))
    if mode == lax.GatherScatterMode.FILL_OR_DROP:
        inside = functools.reduce(jnp.logical_and, (given[a] == starts[a] for a in given))
        found = jnp.where(inside.reshape(*batch, *[1] * operand.ndim), found, fill_value)
    dropped = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    found = found.transpose(*range(len(batch)), *(len(batch) + np.argsort(order)))
    found = found.reshape((*batch, *(n for i, n in enumerate(slice_sizes) if i not in dropped)))
    return jnp.moveaxis(found, range(len(batch), found.ndim), numbers.offset_dims)


def _dynamic_slice(operand: jax.Array, *starts: jax.Array, slice_sizes: Sequence[int]) -> jax.Array:
    axes = tuple(range(operand.ndim))
    numbers = lax.GatherDimensionNumbers(axes, (), axes)
    return lax.gather(operand, jnp.stack(starts), numbers, slice_sizes, mode="clip")


def _split(x: jax.Array, *, sizes: Sequence[int], axis: int) -> list[jax.Array]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in edges]


def _tile(x: jax.Array, *, reps: Sequence[int]) -> jax.Array:
    for axis, count in enumerate(reps):
        x = lax.concatenate([x] * count, axis)
    return x


def _reverse(x: jax.Array, *, dimensions: Sequence[int]) -> jax.Array:
    for axis in dimensions:
        x = jnp.take(x, np.arange(x.shape[axis])[::-1], axis, mode="clip")
    return x


def _cond(index: jax.Array, *operands: jax.Array, branches: Any, **_: Any) -> list[jax.Array]:
    results = [core.jaxpr_as_fun(branch)(*operands) for branch in branches]
    return [lax.select_n(index, *cases) for cases in zip(*results, strict=True)]


def _scan(
    *operands: jax.Array, jaxpr: Any, length: int, reverse: bool, **params: Any
) -> list[jax.Array]:
    """Unrolls the loop, unless it only adds up its steps: those can all be taken at once."""
    if "ft_in" in params:  # Later releases of JAX.
        num_consts, num_carry, _ = map(len, params["ft_in"].unpack())
    else:
        num_consts, num_carry = params["num_consts"], params["num_carry"]
    step = functools.partial(core.jaxpr_as_fun(jaxpr), *operands[:num_consts])
    carry, xs = operands[num_consts : num_consts + num_carry], operands[num_consts + num_carry :]
    if xs and _only_adds(jaxpr.jaxpr, num_consts, num_carry):
        results = jax.vmap(functools.partial(step, *map(jnp.zeros_like, carry)))(*xs)
        totals = [start + parts.sum(0) for start, parts in zip(carry, results, strict=False)]
        return [*totals, *results[num_carry:]]
    direction, stacked = slice(None, None, -1 if reverse else 1), []
    for index in range(length)[direction]:
        results = step(*carry, *(x[index] for x in xs))
        carry = results[:num_carry]
        stacked.append(results[num_carry:])
    return [*carry, *map(jnp.stack, zip(*stacked[direction], strict=True))]


def _only_adds(body: core.Jaxpr, first: int, count: int) -> bool:
    """Whether each carried value has one use: as a term of the sum that is carried on."""
    uses = [*body.outvars, *(atom for equation in body.eqns for atom in equation.invars)]
    sums = {id(e.outvars[0]): e.invars for e in body.eqns if e.primitive.name == "add"}
    return all(
        any(term is before for term in sums.get(id(after), ()))
        and sum(use is before or use is after for use in uses) == 2
        for before, after in zip(body.invars[first : first + count], body.outvars, strict=False)
    )


_REWRITES: dict[str, Callable[..., Any]] = {
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "cond": _cond,
    "copy": lambda x, **_: x,
    "dynamic_slice": _dynamic_slice,
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "exp2": lambda x, **_: jnp.exp(x * math.log(2)),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "gather": _gather,
    "integer_pow": _power,
    "is_finite": lambda x: abs(x) < jnp.inf,
    "log1p": lambda x, **_: jnp.log(1 + x),
    "ne": lambda x, y: ~(x == y),
    "optimization_barrier": lambda *xs: xs,
    "reduce_and": lambda x, axes, **_: (~x).sum(axes, jnp.int32) == 0,
    "reduce_or": lambda x, axes, **_: x.sum(axes, jnp.int32) > 0,
    "rev": _reverse,
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "scan": _scan,
    "split": _split,
    "square": lambda x, **_: x * x,
    "stack": lambda *xs, axis: lax.concatenate([jnp.expand_dims(x, axis) for x in xs], axis),
    "stop_gradient": lambda x: x,
    "tile": _tile,
    "unstack": lambda x, axis: [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])],
}
