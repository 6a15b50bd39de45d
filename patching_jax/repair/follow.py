"""`repair`: answers each batch of a stream, scores the answers, and only then learns from it."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd

from patching_jax import progress
from patching_jax.classes import to_slots
from patching_jax.errors import InputError
from patching_jax.files import rows
from patching_jax.repair import sheets, watching
from patching_jax.repair.patcher import FilePatcher
from patching_jax.repair.scoring import Tally
from patching_jax.repair.session import Session
from patching_jax.report.repair import Finding, Scorecard

_FINAL_BATCHES = 5
_DATED_ROWS = 2**16  # Far more than an event can lie in the past.


def follow(
    session: Session, batch_size: int, predictions: Path, watch_all: bool = False
) -> Scorecard:
    """Runs the model over the stream, test then train, and writes its answers to `predictions`.

    Rows without a label are observed, and with `watch_all` the others too.
    """
    patcher, stream = session.patcher, session.stream
    classes = list(map(str, to_slots(stream.classes, patcher.names)[1]))
    # The file's corrections are of answers that were given before this run began.
    deployed = copy.copy(patcher) if patcher.feedback == "corrections" else None
    tally, log = Tally(classes), _EventLog(patcher, session.start, batch_size)
    lookout = watching.Lookout(patcher)
    scored = rows.between(stream.rows(), session.start, stream.size)
    total = -(-(stream.size - session.start) // batch_size)
    with sheets.predictions(predictions, classes, with_labels=True) as write:
        for batch in progress.track(rows.batches(scored, batch_size), "batches", total):
            taught = _confirmed(batch, deployed) if deployed else batch
            known, _ = to_slots(patcher.names, classes)
            probs = np.zeros((2, batch.size, len(classes)))
            watched = ~taught.labelled | watch_all
            answers, learned = patcher.follow(taught, stream, watched)
            probs[1][:, known], probs[0][:, known] = answers
            write(batch, probs[1], probs[0])
            truth, _ = to_slots(taught.labels[taught.labelled].tolist(), classes)
            tally.add(batch.size, truth, probs[:, taught.labelled])
            log.add(batch.size, learned, np.flatnonzero(watched))
            lookout.add(batch.take(watched))
        if session.start and not (tally.rows or watch_all or patcher.trust_unlabelled):
            raise InputError(
                f"{stream.path} has no label after the {session.start:,} rows that trained the "
                "base, so nothing can be scored. Give those rows as --train."
            )
    card = tally.card(("baseline", patcher.method), session.start, log.findings, stream.order)
    return card._replace(typical=lookout.typical())


def tables(card: Scorecard, seed: int) -> dict[str, pd.DataFrame]:
    """`results` and `curves`, in percent but for the log loss. Unlabelled batches have no row."""
    (batches,) = np.nonzero(card.labelled)
    last = batches[-_FINAL_BATCHES:]
    results = {
        "method": card.methods,
        "seed": seed,
        "avg_acc": card.accuracy(batches),
        "final_acc": card.accuracy(last),
        "rows": card.labelled.sum(),
        **card.scores,
    }
    curves = {
        "method": np.repeat(card.methods, len(batches)),
        "seed": seed,
        "batch": np.tile(batches, 2),
        "accuracy": (100 * card.hits[:, batches] / card.labelled[batches]).ravel(),
    }
    return {"results": pd.DataFrame(results), "curves": pd.DataFrame(curves)}


def _confirmed(batch: rows.Records, deployed: FilePatcher) -> rows.Records:
    answers = np.array(deployed.names, object)[deployed.answer(batch)[0].argmax(axis=1)]
    return batch._replace(labels=np.where(batch.labelled, batch.labels, answers))


class _EventLog:
    """The patcher's new events. It counts the rows that it has learned; these count all."""

    def __init__(self, patcher: FilePatcher, start: int, batch_size: int) -> None:
        self.findings: list[Finding] = []
        self._patcher, self._told, self._position = patcher, len(patcher.events_), start
        self._places = np.full(_DATED_ROWS + batch_size, start)  # A ring, by the patcher's count.

    def add(self, size: int, learned: np.ndarray, observed: np.ndarray) -> None:
        """Notes the events of a batch of `size` rows, given those `learned` and `observed`."""
        total, places, events = self._patcher.status().rows, self._places, self._patcher.events_
        ring = np.arange(total - len(learned), total + 1) % len(places)
        places[ring] = self._position + np.append(learned, size)
        for kind, row, detail in events[self._told :]:
            place = places[row % len(places)]
            if kind == "shift":
                place = self._position + observed[row - self._patcher.observed]
            self.findings.append(Finding(int(place), kind, detail))
        self._told, self._position = len(events), self._position + size
