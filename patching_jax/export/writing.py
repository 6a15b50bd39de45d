"""Builds an export, checks it, and only then writes it."""

import copy
import functools
import json
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx

import patching_jax
from patching_jax.bases import encoding, further, onnx_graph, onnx_session
from patching_jax.bases.onnx_base import OnnxBase
from patching_jax.bases.protocol import FEATURES, Base
from patching_jax.bases.sklearn_base import SklearnBase
from patching_jax.core import backend, validation
from patching_jax.core.classes import check_labels, read_labels
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Rows
from patching_jax.export import answers, checking, fronts, made_up, stored_rows, tracing
from patching_jax.export.feeding import OUTPUTS, Feeder
from patching_jax.export.graph import Graph
from patching_jax.export.summary import Exported
from patching_jax.patcher.state import PatcherState
from patching_jax.storage import atomic

MOST_ROWS = 2048
MOST_CELLS = 2**24
_MOST_BYTES = 2**31 - 1


def export(
    state: PatcherState,
    base: Base,
    path: Path,
    x: Any,
    y: Any,
    keep_rows: bool,
    states: Sequence[Path],
) -> Exported:
    """`Patcher.export`. `states` are the files that the patcher was loaded from or saved to."""
    model = further.model_of(base)
    for other in [*states, *([model.file.path] if isinstance(model, OnnxBase) else [])]:
        if path.exists() and other.exists() and path.samefile(other):
            raise InputError(f"{path} is the patcher's own state or model. Name another file.")
    given, layout, labels = _sample(state, x, y)
    full = stored_rows.trimmed(state._replace(layout=layout))
    state, left_out = (full, ()) if keep_rows else stored_rows.without(full)
    # An accelerator's products are by default too coarse to check a file against.
    precision = None if backend.on_cpu() else "highest"
    with jax.default_matmul_precision(precision):
        seen = None if given is None else encoding.encode(base, given, full.answering_layers)
        base = _with_rule(base, given is None and state.repairing and state.outputs == 2)
        base, rows = made_up.rows(base, state) if given is None else (base, given)
        encoded = seen or encoding.encode(base, rows, state.answering_layers)
    state, full = (one.named(encoded, base.threshold) for one in (state, full))
    taps = fronts.taps(base, rows, state)
    layers = {name: layer for name, layer in taps.items() if layer != FEATURES}
    exported = _model(base, rows, state, layers)
    content, inputs = exported.SerializeToString(), onnx_graph.inputs(exported.graph)
    feed = Feeder(base, inputs, list(taps.values()))(rows)
    # It gets the same blocks as the base, since dynamic quantisation takes its scales from a block.
    served = onnx_session.run(onnx_session.start(content), OUTPUTS, feed, model.block_rows(rows))
    with jax.default_matmul_precision(precision):
        checked = rows.shape[0], *checking.compare(state, encoded, *served)
    cost = None
    if left_out:
        cost = stored_rows.cost(full, state, seen, labels)
        stored_rows.check(full, state, cost)
    held = stored_rows.count(state), left_out, cost
    atomic.write(path, content)
    described = {name: _described(*kind) for name, kind in inputs.items()}
    return Exported(path, len(content), described, layers, state.patched, *checked, *held)


def _with_rule(base: Base, needs_threshold: bool) -> Base:
    """A copy of `base`, so that made-up rows teach it nothing, whose rule for labels is known.

    If real rows have not shown the rule, the export takes the model's label, which suits any. But a
    threshold holds for a patch on two classes too, so that must be known.
    """
    if isinstance(base, further.Further):
        base = copy.copy(base)
        base.model = _with_rule(base.model, needs_threshold)
        base.rule = base.model.rule
    elif isinstance(base, SklearnBase):
        base = copy.copy(base)
        base.rule = copy.copy(base.rule)
        if not base.rule.known:
            if needs_threshold:
                raise made_up.needs_rows("only they can show how the model chooses its labels")
            base.rule.recall(own=True)
    return base


def _sample(
    state: PatcherState, x: Any, y: Any
) -> tuple[Rows | None, validation.Layout, np.ndarray | None]:
    """Evenly spaced rows of `x`, their layout, and the slots of their labels."""
    if x is None:
        if y is not None:
            raise InputError("y needs the rows x that it labels.")
        return None, state.layout, None
    rows, layout = validation.check_rows(x, state.layout)
    if not (count := rows.shape[0]):
        raise InputError("x has no rows to check the export on.")
    most = min(MOST_ROWS, max(MOST_CELLS // math.prod(rows.shape[1:]), 1))
    chosen, slots = np.linspace(0, count - 1, min(count, most)).astype(int), None
    if y is not None:
        places: dict[Any, int] = {name: slot for slot, name in enumerate(state.classes)}
        labels = read_labels(check_labels(y, count), state.classes)
        slots = np.array([places.get(labels[row], -1) for row in chosen])
    return validation.take(rows, chosen), layout, slots


def _model(base: Base, rows: Rows, state: PatcherState, layers: dict[str, str]) -> onnx.ModelProto:
    # An ONNX base, such as an older export, has no names that begin with its own digest.
    graph = Graph(f"patch {zlib.crc32(str(base.fingerprint).encode()):x}/")
    features, said, own = fronts.build(graph, base, rows, state)
    probs = tracing.apply(graph, functools.partial(answers.probabilities, state), features, said)
    with jax.enable_x64():
        slot = tracing.apply(graph, functools.partial(answers.labels, state), probs, said, own)
    classes = np.array(state.classes, object if isinstance(state.classes[0], str) else None)
    label = graph.op("Gather", classes, slot, dtype=classes.dtype)
    model = fronts.model(graph, base, dict(zip(OUTPUTS, (label, probs), strict=True)))
    model.producer_name, model.producer_version = "patching-jax", patching_jax.__version__
    described = {"classes": state.classes, "layers": layers, "rows": state.layout}
    kept = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, kept | {k: json.dumps(v) for k, v in described.items()})
    if model.ByteSize() > _MOST_BYTES:
        raise InputError("The export would be larger than the 2 GB that one ONNX file can hold.")
    return model


def _described(dtype: np.dtype, shape: Sequence[int | None]) -> str:
    sizes = ", ".join(str(size or ("?" if axis else "n")) for axis, size in enumerate(shape))
    return f"{'text' if dtype.hasobject else dtype} [{sizes}]"
