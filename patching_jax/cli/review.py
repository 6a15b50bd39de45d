"""The verdict and the report of a run, from the patcher's record and the rows of the file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from patching_jax.cli import sequence, sheets
from patching_jax.cli.follow import Followed
from patching_jax.cli.session import Session
from patching_jax.core.classes import read_labels
from patching_jax.few_labels.state import BLOCK
from patching_jax.files import rows
from patching_jax.patcher import ids, moved_columns
from patching_jax.report import advice, changes, examples, outputs, page, replay, scores
from patching_jax.storage import atomic
from patching_jax.verdict import decision, evidence, gains
from patching_jax.verdict.advice import Advice
from patching_jax.verdict.evidence import Evidence, Said
from patching_jax.verdict.metrics import Metric

_EXAMPLES, _TYPICAL = 10, 8
_COMPARED_CHANGES = 25  # The latest ones are told which columns moved.
_RELEARNED = (
    "Those answers were given before it learned the drift in this run's labels. If the labels are "
    "right, the next run will judge the new patch. If they are not, undo this run."
)


class Review:
    """What the `flags` ask of a report. That is read before a run, so a fault costs no work."""

    def __init__(self, session: Session, flags: Mapping[str, Any]) -> None:
        patcher, stream, served = session.patcher, session.stream, session.settings.served
        classes, columns = patcher.classes_.tolist(), flags["segment_columns"]
        positive = [] if patcher.positive is None else read_labels([patcher.positive], classes)
        metric = Metric(flags["metric"], *map(classes.index, positive))
        metric.check(len(classes))
        self._session, self._metric = session, metric
        self._served = sheets.served(served, stream, session.classes, metric) if served else None
        kept = columns == (patcher.reading or {}).get("segment_columns")
        self._segments = sequence.segments(stream, columns, kept)

    def write(self, run: Followed, runs: int, out: Path, config: Mapping[str, Any]) -> list[str]:
        """Writes the results of `run`, the last of the state's `runs`, and gives a summary."""
        session, metric, fresh = self._session, self._metric, run.replay
        patcher, stream, size = session.patcher, session.stream, session.settings.batch_size
        history, said, present, places = self._evidence(run)
        judged, here = said.take(present), present & (places >= 0)
        verdict, located, places = self._verdict(judged, run), said.take(here), places[here]
        columns = {name: column[stream.order[places]] for name, column in self._segments.items()}
        segments, findings = gains.by_segment(located, metric, columns), self._findings(run)
        latest = judged.take(slice(judged.rows - verdict.gain.rows, None))
        times = stream.times and stream.times.take(stream.order)
        flags = patcher.threshold is not None or patcher.base.threshold is not None
        flagged = session.classes[metric.positive_class] if flags else None
        blocks = [
            *advice.opening(verdict.advice, harm := advice.harm(segments)),
            *scores.overall(latest, metric),
            *scores.by_run(history, runs, metric, flagged, bool(times and times.dated)),
            *(advice.by_segment(segments) if columns else ()),
            *scores.by_class(latest, session.classes, metric),
            *self._broken(located, places),
            *self._reference(),
            *replay.section(fresh, size, times),
            *changes.section(findings),
            *self._typical(run),
            *page.section("About this run", *stream.notes),
        ]
        with sheets.writing(out / "events.csv", changes.Finding._fields) as write:
            write(findings)
        tables = replay.tables(fresh, len(run.classes), size, patcher.method, patcher.seed)
        report = page.document(f"Repair on {stream.path.name}", blocks)
        outputs.write_results(out, tables, {**config, "notes": stream.notes}, report)
        fields = verdict.to_json() | {"segments": [one.to_json() for one in segments]}
        atomic.write(out / "verdict.json", json.dumps(fields, indent=2) + "\n")
        told = replay.about(fresh, size), changes.count(findings), f"\n{verdict.advice}"
        return [*stream.notes, *told, *filter(None, [harm])]

    def _evidence(self, run: Followed) -> tuple[Evidence, Evidence, np.ndarray, np.ndarray]:
        """The record's `n` rows, the same as served, which count now, and their places or -1."""
        patcher, stream = self._session.patcher, self._session.stream
        said, present, numbers, keys = record = patcher.record()
        # A row of the record is found in the file by its id, or else by its number.
        ours, theirs = ("key", keys) if stream.id_column else ("number", numbers)
        first = pd.Series(run.labelled.place, run.labelled[ours]).groupby(level=0).first()
        places = first.reindex(theirs, fill_value=-1).to_numpy()
        if (served := self._served) is not None:
            if stream.id_column:
                found = pd.Index(ids.keys(served.index, len(served))).get_indexer(keys)
            else:
                found = served.index.get_indexer(stream.order[places].astype(str))
            probs = served.reindex(columns=range(len(self._session.classes)), fill_value=0.0)
            answers = Said(probs.to_numpy(), served["label"].to_numpy())
            said, new = (
                said._replace(patch=answers.take(found)),
                patcher.status().rows - run.learned,
            )
            present = (places >= 0) & (found >= 0) & (numbers >= new)
            stream.notes.append(f"The verdict is on {present.sum():,} answers in --served.")
        # The ledger knows a copy only for as long as it holds the first.
        if not stream.id_column and stream.digest in (patcher.reading or {}).get("followed", ()):
            stream.notes.append("The state has learned from these very rows. They prove nothing.")
            present = np.zeros_like(present)
        return record.evidence, said, present, places

    def _verdict(self, judged: Evidence, run: Followed) -> decision.Verdict:
        status = self._session.patcher.status()
        tempered = status.shares["tempered"] >= 1  # That changes none of the base's labels.
        verdict = decision.decide(judged, self._metric, status.patched and not tempered)
        if verdict.word == "worse" and verdict.patched and run.drifted:
            reason = f"{verdict.sentence} {_RELEARNED}"
            return verdict._replace(advice=verdict.advice._replace(reason=reason))
        if not tempered or (loss := decision.decide(judged, Metric("log_loss"))).word != "better":
            return verdict
        reason = (
            "The state gives the base's answers, with truer probabilities: on the last "
            f"{loss.gain.rows:,} labelled rows its log loss was {loss.gain}."
        )
        chosen = loss if self._metric.is_loss else verdict
        return chosen._replace(advice=Advice("recalibrate", reason))

    def _findings(self, run: Followed) -> list[changes.Finding]:
        stream, columns, fresh = self._session.stream, self._session.feed.columns, run.replay
        edges = [place for place, event in run.events if event.kind in changes.CHANGES]
        sides, moved = {place: changes.sides(fresh, place, edges) for place, _ in run.events}, {}
        latest = [at for at in edges[-_COMPARED_CHANGES:] if all(map(len, sides[at]))]
        if columns and latest:
            wanted = np.unique(np.concatenate([side.place for at in latest for side in sides[at]]))
            held = np.vstack([moved_columns.cells(p.x) for p in rows.at(stream.rows(), wanted)])
            for at in latest:
                old, new = (held[np.searchsorted(wanted, side.place)] for side in sides[at])
                moved[at] = moved_columns.most(old, new, columns)
        findings = []
        for at, event in run.events:
            detail = changes.described(event, run.classes, *sides[at], moved.get(at, ()))
            findings.append(changes.Finding(int(stream.order[at]), event.kind, detail))
        return findings

    def _broken(self, said: Evidence, places: np.ndarray) -> list[page.Html]:
        (broken,) = np.nonzero((said.base.labels == said.truth) & (said.patch.labels != said.truth))
        if not len(broken := broken[np.argsort(-places[broken])][:_EXAMPLES]):
            return []
        session = self._session
        found = rows.take(session.stream.rows(), places[broken])
        columns = session.feed.columns if session.settings.show_cells else None
        return examples.broken(found, said.take(broken), session.classes, columns)

    def _reference(self) -> list[page.Html]:
        session, reference = self._session, self._session.reference
        if not reference:
            return []
        said = session.patcher.answer(session.rows(reference))
        truth = pd.Index(session.classes).get_indexer(reference.labels)
        sides = Said(said.base_probs, said.base_labels), Said(said.probs, said.labels)
        return scores.on_reference(evidence.plain(truth, *sides), self._metric)

    def _typical(self, run: Followed) -> list[page.Html]:
        """A few of the rows that raised the latest alarm."""
        alarms, session = [at for at, event in run.events if event.kind == "shift"], self._session
        if not (alarms and session.settings.show_cells):
            return []
        found = rows.take(session.stream.rows(), run.observed[run.observed <= alarms[-1]][-BLOCK:])
        return examples.typical(found.take(session.patcher.typical(session.rows(found), _TYPICAL)))
