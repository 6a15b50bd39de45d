"""Takes a stream through the patcher as one delivery, a batch at a time, and notes the replay."""

import copy
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import threadpoolctl

from patching_jax.cli import sheets
from patching_jax.cli.session import Session
from patching_jax.core.classes import read_labels, to_slots
from patching_jax.core.errors import InputError
from patching_jax.few_labels.state import LABELLED_ROWS
from patching_jax.files import join
from patching_jax.files.rows import Records
from patching_jax.patcher import ids
from patching_jax.patcher.events import Event, Status
from patching_jax.patcher.ledger import Fate
from patching_jax.report import replay

_LEFT_OUT = {
    Fate.REPEATED: "repeated",
    Fate.CONTRADICTORY: "contradictory",
    Fate.WEIGHTLESS: "of weight 0",
    Fate.TRAINED_ON: "up to --trained_until",
}
_SEEN_BEFORE = (Fate.CORRECTED, Fate.REPEATED, Fate.CONTRADICTORY, Fate.TRAINED_ON)
# The replay's, a label's `Fate`, its place among the learned rows or -1, and its id's digest.
_FIELDS = [*replay.FIELDS, ("fate", int), ("number", int), ("key", np.uint64)]


class Followed(NamedTuple):
    """What became of a stream. A place counts rows in the order followed.

    Attributes:
        labelled: `[n]`, the `_FIELDS` of each row with a label.
        classes: The names of their slots.
        observed: The places of the rows that were observed.
        events: The new ones, each with a place for its row.
        learned: How many labels were learned, those too that earlier runs had held back.
    """

    labelled: np.recarray
    classes: list[str]
    observed: np.ndarray
    events: list[tuple[int, Event]]
    learned: int

    @property
    def replay(self) -> np.recarray:
        """The labelled rows that the patcher had not seen before."""
        return self.labelled[~np.isin(self.labelled.fate, _SEEN_BEFORE)].view(np.recarray)

    @property
    def drifted(self) -> bool:
        """Whether the labels showed a change."""
        return any(event.kind in ("drift", "return") for _, event in self.events)

    @property
    def is_repeat(self) -> bool:
        """Whether there were labels, and the state had met them all."""
        known = np.isin(self.labelled.fate, [Fate.REPEATED, Fate.CONTRADICTORY])
        return bool(known.any() and known.all() and not (self.learned or len(self.observed)))


def follow(session: Session, predictions: Path) -> Followed:
    """Answers each batch and then learns from it. The answers go to `predictions`."""
    patcher, stream, settings = session.patcher, session.stream, session.settings
    own = patcher.classes_.tolist()
    meant = read_labels(stream.classes, own)
    classes = list(map(str, to_slots([one for one in meant if one is not None], own)[1]))
    pairs = zip(stream.classes, meant, strict=True)
    slots = {name: classes.index(str(one)) for name, one in pairs if one is not None}
    # The file's corrections are of answers that were given before this run began.
    deployed = copy.copy(patcher) if patcher.feedback == "corrections" else None
    # Observing is slow, and adds nothing to many labels.
    observing = stream.labelled < LABELLED_ROWS or patcher.observed_ is not None
    observing = (observing or patcher.trust_unlabelled) and not deployed
    parts, observed, events = [], [], []
    with (
        warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught,
        sheets.predictions(predictions, classes, True, stream.id_column) as write,
        # Between the base's small products, idle threads of BLAS would spin against XLA's.
        threadpoolctl.threadpool_limits(1, "blas"),
        patcher.period(),
    ):
        # Were the base's rows a period of their own, a patch that knew only them would be judged.
        session.warm_up()
        before, seen, place = patcher.status(), patcher.observed_ or 0, session.start
        for batch in _batches(session):
            watched = (~batch.labelled & observing) | bool(settings.reference)
            # One known id shows that the batch has been here, and was observed then.
            if stream.id_column and watched.any() and patcher.knows(batch.keys).any():
                watched[:] = False
            known = to_slots(session.classes, classes)[0]
            receipt = session.deliver(batch, watched)
            said = receipt.answers
            probs = np.zeros((batch.size, 2, len(classes)), np.float32)
            probs[..., known] = np.stack([said.base_probs, said.probs], 1)
            labels = known[np.stack([said.base_labels, said.labels], 1)]
            shown = np.where(np.isin(receipt.fates, _SEEN_BEFORE), "", batch.labels)
            write(batch._replace(labels=shown), probs[:, 1], *labels.T[::-1])

            truth = np.array([slots.get(name, -1) for name in batch.labels])
            if deployed:
                truth = np.where(truth < 0, deployed.answer(session.rows(batch)).labels, truth)
            rows = np.arange(batch.size)
            keys = ids.keys(batch.keys if stream.id_column else None, batch.size)
            number = (place + rows - session.start) // settings.batch_size
            fields = place + rows, number, truth, labels, probs[rows, :, truth], receipt.fates
            part = np.rec.fromarrays([*fields, receipt.numbers, keys], _FIELDS)
            parts.append(part[receipt.fates != Fate.UNLABELLED])
            observed.append(place + rows[watched])
            events += [(place, event) for event in receipt.events]
            place += batch.size
        labelled, watched = np.concatenate(parts).view(np.recarray), np.concatenate(observed)
        if session.start and not (len(labelled) or settings.reference or patcher.trust_unlabelled):
            raise InputError(
                f"{stream.path} has no label after the {session.start:,} rows that trained the "
                "base, so nothing can be scored. Give those rows as --train."
            )
        after, told = patcher.status(), patcher.events_
    # Corrections are learned at the end of the period, which then tells all events anew.
    now = patcher.events_
    events += [(place - 1, e) for e in (now[len(told) :] if now[: len(told)] == told else now[-1:])]

    def dated(found: int, event: Event) -> int:
        if event.kind == "shift":
            return watched[event.row - seen]
        if event.kind in ("drift", "return", "new_class", "layer"):  # These are at a learned row.
            otherwise = found if event.row >= before.rows else session.start
            return min(labelled.place[labelled.number == event.row], default=otherwise)
        return found

    notes = [_account(labelled.fate, before, after, patcher.status().held)]
    notes += [f"Warning: {one.message}" for one in caught if one.category is UserWarning]
    notes += [e.detail for _, e in events if e.kind in ("held", "mistyped", "corrected")]
    stream.notes += dict.fromkeys(notes)
    events = [(int(dated(*pair)), pair[1]) for pair in events]
    return Followed(labelled, classes, watched, events, after.rows - before.rows)


def _batches(session: Session) -> Iterator[Records]:
    # Beside the rows that it passed over, those that `query` chose would look like a selection.
    settings = session.settings
    headers = [join.open_beside(path, "row", settings.encoding).names for path in settings.labels]
    asked = {h[0].lstrip("_") == "row" and "prediction" not in h for h in headers} == {True}
    for batch in session.batches(settings.batch_size, "batches"):
        cuts = np.flatnonzero(np.diff(batch.labelled) & asked) + 1
        yield from map(batch.take, np.split(np.arange(batch.size), cuts))


def _account(fates: np.ndarray, before: Status, after: Status, held: int) -> str:
    """What became of each label."""
    counts, left_out = np.bincount(fates, minlength=len(Fate)), after.left_out - before.left_out
    causes = {cause: counts[fate] for fate, cause in _LEFT_OUT.items()}
    causes["out of date"] = left_out - sum(causes.values())
    why = ", ".join(f"{count:,} {cause}" for cause, count in causes.items() if count > 0)
    parts = {"corrected": counts[Fate.CORRECTED], "held back for now, in all": held}
    rest = "".join(
        f", {n:,} {fate}" for fate, n in (parts | {f"left out ({why})": left_out}).items() if n
    )
    return f"Labels: {len(fates):,} given, {after.rows - before.rows:,} learned{rest}."
