"""The few places where a CPU and an accelerator are served differently, with equal results.

An accelerator is filled by batching runs with `vmap`. Two CPU cores are already full with one
run, and there `vmap` only costs: batched kernels are slower, and every run has to take as many
training steps as the longest.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")

_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        # Leaving convolutions out of this list hands them to Eigen, which takes half the time.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        "xla_cpu_prefer_vector_width": 512,
    },
    "gpu": {"xla_gpu_deterministic_ops": True},
}
# On a CPU, programs of many small steps compile sooner with the older emitters and fewer passes.
_HASTY = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_disable_hlo_passes": (
        "tree_reduction_rewriter,simplify-while-loops,"
        "while-loop-invariant-code-motion,while-loop-constant-sinking"
    ),
}


def on_cpu() -> bool:
    """Whether computations run on the CPU."""
    return jax.default_backend() == "cpu"


def jit(function: Callable, effort: int | None = None, **options: Any) -> jax.stages.Wrapped:
    """`jax.jit` with this backend's compiler options, which only an outermost call may have.

    An `effort` of 1 suits a program of many small steps, and 0 one that runs once.
    """
    return jax.jit(function, compiler_options=_compiler_options(effort), **options)


def map_runs(function: Callable[..., T], *stacked: Any) -> T:
    """`function` over the leading axis of the pytrees `stacked`."""
    if len(jax.tree.leaves(stacked)[0]) == 1:
        # A loop or a batch of one would still copy every state it carries.
        return jax.tree.map(lambda leaf: leaf[None], function(*unstack(stacked, 0)))
    if on_cpu():
        return jax.lax.map(lambda arguments: function(*arguments), stacked)
    return jax.vmap(function)(*stacked)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Stacked(Mapping[str, Any]):
    """Pytrees by name, held as one `tree` with a leading axis, so that `vmap` needs no copy."""

    tree: Any
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    def __getitem__(self, name: str) -> Any:
        return unstack(self.tree, {one: index for index, one in enumerate(self.names)}[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def map_named(function: Callable[..., T], *arguments: Mapping[str, Any]) -> Mapping[str, T]:
    """`function` for each name of the first of `arguments`, on each one's entry of that name."""
    names = tuple(arguments[0])
    if on_cpu() or len(names) < 2:
        return {name: function(*(one[name] for one in arguments)) for name in names}

    def stacked(one: Mapping[str, Any]) -> Any:
        if isinstance(one, Stacked) and one.names == names:
            return one.tree
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *(one[name] for name in names))

    return Stacked(jax.vmap(function)(*map(stacked, arguments)), names)


def unstack(stacked: T, index: int) -> T:
    """Entry `index` along the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], stacked)


@functools.cache
def _compiler_options(effort: int | None) -> dict[str, Any]:
    """Ours for this backend, less those that the user has set in `XLA_FLAGS`."""
    platform, theirs = jax.default_backend(), os.environ.get("XLA_FLAGS", "")
    ours = _COMPILER_OPTIONS.get(platform, {})
    if effort is not None and platform == "cpu":
        ours = ours | _HASTY | {"xla_backend_optimization_level": effort}
    return {k: v for k, v in ours.items() if f"--{k}" not in theirs and _is_known(k, v)}


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """XLA renames its options from time to time, and all works without them."""
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
