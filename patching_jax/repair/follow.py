"""`repair`: answers each batch of a stream, scores the answers, and only then learns from it."""

import array
from pathlib import Path

import numpy as np
import pandas as pd

from patching_jax import progress
from patching_jax.errors import InputError
from patching_jax.files import limits, rows
from patching_jax.repair import sheets
from patching_jax.repair.session import Session
from patching_jax.report.repair import Finding, Outcome

_FINAL_BATCHES = 5


def follow(session: Session, batch_size: int, predictions: Path) -> Outcome:
    """Runs the model over the stream, test then train, and writes its answers to `predictions`."""
    patcher, stream = session.patcher, session.stream
    classes = list(dict.fromkeys([*session.classes, *stream.classes]))
    if len(classes) > limits.MAX_CLASSES:
        raise InputError(
            f"{stream.path} takes the model to {len(classes):,} classes, past the limit of "
            f"{limits.MAX_CLASSES:,}."
        )
    slots = {name: slot for slot, name in enumerate(classes)}
    confusion = np.zeros((2, len(classes), len(classes)), np.int64)
    tallies = array.array("q")
    learned, told = patcher.status().rows, len(patcher.events_)
    scored = rows.between(stream.rows(), session.start, stream.size)
    total = -(-(stream.size - session.start) // batch_size)
    with sheets.predictions(predictions, classes, with_labels=True) as write:
        for batch in progress.track(rows.batches(scored, batch_size), "batches", total):
            x, y = session.feed(batch.x), session.labels(batch.labels)
            known = [slots[name] for name in session.classes]
            probs = np.zeros((2, batch.size, len(classes)))
            probs[1][:, known], probs[0][:, known] = patcher.predict_then_fit(x, y, batch.labelled)
            write(batch, probs[1], probs[0])
            truth = np.array([slots[name] for name in batch.labels[batch.labelled]], int)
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
    return Outcome(methods, ends, labelled, np.stack(hits), classes, confusion, findings)


def tables(outcome: Outcome, seed: int) -> dict[str, pd.DataFrame]:
    """`results` and `curves`, in percent. A batch without labels has no accuracy and no row."""
    (batches,) = np.nonzero(outcome.labelled)
    last = batches[-_FINAL_BATCHES:]
    results = {
        "method": outcome.methods,
        "seed": seed,
        "avg_acc": outcome.accuracy(batches),
        "final_acc": outcome.accuracy(last),
        "rows": outcome.labelled.sum(),
    }
    curves = {
        "method": np.repeat(outcome.methods, len(batches)),
        "seed": seed,
        "batch": np.tile(batches, 2),
        "accuracy": (100 * outcome.hits[:, batches] / outcome.labelled[batches]).ravel(),
    }
    return {"results": pd.DataFrame(results), "curves": pd.DataFrame(curves)}


def _position(labels_before: int, labelled: np.ndarray, ends: np.ndarray, sizes: np.ndarray) -> int:
    """The row that follows so many labels: exact unless its batch is only partly labelled."""
    totals = labelled.cumsum()
    batch = min(int(np.searchsorted(totals, labels_before, side="right")), len(totals) - 1)
    within = max(labels_before - (totals[batch] - labelled[batch]), 0)
    return int(ends[batch] - sizes[batch] + within * sizes[batch] // max(labelled[batch], 1))
