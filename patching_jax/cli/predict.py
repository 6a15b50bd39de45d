"""Answers every row of a file with a saved state, which stays as it is.

Give --model too, unless the state holds its base.
"""

import collections

from absl import flags

from patching_jax.cli import command, kept, settings
from patching_jax.core import collector

_SHOWN_CLASSES, _BLOCK_ROWS = 10, 256


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    settings.define(values, "predict", settings.ANSWERING)


def run(values: flags.FlagValues) -> None:
    """Writes predictions.csv."""
    asked = settings.parse(values, "stream", "state")
    path = asked.output_directory("predictions.csv") / "predictions.csv"

    with collector.paused():
        from patching_jax.cli import session, sheets

    current = session.resume(asked)
    stream, names, changed, right = current.stream, current.classes, 0, 0
    counts: collections.Counter[str] = collections.Counter()
    with sheets.predictions(path, names, bool(stream.classes), stream.id_column) as write:
        for block in current.batches(_BLOCK_ROWS, "answering"):
            said = current.patcher.answer(current.rows(block))
            write(block, said.probs, said.labels, said.base_labels)
            counts.update(answers := [names[slot] for slot in said.labels])
            changed += (said.labels != said.base_labels).sum()
            right += (block.labels == answers).sum()
    kept.note(asked.state, [path])
    common = [f"{name!r} {count:,}" for name, count in counts.most_common(_SHOWN_CLASSES)]
    lines = [
        f"Answered {counts.total():,} rows, {changed:,} of them otherwise than the base.",
        f"Answers: {', '.join(common)}{', ...' * (len(counts) > _SHOWN_CLASSES)}",
    ]
    if labelled := stream.labelled:
        lines.append(f"Right on {right / labelled:.1%} of the {labelled:,} rows with a label.")
    command.tell([*stream.notes, *lines, f"Predictions: {path}"])
