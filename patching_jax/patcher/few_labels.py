"""The member for few labels: its rows, and its pure functions, compiled once.

It starts with the first reference or observed row. Until then, the first labelled rows are only
kept, so that a stream that is all labelled compiles none of it and is not answered by it.
"""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
import threadpoolctl

from patching_jax.bases.encoding import Encoded
from patching_jax.core import concurrency, padding
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Rows
from patching_jax.few_labels import acquisition, alarm, learner
from patching_jax.few_labels import state as kept
from patching_jax.few_labels.state import BLOCK, NO_LABEL, WITHIN, Columns, State
from patching_jax.patcher import moved_columns
from patching_jax.patcher.events import Event, event
from patching_jax.storage import trees
from patching_jax.storage.programs import Program

LEAST_REFERENCE = 50
FIRST_ROWS = 256
CELLS = "(cells)"  # What the ledger calls the cells of those rows, among its layers.
_UNSUPERVISED = ("baseline", "survey")
# The limit on threads holds for the whole process, and each holder restores what it found.
_LAPACK_LOCK = concurrency.Lock()


@dataclasses.dataclass(frozen=True, eq=False)
class FewLabels:
    """An immutable value. What is costly to derive from it is derived once, and only if needed.

    Attributes:
        trust: Whether the patch may answer before any label.
        layer: The layer that it reads, from the first row on.
        width: That layer's number of features.
        observed: The rows without labels so far.
        state: None until it has started.
        first: The first rows, while there is no reference.
        tables: The `moved_columns.cells` of the `"reference"` and of the `"recent"` rows, and the
            `"keys"` of the reference's ids.
    """

    trust: bool = False
    layer: str | None = None
    width: int = 0
    observed: int = 0
    state: State | None = None
    first: Columns = dataclasses.field(default_factory=dict)
    tables: Columns = dataclasses.field(default_factory=dict)
    _derived: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @property
    def listening(self) -> bool:
        """Whether it has any use for labelled rows."""
        return self.state is not None or self.room > 0

    @property
    def engaged(self) -> bool:
        """Whether it has a say in the answers, as it has after a label or a trusted alarm."""
        if (state := self.state) is None:
            return False
        return bool(state.labelled.length or (self.trust and state.alarm.kind == WITHIN))

    def on(self, layer: str) -> Self:
        """Reading `layer`, unless it has one already."""
        return self if self.layer else dataclasses.replace(self, layer=layer)

    def beside(self, layers: Sequence[str]) -> list[str]:
        """`layers`, and its own after them."""
        return list(dict.fromkeys([*layers, str(self.layer)]))

    def fitted(self, classes: int) -> tuple[learner.Survey, learner.Solution]:
        """The constants of `learner.predict`."""
        found = self._derive("survey", lambda: _solved(learner.survey, self.state))
        given = self.state, found, _active(classes)
        return found, self._derive(classes, lambda: _solved(learner.solve, *given))

    def said(self, encoded: Encoded, classes: int) -> tuple[np.ndarray, np.ndarray]:
        """How deep `[n]` the rows lie inside the old kind, and its scores `[n, classes]`."""
        features, (found, solution) = self._rows(encoded)["features"], self.fitted(classes)
        depth, scores = _jit(learner.predict)(found, solution.patch, padding.pad_rows(features))
        return np.asarray(depth)[: len(features)], np.asarray(scores)[: len(features), :classes]

    def record(self, classes: int) -> learner.Record:
        """What the judge hears of it, in NumPy."""
        record = jax.device_get(self.fitted(classes)[1].record)
        base = padding.pad_to(record.base_probs, classes, 1)
        return record._replace(base_probs=base, scores=record.scores[:, :classes])

    def novelty(self, encoded: Encoded) -> np.ndarray:
        """`[n]`, how much more each of at most `BLOCK` rows is like the rest than the reference."""
        features, rows = self._rows(encoded)["features"], len(encoded.probs)
        given = padding.pad_to(features, BLOCK), np.arange(BLOCK) < rows
        return np.asarray(_jit(alarm.novelty)(self._baseline(), *given))[:rows]

    def with_reference(
        self, table: Rows, encoded: Encoded, slots: np.ndarray, keys: np.ndarray
    ) -> Self:
        """With at most `REFERENCE_ROWS` rows as the reference. `slots` may be `NO_LABEL`."""
        rows = {**self._rows(encoded), "labels": slots, "cells": moved_columns.cells(table)}
        new = self._started(encoded)._referring({**rows, "keys": keys})
        # A job that names its reference on every run must not lower the alarm each time.
        old = self.state and self.state.reference
        same = old and jax.tree.all(jax.tree.map(_close, old, new._started_state.reference))
        return dataclasses.replace(self, tables=self.tables | new.tables) if same else new

    def observe(
        self, table: Rows, encoded: Encoded, names: Sequence[str] | None
    ) -> tuple[Self, list[Event]]:
        """After rows without labels, with the alarms that they raise."""
        rows, new, events = self._rows(encoded), self._started(encoded), []
        if self.state is None and FIRST_ROWS - new.room >= LEAST_REFERENCE:
            new = new._referring(new.first)
        cells = moved_columns.cells(table)
        rows |= {"labels": np.full(len(cells), NO_LABEL), "cells": cells}
        while len(rows["cells"]):
            before = new._started_state
            size = min(BLOCK - before.alarm.waiting, new.room or BLOCK)
            part, rows = ({k: v[cut] for k, v in rows.items()} for cut in np.s_[:size, size:])
            state, recent = before.observing(part), _joined(new.tables.get("recent"), part["cells"])
            window, waiting, *_ = state.alarm
            if not waiting and window.length == 2 * BLOCK and state.reference.length:
                scores = np.asarray(_jit(alarm.evidence)(new._baseline(), window))
                state = state.alarmed(alarm.decide(state.alarm, scores))
            # Observed rows bear on the fit only through the alarm, until they become its support.
            keep = list(new._derived) if state.alarm.kind == before.alarm.kind else _UNSUPERVISED
            tables = {**new.tables, "recent": recent[-BLOCK:]}
            new = new._with(state, keep, observed=new.observed + len(part["cells"]), tables=tables)
            if state.alarm.kind > before.alarm.kind:
                moved = moved_columns.most(tables["reference"], tables["recent"], names)
                move = "within" if state.alarm.kind == WITHIN else "shares"
                events.append(event("shift", new.observed - 1, move=move, columns=moved))
            new = new._collect(part)
        return new, events

    def learn(self, cells: np.ndarray, encoded: Encoded, columns: Columns) -> Self:
        """After labelled rows, whose other `columns` are those of `State.labelled`."""
        rows = {**self._rows(encoded), **columns}
        new = dataclasses.replace(self, width=encoded.features[str(self.layer)].shape[1])
        if self.state is not None:
            new = new._with(self.state.learning(rows))
        return new._collect({**rows, "cells": cells}) if new.room else new

    def settled(self) -> Self:
        """At the end of a call: with a new support, if one is due."""
        if self.state is None or not self.state.stale:
            return self
        refreshed = self.state._replace(support=self.state.pool, fresh=np.int32(0))
        return self._with(refreshed, keep=("baseline",))

    def choose(self, encoded: Encoded, budget: int, classes: int) -> np.ndarray:
        """The indices `[budget]` that teach the patch most, among at most `POOL_ROWS` rows."""
        rows = self._rows(encoded)
        count = np.int32(len(encoded.probs))
        new = self
        if 2 * self._started_state.support.length < count:
            # The rows on offer are more than it has seen, so they stand in for the pool.
            pool = self._started_state.pool.push(rows)
            new = self._with(self._started_state._replace(support=pool), keep=())
        fitted = new.state, *new.fitted(classes)
        features = padding.pad_to(rows["features"], kept.POOL_ROWS)
        picks = _solved(learner.query, *fitted, features, _active(classes), count, np.int32(budget))
        return np.asarray(picks, np.intp)[:budget]

    def can_choose(self, budget: int, classes: int) -> bool:
        """Whether so many more labels are few enough to be chosen for its patch."""
        if self.state is None or budget > acquisition.MOST_PICKS:
            return False
        return not (self.engaged and np.all(self.fitted(classes)[1].rows.used))

    def rolled_back(self) -> Self:
        """With nothing but its reference."""
        if self.state is None or self.room:
            return type(self)(self.trust, observed=self.observed)
        blank = kept.init(self.width, self.state.pool.columns["base_probs"].shape[1])
        return self._with(blank._replace(reference=self.state.reference), keep=("baseline",))

    def without_labels(self) -> Self:
        """With its reference and its observed rows, ready to be told the labels again."""
        if self.state is None:
            return type(self)(self.trust)
        blank = kept.init(self.width, self.state.pool.columns["base_probs"].shape[1])
        return self._with(self.state._replace(labelled=blank.labelled))

    def erased(self, keys: np.ndarray, features: Columns | None) -> Self:
        """With nothing but a reference that was set, less rows with these `keys` or `features`."""
        if self.state is None or "keys" not in self.tables:
            return type(self)(self.trust)
        columns, count = self.state.reference
        rows = {name: column[-int(count) :] for name, column in columns.items()}
        rows |= {"cells": self.tables["reference"], "keys": self.tables["keys"]}
        stays = ~np.isin(rows["keys"], keys)
        for row in kept.fold((features or {}).get(str(self.layer), np.zeros((0, 1)))):
            stays &= ~np.isclose(rows["features"], row, rtol=1e-4, atol=1e-5).all(1)
        if stays.sum() < LEAST_REFERENCE:
            return type(self)(self.trust)
        blank = kept.init(self.width, rows["base_probs"].shape[1])
        new = type(self)(self.trust, self.layer, self.width, state=blank)
        return new._referring({name: column[stays] for name, column in rows.items()})

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its JSON values and its arrays."""
        meta = {name: getattr(self, name) for name in ("trust", "layer", "width", "observed")}
        return meta, {"state": self.state, "first": self.first, "tables": self.tables}

    @classmethod
    def restore(
        cls, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray], outputs: int
    ) -> Self:
        """The value for which `stored` gave these."""
        state = None
        if named := trees.under("state/", arrays):
            state = jax.device_get(trees.restore(kept.init(meta["width"], outputs), named))
        first, tables = (trees.under(f"{name}/", arrays) for name in ("first", "tables"))
        return cls(**meta, state=state, first=first, tables=tables)

    @property
    def room(self) -> int:
        """How many more rows would serve as the reference."""
        return 0 if "reference" in self.tables else FIRST_ROWS - len(self.first.get("labels", ()))

    @property
    def _started_state(self) -> State:
        assert self.state is not None
        return self.state

    def _rows(self, encoded: Encoded) -> Columns:
        features = encoded.features[str(self.layer)]
        if self.width not in (0, features.shape[1]):
            raise InputError(
                f"The base gives {features.shape[1]} features a row, "
                f"where it gave {self.width} before."
            )
        return {"features": kept.fold(features), "base_probs": encoded.probs}

    def _started(self, encoded: Encoded) -> Self:
        if self.state is not None:
            return self
        width = encoded.features[str(self.layer)].shape[1]
        new = self._with(blank := kept.init(width, encoded.probs.shape[1]), width=width)
        # Once they are full, the first rows are no longer the latest labels.
        return new._with(blank.learning(self.first)) if self.first and self.room else new

    def _collect(self, rows: Columns) -> Self:
        """With those of `rows` that are among the first, which become the reference when full."""
        if not (room := self.room):
            return self
        # Only rows that come before the start are ever learned from here.
        names = rows if self.state is None else ("features", "base_probs", "labels", "cells")
        first = {name: _joined(self.first.get(name), rows[name][:room]) for name in names}
        new = dataclasses.replace(self, first=first)
        return new if new.room or new.state is None else new._referring(first)

    def _referring(self, rows: Columns) -> Self:
        labels = np.where(rows["labels"] < rows["base_probs"].shape[1], rows["labels"], NO_LABEL)
        state = self._started_state.referring({**rows, "labels": labels})
        tables = {"reference": rows["cells"]} | ({"keys": rows["keys"]} if "keys" in rows else {})
        return self._with(state, keep=(), first={}, tables=tables)

    def _with(self, state: State, keep: Sequence[Any] = _UNSUPERVISED, **changes: Any) -> Self:
        """With another `state`, for which what is named in `keep` still holds."""
        derived = {name: value for name, value in self._derived.items() if name in keep}
        return dataclasses.replace(self, state=state, _derived=derived, **changes)

    def _derive(self, key: Any, compute: Callable[[], Any]) -> Any:
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]

    def _baseline(self) -> alarm.Baseline:
        return self._derive("baseline", lambda: _jit(alarm.baseline)(self._started_state.reference))


@functools.cache
def _jit(function: Callable[..., Any]) -> Callable[..., Any]:
    # An accelerator's default precision is too coarse for Cholesky factors and for finding repeats.
    return Program(
        jax.default_matmul_precision("highest")(function), [function.__module__, function.__name__]
    )


def _solved(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a function that calls LAPACK, whose threads would spin against XLA's."""
    with _LAPACK_LOCK, _lapack().limit(limits=1):
        return jax.block_until_ready(_jit(function)(*arguments))


@functools.cache
def _lapack() -> threadpoolctl.ThreadpoolController:
    importlib.import_module("scipy.linalg")  # JAX takes its LAPACK from there, on first use.
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _active(classes: int) -> np.ndarray:
    return np.arange(padding.capacity(classes)) < classes


def _close(a: jax.Array, b: jax.Array) -> bool:
    return np.allclose(a, b, rtol=1e-4, atol=1e-5)


def _joined(old: np.ndarray | None, new: np.ndarray) -> np.ndarray:
    if old is not None and old.shape[1:] != new.shape[1:]:  # Replayed rows lack cells.
        return np.zeros((len(old) + len(new), 0), new.dtype)
    return new.copy() if old is None else np.concatenate([old, new])
