"""A trial as a cell of a store, keyed by all that decides it, the user's own learners included."""

import dataclasses
import functools
import hashlib
import inspect
import io
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import jax
import numpy as np

from patching_jax.storage import cache
from patching_jax.storage.cells import Cell, Tables
from patching_jax.studies import lineup, trials
from patching_jax.studies.trials import Outcome, Trial


def cell(
    labels: Mapping[str, Any],
    trial: Trial,
    load: Callable[[], trials.Data],
    tabulate: Callable[[Trial, Outcome], Tables],
    outside: Sequence[lineup.Outside] = (),
) -> Cell:
    """The cell that runs `trial` on what `load` gives, and keeps what `tabulate` makes of it."""

    @functools.cache
    def config() -> list[Any]:
        data = load()
        return [dataclasses.asdict(trial), data.digest, outside and _code(trial, data, outside)]

    return Cell(labels, config, lambda: tabulate(trial, trials.run(trial, load(), outside)))


def _code(trial: Trial, data: trials.Data, outside: Sequence[lineup.Outside]) -> list[str]:
    """Hashes of what the `outside` learners compute, their constants included."""
    feed, first = trials.feed(trial, data), trial.variants[0]
    pure, guests = lineup.split(outside, feed.blank_base, first.numbers)
    built = (lineup.build(guests, feed.blank_base, one.numbers) for one in trial.variants)
    found = [_pickled(guest) for group in built for guest in group]
    if pure:
        found += lineup.names(lineup.build(pure, feed.blank_base, first.numbers))
        start, step = trials.loop(trial, feed, lambda base, v: lineup.build(pure, base, v.numbers))
        first_batch = jax.jit(lambda data, run: step(data, run, start(data, run)))
        run = trials.Run(0, jax.tree.map(np.float32, first), {})
        found.append(first_batch.lower(feed.blank_data(), run).as_text())
    return [cache.key(text) for text in found]


def _pickled(guest: Any) -> str:
    """A hash of a model's settings, and of the files and versions behind each of its parts."""
    modules: set[str] = set()

    class Noting(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if inspect.isclass(part) or inspect.isfunction(part):
                modules.update(one.__module__ for one in getattr(part, "__mro__", [part]))
            return super().reducer_override(part)

    Noting(content := io.BytesIO()).dump(guest)
    for name in sorted(modules & sys.modules.keys() - {"__main__"}):  # That one is pickled whole.
        file = getattr(sys.modules[name], "__file__", None)
        content.write(Path(file).read_bytes() if file else b"")
        content.write(str(getattr(sys.modules[name.partition(".")[0]], "__version__", "")).encode())
    return hashlib.sha256(content.getvalue()).hexdigest()
