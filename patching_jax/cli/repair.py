"""Learns from a file of labelled rows as one delivery, and recommends what to do.

The base is your --model, your --score_columns, or the features and probabilities in an NPZ file.
With none, a small base is trained on --train, or on the first 10% of the stream. If --state exists,
it is carried on, and keeps each flag from --time_column to --keep until that is given anew.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

from absl import flags

from patching_jax.cli import command, kept, settings
from patching_jax.core import collector

_STATE = "state.safetensors"
_WITH_ROWS = ("report.html", "verdict.json", "predictions.csv", "events.csv")
_REMEMBERED = ("metric", "segment_columns", "keep")
_REMEMBERED_STREAMS = 32


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    state = f"The state to carry on, or to create. By default a new one, {_STATE} in --out."
    settings.define(
        values, "repair", (name for name in settings.FLAGS if name != "ids"), state=state
    )


def run(values: flags.FlagValues) -> None:
    """Follows the stream, and writes the results and then the state."""
    asked = settings.parse(values, "stream")
    path = asked.state or Path(asked.out) / _STATE
    asked = dataclasses.replace(asked, state=path)
    out = asked.output_directory(*_WITH_ROWS, "results.csv", "curves.csv", "config.json")

    with collector.paused():
        from patching_jax.cli import beginning, follow, review, session
        from patching_jax.storage import state

    with state.sole_writer(path):
        resumed = values.state and path.exists()
        current = session.resume(asked, learning=True) if resumed else beginning.begin(asked)
        patcher, stream, known = current.patcher, current.stream, current.patcher.reading or {}
        reading: dict[str, Any] = {
            "runs": 0,
            "followed": [],
            **known,
            "feed": current.feed.to_json(),
        }
        reading |= {n: values[n].value for n in _REMEMBERED if values[n].present or n not in known}
        reviewer = review.Review(current, reading)
        followed = follow.follow(current, out / "predictions.csv")
        # A file that comes again under the same flags leaves the state as it is.
        changed = not followed.is_repeat or current.reconfigured or asked.observes
        if changed := changed or json.dumps(reading) != json.dumps(known):
            reading["runs"] += 1
            reading["files"] = ", ".join(file.name for file in (stream.path, *asked.labels))
            reading["followed"] = [*reading["followed"], stream.digest][-_REMEMBERED_STREAMS:]
        config = {"verb": "repair", **values.flag_values_dict(), "state": str(path)}
        config |= {"method": patcher.method, "seed": patcher.seed}
        config |= {name: reading[name] for name in _REMEMBERED}
        summary = reviewer.write(followed, reading["runs"], out, config)
        kept.note(path, [out / name for name in _WITH_ROWS])
        if changed:  # The state goes last: if anything fails before, the command can be run again.
            patcher.reading = reading
            with kept.keeping(path, reading["keep"]):
                patcher.save(path)
    command.tell([*summary, f"\nReport: {out / 'report.html'}", f"Carry on with --state={path}"])
