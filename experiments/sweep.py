"""Trials as cells of a store, which shards divide and several hosts compute together."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax.experimental import multihost_utils

import patching_jax
from experiments.store import Store
from patching_jax.datasets.images import ImageSet
from patching_jax.evaluation import metrics, trials
from patching_jax.evaluation.prequential import Scores
from patching_jax.networks import training
from patching_jax.storage import cache


class Cell(NamedTuple):
    """A trial on a data set, or on `rows` of it. `labels` become columns of its results."""

    dataset: str
    rows: int | None
    trial: trials.Trial
    labels: Mapping[str, str]

    @property
    def name(self) -> str:
        """A name that can be read, followed by a hash of the configuration."""
        return "-".join([*self.labels.values(), cache.key(self.config)[:10]])

    @property
    def config(self) -> dict[str, Any]:
        """All that determines the results, but for the data's content."""
        return {
            "dataset": self.dataset,
            "rows": self.rows,
            **dataclasses.asdict(self.trial),
            "recipe": dataclasses.asdict(training.find_recipe(self.trial.recipe)),
            "patching-jax": patching_jax.__version__,
        }


class Sweep(NamedTuple):
    """The cells of a study, where they are kept, and how a cell's data is loaded."""

    cells: Sequence[Cell]
    store: Store
    load: Callable[[str, int | None], ImageSet]

    def pending(self) -> list[Cell]:
        """The cells that have no file yet."""
        return [cell for cell in self.cells if not self.store.has(*self._key(cell))]

    def run(self, shard: tuple[int, int], versions: Mapping[str, str]) -> None:
        """Computes the unfinished cells of part `i` of `n`, and stores `versions` with each."""
        index, count = shard
        own = self.cells[index::count]
        # Hosts must agree on what is left, so all follow the one that writes.
        done = np.array([self.store.has(*self._key(cell)) for cell in own], np.int32)
        if jax.process_count() > 1:
            done = multihost_utils.broadcast_one_to_all(done)
        for number, (cell, skip) in enumerate(zip(own, done, strict=True), 1):
            print(f"[{number}/{len(own)}] {cell.name}{' (done)' * int(skip)}", flush=True)
            if skip:
                continue
            content = _compute(cell, self.load(cell.dataset, cell.rows)) | {"versions": versions}
            if jax.process_index() == 0:
                self.store.write(*self._key(cell), content)

    def read(self) -> tuple[pd.DataFrame, pd.DataFrame, list[dict[str, Any]]]:
        """Of all cells: metrics by seed, curves as means over seeds, and configurations."""
        stored = [self.store.read(*self._key(cell)) for cell in self.cells]
        results, curves = (
            pd.concat(
                pd.DataFrame(dict(cell.labels) | content.pop(table))
                for cell, content in zip(self.cells, stored, strict=True)
            ).reset_index(drop=True)
            for table in ("results", "curves")
        )
        return results, curves, stored

    def _key(self, cell: Cell) -> tuple[str, dict[str, Any]]:
        return cell.name, cell.config | {"data": self.load(cell.dataset, cell.rows).digest}


def _compute(cell: Cell, data: ImageSet) -> dict[str, Any]:
    trial = cell.trial
    outcome = trials.run(trial, data)
    layout = outcome.layout
    diagnoses = [
        metrics.diagnose(scores, outcome.methods, layout.drift_batch)
        for _, scores in metrics.runs(trial, outcome.scores)
    ]
    results = metrics.results(trial, outcome).join(pd.concat(diagnoses, ignore_index=True))
    if outcome.probes is not None:
        # The original concept's held-out rows, just before the batch with the last change point.
        last = layout.change_points[-1] // layout.batch_size - layout.first_batch - 1
        results["held_out_acc"] = outcome.probes.accuracy[:, :, last, 0].ravel().astype(float)
    curves = metrics.curves(trial, outcome, Scores._fields).drop(columns="seed")
    keys = [column for column in curves if column not in Scores._fields]
    curves = curves.groupby(keys, sort=False, as_index=False).mean()
    return {
        "config": cell.config,
        "data": data.title,
        "scaled": not data.as_published,
        "layout": dataclasses.asdict(layout),
        "results": results.round(4).to_dict("list"),
        "curves": curves.round(2).to_dict("list"),
    }
