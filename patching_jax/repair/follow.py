"""`repair`: answers each batch of a stream, scores the answers, and only then learns from it."""

import array
from pathlib import Path

import numpy as np
import pandas as pd

from patching_jax import progress
from patching_jax.classes import to_slots
from patching_jax.files import rows
from patching_jax.repair import sheets
from patching_jax.repair.session import Session
from patching_jax.report.repair import Finding, Scorecard

_FINAL_BATCHES = 5


def follow(session: Session, batch_size: int, predictions: Path) -> Scorecard:
    """Runs the model over the stream, test then train, and writes its answers to `predictions`."""
    patcher, stream = session.patcher, session.stream
    classes = list(map(str, to_slots(stream.classes, session.classes)[1]))
    confusion = np.zeros((2, len(classes), len(classes)), np.int64)
    tallies = array.array("q")
    learned, told = patcher.status().rows, len(patcher.events_)
    scored = rows.between(stream.rows(), session.start, stream.size)
    total = -(-(stream.size - session.start) // batch_size)
    with sheets.predictions(predictions, classes, with_labels=True) as write:
        for batch in progress.track(rows.batches(scored, batch_size), "batches", total):
            x, y = session.feed(batch.x), session.labels(batch.labels)
            known = to_slots(session.classes, classes)[0]
            probs = np.zeros((2, batch.size, len(classes)))
            probs[1][:, known], probs[0][:, known] = patcher.predict_then_fit(x, y, batch.labelled)
            write(batch, probs[1], probs[0])
            truth = to_slots(batch.labels[batch.labelled].tolist(), classes)[0]
            answers = probs[:, batch.labelled].argmax(axis=2)
            np.add.at(confusion, (np.arange(2)[:, None], truth, answers), 1)
            tallies.extend([batch.size, len(truth), *(answers == truth).sum(axis=1)])
    sizes, labelled, *hits = np.array(tallies).reshape(-1, 4).T
    ends = session.start + sizes.cumsum()
    findings = [
        Finding(_position(row - learned, labelled, ends, sizes), kind, detail)
        for kind, row, detail in patcher.events_[told:]
    ]
    methods = ("baseline", patcher.method)
    return Scorecard(methods, ends, labelled, np.stack(hits), classes, confusion, findings)


def tables(card: Scorecard, seed: int) -> dict[str, pd.DataFrame]:
    """`results` and `curves`, in percent. A batch without labels has no accuracy and no row."""
    (batches,) = np.nonzero(card.labelled)
    last = batches[-_FINAL_BATCHES:]
    results = {
        "method": card.methods,
        "seed": seed,
        "avg_acc": card.accuracy(batches),
        "final_acc": card.accuracy(last),
        "rows": card.labelled.sum(),
    }
    curves = {
        "method": np.repeat(card.methods, len(batches)),
        "seed": seed,
        "batch": np.tile(batches, 2),
        "accuracy": (100 * card.hits[:, batches] / card.labelled[batches]).ravel(),
    }
    return {"results": pd.DataFrame(results), "curves": pd.DataFrame(curves)}


def _position(labels_before: int, labelled: np.ndarray, ends: np.ndarray, sizes: np.ndarray) -> int:
    """The row that follows so many labels: exact unless its batch is only partly labelled."""
    totals = labelled.cumsum()
    batch = min(int(np.searchsorted(totals, labels_before, side="right")), len(totals) - 1)
    within = max(labels_before - (totals[batch] - labelled[batch]), 0)
    return int(ends[batch] - sizes[batch] + within * sizes[batch] // max(labelled[batch], 1))
