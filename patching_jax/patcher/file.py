"""A `Patcher` in the state format, with what it takes to recognise its base."""

import json
import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from patching_jax.bases import encoding
from patching_jax.bases.protocol import Base, LayeredBase
from patching_jax.errors import InputError
from patching_jax.methods import FOR_PATCHER
from patching_jax.patcher.candidates import Candidate, Runner
from patching_jax.patcher.history import Event, Tally
from patching_jax.patcher.state import PatcherState
from patching_jax.patcher.upgrade import upgrade
from patching_jax.storage import state as files
from patching_jax.storage import trees
from patching_jax.validation import Layout

KIND = "Patcher"
_COUNTERS = ("outputs", "step", "origin", "tried", "reported")
_PROBE_ROWS, _PROBE_VALUES = 4, 64
_PROBE_TOLERANCE = 0.02  # Other hardware rounds differently.


class Loaded(NamedTuple):
    """What a file holds."""

    state: PatcherState
    base: Base
    extra: dict[str, Any]
    origin: files.Origin


def save(
    path: Path, origin: files.Origin | None, state: PatcherState, base: Base, extra: dict[str, Any]
) -> files.Origin:
    """Writes the file, unless another writer has been at it since `origin`."""
    try:
        json.dumps(extra)
    except (TypeError, ValueError) as error:
        raise InputError(f"extra must hold JSON values only ({error}).") from error
    base_meta, base_arrays = base.stored() if hasattr(base, "stored") else (None, {})
    fingerprint = _fingerprint(base)
    meta = {
        "method": state.runner.method,
        "seed": state.runner.seed,
        "design": json.loads(state.runner.design),
        **{name: getattr(state, name) for name in _COUNTERS},
        "layout": state.layout,
        "classes": state.classes,
        "candidates": [candidate._replace(state=None)._asdict() for candidate in state.candidates],
        "events": state.events,
        "tally": state.tally[:3],
        "fingerprint": fingerprint,
        "probe": None if fingerprint else _repeatable_probe(base, state.layout),
        "base": base_meta,
        "extra": extra,
    }
    candidates = [state.runner.stored(candidate) for candidate in state.candidates]
    tree: dict[str, Any] = {
        "candidates": candidates,
        "recent": state.tally.recent,
        "base": base_arrays,
    }
    return files.save_after(origin, path, KIND, meta, tree)


def load(path: Path, base: Base | None) -> Loaded:
    """Reads the file, and refuses a `base` that it was not made for."""
    stored = files.load(path, KIND, upgrade)
    meta, arrays = stored.meta, stored.arrays
    if meta["method"] not in FOR_PATCHER:
        raise InputError(f"{path} uses the method {meta['method']!r}. Upgrade patching-jax.")
    runner = Runner(meta["method"], meta["seed"], json.dumps(meta["design"], sort_keys=True))
    classes = tuple(meta["classes"])
    layout = Layout.from_json(meta["layout"])
    if base is None:
        base = _stored_base(path, stored)
    elif reason := _mismatch(base, meta, layout):
        raise InputError(f"{path} was made for another base: {reason}.")
    states = [
        runner.restore(trees.under(f"candidates/{i}/", arrays), one["room"], len(classes))
        for i, one in enumerate(meta["candidates"])
    ]
    candidates = tuple(
        Candidate(**{**candidate, "state": state, "changes": _events(candidate["changes"])})
        for candidate, state in zip(meta["candidates"], states, strict=True)
    )
    state = PatcherState(
        runner,
        layout,
        classes,
        candidates=candidates,
        events=_events(meta["events"]),
        tally=Tally(*meta["tally"])._replace(recent=arrays["recent"]),
        **{name: meta[name] for name in _COUNTERS},
    )
    return Loaded(state, base, meta["extra"], stored.origin)


def _events(values: list[list[Any]]) -> tuple[Event, ...]:
    return tuple(Event(*event) for event in values)


def _stored_base(path: Path, stored: files.Stored) -> Base:
    if stored.meta["base"] is None:
        raise InputError(f"{path} does not hold its base. Give the model that it was made for.")
    from patching_jax.bases import own

    return own.restore(stored.meta["base"], trees.under("base/", stored.arrays))


def _fingerprint(base: Base) -> str | None:
    if hasattr(base, "stored"):
        return trees.digest(base.stored()[1])
    return getattr(base, "fingerprint", None)


def _mismatch(base: Base, meta: dict[str, Any], layout: Layout) -> str | None:
    """Why `base` cannot be the one that `meta` describes, or None."""
    if meta["fingerprint"] not in (None, _fingerprint(base)):
        return "the fingerprints differ"
    layers = [candidate["layer"] for candidate in meta["candidates"]]
    layer = base.layer if isinstance(base, LayeredBase) else encoding.FEATURES
    if layers and layer is not None and layers != [layer]:
        return f"it engages {' or '.join(layers)}, not {layer}"
    if meta["probe"] is not None and not _agree(_probe(base, layout), meta["probe"]):
        return "the two answer the same test rows differently"
    return None


def _repeatable_probe(base: Base, layout: Layout) -> list[list[float]] | None:
    """None for a base that answers at random, which would lock its owner out of the state."""
    probe = _probe(base, layout)
    return probe if probe and _agree(_probe(base, layout), probe, strictness=10) else None


def _probe(base: Base, layout: Layout) -> list[list[float]] | None:
    """Some of the probabilities and features for made-up rows, if the base takes such rows."""
    if layout.shape is None:
        return None
    count = _PROBE_ROWS * math.prod(layout.shape)
    # A formula, since NumPy's random streams may change between its versions.
    rows: Any = (np.arange(1, count + 1) ** 2 % 1009 / 1009).astype(np.float32)
    rows = rows.reshape(_PROBE_ROWS, *layout.shape)
    if layout.columns:
        rows = pd.DataFrame(rows, columns=list(layout.columns))
    try:
        with warnings.catch_warnings(action="ignore"):
            encoded = encoding.encode(base, rows, encoding.candidates(base, rows)[:1])
    except Exception:  # The user's function may raise anything on rows that it never expected.
        return None
    parts = (encoded.probs, *encoded.features.values())
    return [part[:, :: -(-part.shape[1] // _PROBE_VALUES)].ravel().tolist() for part in parts]


def _agree(probe: list[list[float]] | None, known: list[list[float]], strictness: int = 1) -> bool:
    tolerance = _PROBE_TOLERANCE / strictness
    return probe is not None and all(
        len(new) == len(old) and np.allclose(new, old, 0, tolerance * np.abs(old).max())
        for new, old in zip(probe, known, strict=True)
    )
