"""Recognises a base again: by its fingerprint, or else by its answers to made-up rows."""

import copy
import hashlib
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from patching_jax.bases import boosters, encoding, further
from patching_jax.bases.protocol import Base
from patching_jax.core.validation import Layout

_ROWS, _VALUES = 4, 64
_TOLERANCE = 0.02  # Other hardware rounds differently.
_NOTHING = hashlib.sha256().hexdigest()  # What states of format 2 hold for a frozen TorchScript.

Probe = list[list[float]]


def describe(base: Base, layout: Layout) -> dict[str, Any]:
    """The JSON values for `mismatch` and `restored`."""
    probe = None if base.fingerprint else _probe(base, layout)
    # A base that answers at random would lock its owner out of the state.
    repeatable = probe and _agree(_probe(base, layout), probe, _TOLERANCE / 10)
    return {
        "fingerprint": base.fingerprint,
        "probe": probe if repeatable else None,
        "rule": [base.own_rule, base.threshold] if base.rule and base.rule.known else None,
        "further": isinstance(base, further.Further),
        "holds_text": base.holds_text,
        "categories": {name: names.whole for name, names in _cut(base).items()},
        "spells": getattr(further.model_of(base), "spells", None),
    }


def restored(base: Base, known: Mapping[str, Any], layout: Layout) -> Base:
    """`base` with the columns, features and rule that it had when it was described as `known`."""
    if not known.get("spells") and boosters.library(getattr(base, "last", None)) == "catboost":
        # In format 2, its whole categories were numbers, and from a file it had no flags for gaps.
        vars(base := copy.copy(base))["spells"] = False
        if base.input_shape in {(candidate["width"],) for candidate in known["candidates"]}:
            vars(base)["flags"] = 0
    if known.get("further"):
        base = further.attach(base, layout.columns)[0]
    if base.rule and known.get("rule"):
        base.rule.recall(*known["rule"])
    for name, names in _cut(base).items():
        names.whole = names.whole or names.checked(known.get("categories", {}).get(name))
    if base.holds_text is not None:
        base.holds_text.update(known.get("holds_text") or {})
    return base


def mismatch(
    base: Base, known: Mapping[str, Any], layout: Layout, layers: Sequence[str]
) -> str | None:
    """Why `base` cannot be the one that was described as `known` and engaged at `layers`."""
    if known["fingerprint"] not in (None, _NOTHING, base.fingerprint):
        return "the fingerprints differ"
    if layers and base.layer is not None and list(layers) != [base.layer]:
        return f"it engages {' or '.join(layers)}, not {base.layer}"
    if known["probe"] is not None and not _agree(_probe(base, layout), known["probe"], _TOLERANCE):
        return "the two answer the same test rows differently"
    return None


def _cut(base: Base) -> Mapping[str, boosters.CutNames]:
    return getattr(getattr(further.model_of(base), "inputs", None), "cut", {})


def _probe(base: Base, layout: Layout) -> Probe | None:
    """Some of the probabilities and features for made-up rows, if the base takes such rows."""
    if layout.shape is None:
        return None
    count = _ROWS * math.prod(layout.shape)
    # A formula, since NumPy's random streams may change between its versions.
    rows: Any = (np.arange(1, count + 1) ** 2 % 1009 / 1009).astype(np.float32)
    rows = rows.reshape(_ROWS, *layout.shape)
    if layout.columns:
        rows = pd.DataFrame(rows, columns=list(layout.columns))
    try:
        with warnings.catch_warnings(action="ignore"):
            encoded = encoding.encode(base, rows, encoding.candidates(base, rows)[:1])
    except Exception:  # The user's function may raise anything on rows that it never expected.
        return None
    parts = (encoded.probs, *encoded.features.values())
    return [part[:, :: -(-part.shape[1] // _VALUES)].ravel().tolist() for part in parts]


def _agree(probe: Probe | None, known: Probe, tolerance: float) -> bool:
    return probe is not None and all(
        len(new) == len(old) and np.allclose(new, old, 0, tolerance * np.abs(old).max())
        for new, old in zip(probe, known, strict=True)
    )
