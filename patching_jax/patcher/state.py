"""All that a `Patcher` has learned, as one immutable value, and how it answers."""

from typing import Any, NamedTuple

import numpy as np

from patching_jax.bases import encoding
from patching_jax.bases.encoding import Encoded
from patching_jax.bases.protocol import Base
from patching_jax.core import padding
from patching_jax.core.classes import Label
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Layout, Rows
from patching_jax.patcher import residual_trees
from patching_jax.patcher.admission import Suspicion
from patching_jax.patcher.candidates import Candidate, Runner
from patching_jax.patcher.events import Event, Tally
from patching_jax.patcher.few_labels import FewLabels
from patching_jax.patcher.ids import Memory
from patching_jax.patcher.judge.ruling import PATCH, TEMPERED, TREES, Ruling
from patching_jax.patcher.ledger import Ledger
from patching_jax.patcher.settings import Settings
from patching_jax.patcher.weighting import Weighting


class Answers(NamedTuple):
    """`probs` `[n, c]`, `labels` `[n]` as places in `classes_`, and the base's of both."""

    probs: np.ndarray
    labels: np.ndarray
    base_probs: np.ndarray
    base_labels: np.ndarray


class Clock(NamedTuple):
    """Whether times are `dated`; the newest `seen` and `learned`; and when it last `changed`."""

    dated: bool | None = None
    seen: float | None = None
    learned: float | None = None
    changed: float | None = None


class Trial(NamedTuple):
    """Where the candidates stand.

    Attributes:
        origin: The learned rows before they began.
        tried: The rows on which some candidate's patch has changed answers.
        calm: The rows since the last drift, less 20 for each answer that a patch has changed.
        reported: How many of the leader's changes are among the events.
    """

    origin: int = 0
    tried: int = 0
    calm: int = 0
    reported: int = 0


class PatcherState(NamedTuple):
    """The state of a `Patcher`.

    Attributes:
        runner: The method and the seed.
        layout: What rows look like.
        classes: The class of each probability column; empty until they are known.
        outputs: How many of them the base has.
        settings: The user's.
        own_threshold: The base's, if it has been seen to have one.
        tabular: Whether the features are a table's columns.
        ledger: The latest labelled rows.
        deliveries: How many have brought labels.
        ids: The ids of labelled rows, which outlast the ledger.
        observed_ids: Those of rows without labels.
        clock: The times of the rows.
        weighting: How much they count.
        suspicion: Whether their labels look chosen.
        candidates: None before the first label, one for each layer on trial, and then the winner.
        trial: Where they stand.
        forests: The trees, once they have been grown, and then any step on the rows since.
        grown: The learned rows when the first of them was grown.
        few: What rows without labels add.
        ruling: Who answers.
        since: The number of the first row that bears on that.
        tally: The right answers.
        events: What has happened.
        repair: JSON values in which the verbs note how they read files, once they have read one.
        opening: Within a period, the state at its start. This and the next are not saved.
        corrected: The labels that have been replaced since the members last learned afresh.
    """

    runner: Runner
    layout: Layout
    classes: tuple[Label, ...]
    outputs: int
    settings: Settings = Settings()
    own_threshold: float | None = None
    tabular: bool = False
    ledger: Ledger = Ledger()
    deliveries: int = 0
    ids: Memory = Memory()
    observed_ids: Memory = Memory()
    clock: Clock = Clock()
    weighting: Weighting = Weighting()
    suspicion: Suspicion = Suspicion()
    candidates: tuple[Candidate, ...] = ()
    trial: Trial = Trial()
    forests: tuple[residual_trees.Forest, ...] = ()
    grown: int = 0
    few: FewLabels = FewLabels()
    ruling: Ruling = Ruling()
    since: int = 0
    tally: Tally = Tally()
    events: tuple[Event, ...] = ()
    repair: dict[str, Any] | None = None
    opening: Any = None
    corrected: int = 0

    @property
    def leader(self) -> Candidate | None:
        """The candidate that answers. The paper's first choice wins a tie."""
        return max(self.candidates, key=lambda candidate: candidate.right, default=None)

    @property
    def speaking(self) -> tuple[bool, bool]:
        """Whether the leader and the trees have answers of their own."""
        return self.leader is not None and self.leader.patched, bool(self.forests)

    @property
    def answering(self) -> tuple[bool, bool]:
        """Whether they have a part in the patcher's."""
        (patch, trees), shares = self.speaking, self.ruling.shares
        return patch and shares[PATCH] > 0, trees and shares[TREES] > 0

    @property
    def repairing(self) -> bool:
        """False while the labels are the base's."""
        return any(self.answering) or self.ruling.routing.share > 0

    @property
    def patched(self) -> bool:
        """False while the probabilities are exactly the base's too."""
        return self.repairing or self.ruling.shares[TEMPERED] > 0

    @property
    def answering_layers(self) -> list[str]:
        """The layers that `answers` reads."""
        layers = [self.leader.layer] if self.leader else []
        return self.few.beside(layers) if self.ruling.routes else layers

    def layer(self, base: Base, rows: Rows) -> str:
        """The leader's layer, or before there is one the first that the base offers for `rows`."""
        return self.leader.layer if self.leader else encoding.candidates(base, rows)[0]

    def said(self, encoded: Encoded, members: tuple[bool, bool]) -> list[np.ndarray]:
        """What each member says, `[n, c]`. Those not among `members` repeat the base."""
        base, leader = padding.pad_to(encoded.probs, len(self.classes), axis=1), self.leader
        said = [base, base]
        if leader and members[0]:
            said[0] = self.runner.answer(leader, encoded, len(self.classes))
        if leader and members[1] and self.forests:
            said[1] = residual_trees.predict(self.forests, leader.features(encoded), base)
        return said

    def answers(self, encoded: Encoded, said: list[np.ndarray] | None = None) -> Answers:
        """For at most 1,024 rows, of which the members may have `said` their part already."""
        probs = base = padding.pad_to(encoded.probs, len(self.classes), axis=1)
        if self.patched:
            said = said or self.said(encoded, self.answering)
            few = self.few.said(encoded, len(self.classes)) if self.ruling.routes else None
            probs = self.ruling.probabilities(base, said, few)
        own = encoded.labels
        return Answers(probs, self.labels(probs, own), base, self.base_labels(base, own))

    def labels(self, probs: Any, own: Any) -> Any:
        """The slots `[n]` for its `probs` `[n, c]`, given the base's `own`; in NumPy or JAX."""
        if self.settings.threshold is not None or not self.repairing:
            return self.base_labels(probs, own)
        if self.own_threshold is not None:
            return from_threshold(probs, self.own_threshold, 1)
        return self.ruling.labels(probs, own)

    def base_labels(self, probs: Any, own: Any) -> Any:
        """The base's `own` slots `[n]`, unless the user has set a threshold for `probs`."""
        if (threshold := self.settings.threshold) is None:
            return own
        return from_threshold(probs, threshold, self.settings.positive_slot(self.classes))

    def noting(self, *events: Event) -> "PatcherState":
        """The state with further events."""
        return self._replace(events=(*self.events, *events))

    def named(self, encoded: Encoded, own_threshold: float | None) -> "PatcherState":
        """With a class for each of the base's outputs, and any threshold that it has shown."""
        outputs, state = encoded.probs.shape[1], self
        if not self.classes:
            state = self._replace(classes=tuple(range(outputs)), outputs=outputs)
            self.settings.check_classes(state.classes)
        if outputs != state.outputs:
            raise InputError(
                f"The base has {outputs} outputs, but classes names {self.outputs}. It must name "
                "each output, in order; further classes are added when their labels come."
            )
        return state._replace(own_threshold=own_threshold or self.own_threshold)

    def blank(self, few: FewLabels) -> "PatcherState":
        """Without its labels and all that they taught. Classes, events and the tally stay."""
        kept = "settings", "own_threshold", "tabular", "observed_ids", "tally", "events", "repair"
        return PatcherState(
            *self[:4],
            **{name: getattr(self, name) for name in kept},
            clock=Clock(self.clock.dated),
            weighting=Weighting(self.weighting.class_weight),
            few=few,
            since=self.tally.rows,
        )


def from_threshold(probs: Any, threshold: float, positive: int) -> Any:
    """The slots `[n]`: `positive` from `threshold` on, and else the likeliest of the others."""
    xp, is_positive = probs.__array_namespace__(), np.arange(probs.shape[1]) == positive
    reached = xp.where(probs >= np.float32(threshold), np.float32(2), np.float32(-1))
    return xp.where(is_positive, reached, probs).argmax(1)
