"""`auto` with each of its parts switched off in turn, on MNIST and on a table in time order.

Writes ablation.csv. Expect each part to matter on some stream, and to cost little on the others.
"""

from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from absl import flags

from experiments import auto_study
from experiments.auto_scenarios import COLUMNS
from patching_jax import backend
from patching_jax.auto.learner import Info, assemble
from patching_jax.auto.state import Parts, State
from patching_jax.bases import own
from patching_jax.cli import command
from patching_jax.errors import check_choice
from patching_jax.evaluation import metrics, prequential, trials
from patching_jax.files.whole import read_labelled_table
from patching_jax.learner import Batch, Inputs, Learner, Prediction


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    auto_study.define(values, ["none", "appear", "rotate", "recurring"])
    flags.DEFINE_list("parts", list(Parts._fields), "The parts to switch off.", values)
    flags.DEFINE_string("stream", None, "Run on this labelled table in place of images.", values)
    flags.DEFINE_integer("batch_size", 48, "Rows a batch, for --stream.", 1, None, values)


def run(values: flags.FlagValues) -> None:
    """Runs the grid, or the table."""
    learner = ablations(values.parts)
    if values.stream:
        results = on_table(learner, values.stream, values.batch_size, auto_study.seeds(values))
        cell = {"scenario": Path(values.stream).stem, "base": "small"}
        table = auto_study.add(values, "ablation", results, **cell)
    else:
        data = auto_study.images(values)
        for scenario, base in auto_study.grid(values):
            trial = auto_study.trial(values, scenario, base)
            outcome = trials.run(trial, data, lambda *_: [learner])
            results = metrics.results(trial, outcome)[COLUMNS]
            results["events"] = _count_events(outcome.infos["auto"]).ravel()
            table = auto_study.add(values, "ablation", results, scenario=scenario, base=base)
    auto_study.show(table, "scenario", "base", "method")


def ablations(missing: Sequence[str]) -> Learner:
    """Serves `auto`, and `auto` without each of the `missing` parts, at one compilation."""
    for part in missing:
        check_choice("part", part, Parts._fields)
    switches = Parts(
        *(jnp.array([part != off for off in (None, *missing)]) for part in Parts._fields)
    )

    def init(key: jax.Array, example: Inputs) -> State:
        return jax.vmap(lambda parts: assemble(parts).init(key, example))(switches)

    def predict(states: State, inputs: Inputs) -> Prediction:
        each = backend.map_runs(lambda p, s: assemble(p).predict(s, inputs), switches, states)
        probs, _, patch_probs, routed = (part[:, 0] for part in each)
        return Prediction(probs, inputs.base_probs, patch_probs, routed)

    def update(states: State, batch: Batch, key: jax.Array) -> tuple[State, Info]:
        return backend.map_runs(lambda p, s: assemble(p).update(s, batch, key), switches, states)

    return Learner(("auto", *(f"no_{part}" for part in missing)), init, predict, update)


def on_table(learner: Learner, path: str, batch_size: int, seeds: tuple[int, ...]) -> pd.DataFrame:
    """Trains a small base on the first tenth of a table, and scores the whole batches after it."""
    x, y, classes = read_labelled_table(path)
    first = len(y) // 10
    rows = first + np.arange((len(y) - first) // batch_size * batch_size)
    learners, protocol = [learner], prequential.Protocol(prequential.NO_DRIFT)

    @backend.jit
    def follow(key: jax.Array, *batches: jax.Array) -> tuple:
        def step(carry: prequential.Carry, batch: tuple[jax.Array, ...]) -> tuple:
            features, probs, labels = batch
            inputs = prequential.as_inputs(None, features, probs)
            return prequential.observe(learners, protocol, carry, inputs, labels, key)

        example = prequential.as_inputs(None, batches[0][0], batches[1][0])
        return jax.lax.scan(step, prequential.start(learners, example, key, 0), batches)[1]

    tables = []
    for seed in seeds:
        base = own.train_small(x[:first], [None] * x.shape[1], y[:first], len(classes), seed)
        batches = (
            a.reshape(-1, batch_size, *a.shape[1:]) for a in (*base.encode(x[rows]), y[rows])
        )
        scores, (info,) = follow(jax.random.key(seed), *batches)
        results = metrics.summarise(scores, learner.methods, None).assign(seed=seed)[COLUMNS]
        tables.append(results.assign(events=_count_events(info)))
    return pd.concat(tables)


def _count_events(info: Info) -> np.ndarray:
    """From `[..., batches, methods, events]` to `[..., methods]`."""
    return np.count_nonzero(info.events.kinds, axis=(-3, -1))


if __name__ == "__main__":
    command.launch(define, run, __doc__)
