"""A `Patcher` as a River classifier."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from patching_jax import validation
from patching_jax.classes import check_labels
from patching_jax.errors import InputError
from patching_jax.patcher.shell import Patcher


def to_river(patcher: Patcher, batch_size: int = 1) -> Any:
    """`patcher` with River's interface, for `progressive_val_score`. Needs the extra `river`.

    Args:
        patcher: Learns in place. Unless it has `columns`, the first row's keys are their order.
        batch_size: How many rows `learn_one` gathers before they are learned from.
    """
    if not isinstance(batch_size, int) or batch_size < 1:
        raise InputError(f"batch_size must be a whole number, 1 or more, not {batch_size!r}.")
    return _adapter()(patcher, batch_size)


@functools.cache
def _adapter() -> type:
    """River's metrics insist on a subclass of its own, and River may not be installed."""
    try:
        from river import base
    except ImportError as error:
        raise InputError("to_river needs the extra: pip install '.[river]'.") from error
    return type("RiverPatcher", (_OneAtATime, base.Classifier), {})


class _OneAtATime:
    _multiclass = True

    def __init__(self, patcher: Patcher, batch_size: int) -> None:
        self.patcher = patcher
        self.batch_size = batch_size
        self._layout = validation.Layout(columns=patcher.columns)
        self._waiting: list[tuple[Any, Any]] = []

    def learn_one(self, x: Mapping[Hashable, Any], y: Any) -> None:
        # A bad row is refused now, before it can spoil a batch.
        row, layout = validation.check_rows(pd.DataFrame([x]), self._layout)
        waiting = [*self._waiting, (row, *check_labels([y], 1))]
        if len(waiting) == self.batch_size:
            rows, labels = zip(*waiting, strict=True)
            self.patcher.partial_fit(pd.concat(rows), labels)
            waiting = []
        self._layout, self._waiting = layout, waiting

    def predict_proba_one(self, x: Mapping[Hashable, Any]) -> dict[Any, float]:
        row, _ = validation.check_rows(pd.DataFrame([x]), self._layout)
        (probs,) = self.patcher.predict_proba(row).tolist()
        known = hasattr(self.patcher, "classes_")
        names = self.patcher.classes_.tolist() if known else range(len(probs))
        return dict(zip(names, probs, strict=True))
