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
_DATED_ROWS = 2**16  # Far more than an event can lie in the past.


def follow(session: Session, batch_size: int, predictions: Path) -> Scorecard:
    """Runs the model over the stream, test then train, and writes its answers to `predictions`."""
    patcher, stream = session.patcher, session.stream
    classes = list(map(str, to_slots(stream.classes, patcher.names)[1]))
    confusion = np.zeros((2, len(classes), len(classes)), np.int64)
    tallies = array.array("q")
    findings, told, position = [], len(patcher.events_), session.start
    places = np.full(
        _DATED_ROWS + batch_size, position
    )  # In the stream, of the last labelled rows.
    scored = rows.between(stream.rows(), session.start, stream.size)
    total = -(-(stream.size - session.start) // batch_size)
    with sheets.predictions(predictions, classes, with_labels=True) as write:
        for batch in progress.track(rows.batches(scored, batch_size), "batches", total):
            known = to_slots(patcher.names, classes)[0]
            probs = np.zeros((2, batch.size, len(classes)))
            probs[1][:, known], probs[0][:, known] = patcher.follow(batch)
            write(batch, probs[1], probs[0])
            truth = to_slots(batch.labels[batch.labelled].tolist(), classes)[0]
            answers = probs[:, batch.labelled].argmax(axis=2)
            np.add.at(confusion, (np.arange(2)[:, None], truth, answers), 1)
            learned = patcher.status().rows
            index = np.arange(learned - len(truth), learned + 1) % len(places)
            places[index] = position + np.append(np.flatnonzero(batch.labelled), batch.size)
            for kind, row, detail in patcher.events_[told:]:
                findings.append(Finding(int(places[row % len(places)]), kind, detail))
            told, position = len(patcher.events_), position + batch.size
            tallies.extend([batch.size, len(truth), *(answers == truth).sum(axis=1)])
    sizes, labelled, *hits = np.array(tallies).reshape(-1, 4).T
    ends = session.start + sizes.cumsum()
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
