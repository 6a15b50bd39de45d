"""A Flax module, linen or NNX, as a base."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import cloudpickle
import jax
import jax.numpy as jnp
from flax import linen as nn

from patching_jax.bases import flax_taps, layer_choice, outputs, pooling
from patching_jax.bases.flax_taps import Layers, Recorder
from patching_jax.bases.protocol import Base, Reading, running
from patching_jax.core import backend, validation
from patching_jax.core.errors import InputError, check_choice
from patching_jax.storage import trees

if TYPE_CHECKING:
    from flax import nnx

_INFERENCE = {
    "train": False,
    "training": False,
    "is_training": False,
    "deterministic": True,
    "use_running_average": True,
}

Run = Callable[[Any, jax.Array, Layers], tuple[Any, Recorder]]

_probabilities = jax.jit(outputs.to_probabilities, static_argnums=1)


class FlaxBase(Base):
    """What `from_flax` returns.

    Attributes:
        variables: A copy of the module's, which outlives its further training and donated buffers.
    """

    compiled = True

    def __init__(self, run: Run, variables: Any, layer: str | None, output: str) -> None:
        self.layer, self._run, self._output = layer, run, outputs.Kind(output)
        self.variables = jax.tree.map(jnp.array, variables)
        self.fingerprint = trees.digest(self.variables)

    def __getstate__(self) -> dict[str, Any]:
        # A module holds its initialisers as closures, which pickle alone refuses.
        state = {name: value for name, value in vars(self).items() if name != "_compiled"}
        return state | {"_run": cloudpickle.dumps(self._run)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _run=cloudpickle.loads(state["_run"]))

    @functools.cached_property
    def _compiled(self) -> Callable[..., tuple[list[jax.Array], jax.Array]]:
        return backend.jit(functools.partial(_forward, self._run), static_argnums=2)

    def _choose(self, x: Any) -> tuple[str, ...]:
        taps: list[layer_choice.Tap] = []
        jax.eval_shape(
            lambda variables, rows: taps.extend(_checked(self._run, variables, rows, None)[1].taps),
            self.variables,
            _as_input(validation.take(x, slice(1))),
        )
        return layer_choice.candidates(taps)

    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        features, scores = self._compiled(self.variables, _as_input(x), tuple(layers))
        return features, _probabilities(scores, self._output.of(scores)), None

    def forward(self, variables: Any, x: jax.Array, layers: Sequence[str]) -> tuple:
        """The features and probabilities with other `variables`, under `jit` and `grad`."""
        features, scores = _forward(self._run, variables, x, layers)
        return features, outputs.to_probabilities(scores, self._output.name)

    def parameters(self) -> set[int]:
        """The leaves of `variables` that are weights, and not statistics or counters."""
        nnx: Any = sys.modules.get("flax.nnx")
        leaves = jax.tree.leaves_with_path(self.variables)
        if nnx and isinstance(self.variables, nnx.State):
            weights = dict(jax.tree.leaves_with_path(nnx.filter_state(self.variables, nnx.Param)))
            return {index for index, (path, _) in enumerate(leaves) if path in weights}
        return {index for index, (path, _) in enumerate(leaves) if path[0].key == "params"}


def from_flax(
    module: "nn.Module | nnx.Module",
    variables: Any = None,
    layer: str | None = None,
    *,
    output: str = "auto",
    call_kwargs: Mapping[str, Any] | None = None,
) -> FlaxBase:
    """A base from a trained Flax classifier, which is copied and run in inference mode.

    Args:
        module: A linen or NNX module that maps rows `[n, ...]` to `[n, c]`.
        variables: A linen module's variables, or its parameters alone. NNX modules hold theirs.
        layer: The path of the engagement layer, such as `"block2/Dense_0"`. With `":input"` it
            means the module's input, and with `":relu"` its rectified output. None leaves the
            choice to the `Patcher`.
        output: `"logits"`, `"probabilities"`, or `"auto"` to tell them apart.
        call_kwargs: Further arguments of the module's call. Those named `train`, `training`,
            `is_training`, `deterministic` or `use_running_average` are set for inference,
            unless they default to None.
    """
    # Only those who use NNX import it: it reads JAX's internals, and fails on some releases.
    imported: Any = sys.modules.get("flax.nnx")
    is_nnx = imported is not None and isinstance(module, imported.Module)
    if not (is_nnx or isinstance(module, nn.Module)) or not callable(module):
        raise InputError(f"from_flax takes a callable Flax module, not a {type(module).__name__}.")
    flags = {
        name: _INFERENCE[name]
        for name, parameter in inspect.signature(module.__call__).parameters.items()
        if name in _INFERENCE and parameter.default is not None
    }
    arguments = {**flags, **(call_kwargs or {})}
    if not isinstance(module, nn.Module):
        if variables is not None:
            raise InputError("An NNX module holds its own variables: pass the module alone.")
        graph, variables = imported.split(module)
        run = functools.partial(flax_taps.run_nnx, graph, arguments)
    else:
        if not isinstance(variables, Mapping):
            raise InputError("A linen module needs its variables: from_flax(module, variables).")
        variables = variables if "params" in variables else {"params": variables}
        run = functools.partial(flax_taps.run_linen, module, arguments)
    return FlaxBase(run, variables, layer, output)


def _forward(run: Run, variables: Any, x: jax.Array, layers: Sequence[str]) -> tuple[list, Any]:
    """Picks the layers under `jit`, so that XLA drops the other recorded values."""
    scores, recorder = _checked(run, variables, x, layers)
    for layer in layers:
        check_choice("layer", layer, recorder.values)
    return [pooling.to_features(recorder.values[layer]) for layer in layers], scores


def _checked(run: Run, variables: Any, x: jax.Array, layers: Layers) -> tuple[Any, Recorder]:
    with running(x):
        scores, recorder = run(variables, x, layers)
    if not isinstance(scores, jax.Array):
        raise InputError(f"The base must return one array, not a {type(scores).__name__}.")
    return scores, recorder


def _as_input(x: Any) -> Any:
    return x if isinstance(x, jax.Array) else validation.as_dense(x)
