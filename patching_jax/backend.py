"""The few places where a CPU and an accelerator are served differently, with equal results.

An accelerator is filled by batching runs with `vmap`. Two CPU cores are already full with one
run, and there `vmap` only costs: batched kernels are slower, and every run has to take as many
training steps as the longest.
"""

import functools
import os
from collections.abc import Callable, Mapping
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


def on_cpu() -> bool:
    """Whether computations run on the CPU."""
    return jax.default_backend() == "cpu"


def jit(function: Callable, **options: Any) -> jax.stages.Wrapped:
    """`jax.jit` with this backend's compiler options, which only an outermost call may have."""
    return jax.jit(function, compiler_options=_compiler_options(), **options)


def map_runs(function: Callable[..., T], *stacked: Any) -> T:
    """`function` over the leading axis of the pytrees `stacked`."""
    if len(jax.tree.leaves(stacked)[0]) == 1:
        # A loop or a batch of one would still copy every state it carries.
        return jax.tree.map(lambda leaf: leaf[None], function(*unstack(stacked, 0)))
    if on_cpu():
        return jax.lax.map(lambda arguments: function(*arguments), stacked)
    return jax.vmap(function)(*stacked)


def map_named(function: Callable[..., T], calls: Mapping[str, tuple]) -> dict[str, T]:
    """`function(*arguments)` for each entry of `calls`, whose arguments all have one structure."""
    if on_cpu() or len(calls) < 2:
        return {name: function(*arguments) for name, arguments in calls.items()}
    results = jax.vmap(function)(*jax.tree.map(lambda *leaves: jnp.stack(leaves), *calls.values()))
    return {name: unstack(results, index) for index, name in enumerate(calls)}


def unstack(stacked: T, index: int) -> T:
    """Entry `index` along the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], stacked)


@functools.cache
def _compiler_options() -> dict[str, Any] | None:
    """Ours for this backend, less those that the user has set in `XLA_FLAGS`."""
    ours, theirs = _COMPILER_OPTIONS.get(jax.default_backend(), {}), os.environ.get("XLA_FLAGS", "")
    options = {name: value for name, value in ours.items() if f"--{name}" not in theirs}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return None  # XLA renames its options from time to time, and all works without them.
    return options
