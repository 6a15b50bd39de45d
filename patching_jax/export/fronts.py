"""The part of an export that comes before the patch: its inputs, and what stands for the base."""

import jax
import numpy as np
import onnx
import scipy.sparse

from patching_jax.bases import encoding, further, scores, table_features
from patching_jax.bases.flax_base import FlaxBase
from patching_jax.bases.onnx_base import OnnxBase
from patching_jax.bases.own import SmallBase
from patching_jax.bases.protocol import Base
from patching_jax.bases.sklearn_base import SklearnBase
from patching_jax.core import validation
from patching_jax.core.errors import InputError, repeats
from patching_jax.core.validation import Layout, Rows
from patching_jax.export import onnx_models, tables, tracing, trained
from patching_jax.export.feeding import FEATURES, PROBABILITIES
from patching_jax.export.graph import Front, Graph, Value
from patching_jax.patcher.state import PatcherState


def build(graph: Graph, base: Base, rows: Rows, state: PatcherState) -> Front:
    """Adds the inputs for `rows` like these to `graph`, and what `base` makes of them."""
    layers = state.answering_layers if state.patched else []
    if isinstance(base, further.Further):
        return _further(graph, base, rows, state)
    if isinstance(base, FlaxBase):
        return _flax(graph, base, rows, layers)
    with jax.enable_x64():  # Cells are scaled in float64, and digests need 64 bits.
        match base:
            case scores.Scores():
                given = [graph.input(n, "f8", [1]) for n in state.layout.columns or base.columns]
                found, probs = tracing.apply(graph, scores.of_scores, graph.concatenate(given, 0))
                return [found] * len(layers), graph.cast(probs, np.float32), None
            case OnnxBase():
                return onnx_models.front(graph, base, rows, layers)
            case SmallBase():
                return trained.front(graph, base, rows, layers, state.layout.columns)
            case SklearnBase():
                return tables.front(graph, base, rows, layers)
        return _tapped(graph, base, rows, state)


def model(graph: Graph, base: Base, outputs: dict[str, Value]) -> onnx.ModelProto:
    """The model with these `outputs` of a `graph` that `build` has begun."""
    if clashes := repeats([*outputs, *(value.name for value in graph.inputs)]):
        raise InputError(f"An export has a {clashes[0]!r} of its own, so rename that column.")
    patch, base = graph.model(outputs), further.model_of(base)
    return onnx_models.joined(base, patch) if isinstance(base, OnnxBase) else patch


def is_tapped(base: Base) -> bool:
    """Whether a server runs the model itself, and feeds the export with the values of a layer."""
    own = FlaxBase | OnnxBase | SklearnBase | SmallBase | scores.Scores
    return not isinstance(further.model_of(base), own)


def taps(base: Base, rows: Rows, state: PatcherState) -> dict[str, str]:
    """The layer behind each such input. There is one, whether or not a patch reads it."""
    if not is_tapped(base):
        return {}
    layers = state.answering_layers or encoding.candidates(base, rows)[:1]
    return dict(zip(FEATURES, layers, strict=False))


def _tapped(graph: Graph, base: Base, rows: Rows, state: PatcherState) -> Front:
    layers, found = taps(base, rows, state), []
    examples, probs, _ = base.read(validation.take(rows, slice(1)), list(layers.values()))
    for name, example in zip(layers, examples, strict=True):
        # Sizes stay free while nothing reads them, since a made-up row may mislead.
        given = graph.input(name, np.float32, [size * state.patched for size in example.shape[1:]])
        if state.patched:
            convert = table_features.hashed if scipy.sparse.issparse(example) else base.features
            given = tracing.apply(graph, convert, given)
            found.append(tracing.apply(graph, table_features.filled, given))
    return found, graph.input(PROBABILITIES, np.float32, probs.shape[1:]), None


def _flax(graph: Graph, base: FlaxBase, rows: Rows, layers: list[str]) -> Front:
    """The whole model, since a server without JAX could not run it."""

    def read(rows: jax.Array) -> tuple:
        found, probs = base.forward(base.variables, rows, layers)
        return list(map(table_features.filled, found)), probs, None

    example = validation.as_dense(rows)
    dtype = jax.dtypes.canonicalize_dtype("f" if example.dtype.kind == "f" else example.dtype)
    return tracing.apply(graph, read, graph.input("rows", dtype, example.shape[1:]))


def _further(graph: Graph, base: further.Further, rows: Rows, state: PatcherState) -> Front:
    """The model's own inputs, and one `[n, 1]` for each further column: float64, or text."""
    own, others = further.split(rows, base.own, base.columns)
    inner = state._replace(layout=Layout(None, base.own))
    found, probs, label = build(graph, base.model, own, inner)
    given = [graph.input(n, object if base.holds_text.get(n) else "f8", [1]) for n in others]
    if given and found:
        with jax.enable_x64():
            cells = tables.read_cells(graph, given, {})
            found = tracing.apply(graph, further.joined, found, *cells)
    return found, probs, label
