"""A `Patcher` in the state format, with what it takes to recognise its base."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from patching_jax.bases import identity
from patching_jax.bases.protocol import Base
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Layout
from patching_jax.methods import FOR_PATCHER
from patching_jax.patcher.admission import Suspicion
from patching_jax.patcher.candidates import Candidate, Runner
from patching_jax.patcher.events import Event, Tally
from patching_jax.patcher.few_labels import FewLabels
from patching_jax.patcher.ids import Memory
from patching_jax.patcher.judge import hearing
from patching_jax.patcher.judge.ruling import Ruling
from patching_jax.patcher.ledger import Ledger
from patching_jax.patcher.residual_trees import Forest
from patching_jax.patcher.settings import Settings
from patching_jax.patcher.state import Clock, PatcherState, Trial
from patching_jax.patcher.upgrade import upgrade
from patching_jax.patcher.weighting import Weighting
from patching_jax.storage import state as files
from patching_jax.storage import trees

KIND = "Patcher"
_PLAIN = ("outputs", "own_threshold", "tabular", "deliveries", "grown", "since", "repair")
_RECORDS = {"settings": Settings, "clock": Clock, "trial": Trial, "suspicion": Suspicion}


class Loaded(NamedTuple):
    """What a file holds."""

    state: PatcherState
    base: Base | None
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
    base_meta, base_arrays = base.stored()
    weights = state.weighting.class_weight
    few_meta, few_arrays = state.few.stored()
    meta = {
        "method": state.runner.method,
        "seed": state.runner.seed,
        "design": json.loads(state.runner.design),
        **{name: getattr(state, name) for name in _PLAIN},
        **{name: getattr(state, name)._asdict() for name in _RECORDS},
        "ruling": {name: getattr(state.ruling, name) for name in ("shares", "sharpness", "gains")},
        "layout": state.layout,
        "classes": state.classes,
        "candidates": [_described(candidate) for candidate in state.candidates],
        "events": [[*one, one.fields] for one in state.events],
        "tally": state.tally[:-1],
        **identity.describe(base, state.layout),
        "class_weight": list(weights.items()) if isinstance(weights, dict) else weights,
        "weighted_rows": state.weighting.rows,
        "unlabelled": few_meta,
        "base": base_meta,
        "extra": extra,
    }
    candidates = [state.runner.stored(candidate) for candidate in state.candidates]
    tree: dict[str, Any] = {
        "candidates": candidates,
        "forests": state.forests,
        "ledger": state.ledger.stored(),
        "recent": state.tally.recent,
        "observed_ids": state.observed_ids.stored(),
        "ids": state.ids.stored(),
        "class_weights": state.weighting.totals,
        "class_labels": state.weighting.labels,
        "unlabelled": few_arrays,
        "base": base_arrays,
    }
    return files.save_after(origin, path, KIND, meta, tree)


def read(path: Path) -> files.Stored:
    """The file's content in today's format."""
    return files.load(path, KIND, upgrade)


def load(path: Path, base: Base | None) -> Loaded:
    """Reads the file, and refuses a `base` that it was not made for."""
    stored = read(path)
    meta, arrays = stored.meta, stored.arrays
    if meta["method"] not in FOR_PATCHER:
        raise InputError(f"{path} uses the method {meta['method']!r}. Upgrade patching-jax.")
    runner = Runner(meta["method"], meta["seed"], json.dumps(meta["design"], sort_keys=True))
    classes = tuple(meta["classes"])
    layout = Layout.from_json(meta["layout"])
    layers = [candidate["layer"] for candidate in meta["candidates"]]
    if (base := base and identity.restored(base, meta, layout)) is None:
        base = _stored_base(stored)
    elif reason := identity.mismatch(base, meta, layout, layers):
        raise InputError(
            f"{path} was made for another base: {reason}. For a new model, "
            "start a new state, and run the kept files again with trained_until "
            "(--trained_until) at the time of its last training row."
        )
    candidates = tuple(
        _candidate(runner, described, arrays, index, len(classes))
        for index, described in enumerate(meta["candidates"])
    )
    weights, ruling = meta["class_weight"], meta["ruling"]
    forests = (trees.under(f"forests/{index}/", arrays) for index in range(2))
    state = PatcherState(
        runner,
        layout,
        classes,
        candidates=candidates,
        events=_events(meta["events"]),
        weighting=Weighting(
            dict(weights) if isinstance(weights, list) else weights,
            meta["weighted_rows"],
            arrays["class_weights"],
            arrays["class_labels"],
        ),
        ledger=Ledger.restore(trees.under("ledger/", arrays)),
        forests=tuple(Forest(**forest) for forest in forests if forest),
        ruling=Ruling(tuple(ruling["shares"]), ruling["sharpness"], tuple(ruling["gains"])),
        observed_ids=Memory.restore(trees.under("observed_ids/", arrays)),
        **{name: kind(**meta[name]) for name, kind in _RECORDS.items()},
        few=FewLabels.restore(
            meta.get("unlabelled", {}), trees.under("unlabelled/", arrays), meta["outputs"]
        ),
        tally=Tally(*meta["tally"])._replace(recent=arrays["recent"]),
        ids=Memory.restore(trees.under("ids/", arrays)),
        **{name: meta[name] for name in _PLAIN},
    )
    return Loaded(hearing.routed(state), base, meta["extra"], stored.origin)


def _described(candidate: Candidate) -> dict[str, Any]:
    described = {name: value for name, value in candidate._asdict().items() if name != "held"}
    return described | {"changes": [[*one, one.fields] for one in candidate.changes]}


def _candidate(
    runner: Runner, described: dict[str, Any], arrays: dict[str, Any], index: int, classes: int
) -> Candidate:
    own = trees.under(f"candidates/{index}/", arrays)
    held = runner.restore(own, described["room"], classes)
    candidate = Candidate(**described, held=held)
    return candidate._replace(changes=_events(described["changes"]))


def _events(values: list[list[Any]]) -> tuple[Event, ...]:
    return tuple(Event(*event) for event in values)


def _stored_base(stored: files.Stored) -> Base | None:
    if stored.meta["base"] is None:
        return None
    from patching_jax.bases import own

    return own.restore(stored.meta["base"], trees.under("base/", stored.arrays))
