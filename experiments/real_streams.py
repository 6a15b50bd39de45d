"""`auto` beside refitted LightGBM, online learners and the previous label, on real streams.

Under `prompt`, every label comes right after its batch, and `auto` is `repair` with no model. Under
`late`, 60% of the labels come one to four batches late, and `auto` patches a frozen LightGBM. A
rival that is not installed is skipped. docs/results.md has the method.
"""

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from absl import flags

from experiments import harness, stream_methods, stream_protocol
from experiments.stream_methods import Moa, Refitted
from experiments.stream_protocol import TUNING_SHARE, Feedback
from patching_jax.report.study import Section
from patching_jax.storage.cells import Cell, Tables


class Method(NamedTuple):
    """A column of the table.

    Attributes:
        model: Makes it from the stream and a seed; `None` stands for the verb `repair`.
        needs: The library that it imports, if that is no requirement of ours.
        seeded: Whether seeds differ. If not, it runs once, as seed 0.
    """

    model: Callable[..., Any] | None
    needs: str | None = None
    seeded: bool = True


FEEDBACK = {"prompt": Feedback(1.0, 0, 0), "late": Feedback(0.6, 1, 4)}
_REFITTED = {
    "lightgbm_refit": Method(Refitted, "lightgbm"),  # Its window is chosen for each stream.
    "lightgbm_1000": Method(partial(Refitted, window=1000), "lightgbm"),
    "lightgbm_10000": Method(partial(Refitted, window=10_000), "lightgbm"),
}
METHODS = {
    "prompt": {
        "auto": Method(None),
        **_REFITTED,
        "moa_srp": Method(partial(Moa, "StreamingRandomPatches", ensemble_size=30), "capymoa"),
        "moa_srp100": Method(partial(Moa, "StreamingRandomPatches"), "capymoa"),
        "moa_sgbt": Method(partial(Moa, "StreamingGradientBoostedTrees"), "capymoa"),
        "moa_samknn": Method(partial(Moa, "SAMkNN"), "capymoa"),
        "river_arf": Method(stream_methods.adaptive_forest, "river"),
        "previous_label": Method(stream_methods.Previous, seeded=False),
    },
    "late": {
        "auto": Method(stream_methods.Patched, "lightgbm"),
        "lightgbm_frozen": Method(stream_methods.Frozen, "lightgbm", seeded=False),
        **_REFITTED,
    },
}
_NAMES = list(dict.fromkeys(itertools.chain(*METHODS.values())))


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_list("streams", None, "Files of --data_dir, without endings; else all.", values)
    flags.DEFINE_list("settings", list(METHODS), "Which settings to run.", values)
    flags.DEFINE_list("methods", _NAMES, "Which methods to run.", values)
    harness.define_seeds(values, 3)


def cells(values: flags.FlagValues) -> Iterator[Cell]:
    """Each setting, stream, method and seed."""
    paths, version = (
        stream_protocol.find(values.data_dir, values.streams),
        functools.cache(_version),
    )
    settings = harness.chosen("setting", values.settings, METHODS)
    names = harness.chosen("method", values.methods, _NAMES)
    for setting, title, name in itertools.product(settings, paths, names):
        if (method := METHODS[setting].get(name)) and version(method.needs):
            config = [stream_protocol.digest(paths[title]), version(method.needs)]
            for seed in harness.seeds(values) if method.seeded else [0]:
                labels = {"setting": setting, "stream": title, "method": name, "seed": seed}
                yield Cell(labels, config.copy, partial(_run, method, paths[title], setting, seed))


def sections(found: Tables) -> Iterator[Section]:
    """For each setting and score, streams by methods, as means over seeds."""
    for setting, runs in found["results"].groupby("setting", sort=False):
        for score in ("accuracy", "log_loss", "auc"):
            if runs[score].notna().any():
                yield Section(f"{setting}_{score}", "Means over seeds.", by_stream(runs, score))


def by_stream(runs: pd.DataFrame, score: str) -> pd.DataFrame:
    """Streams by methods, as text. Only a method that ran on every stream has a mean."""
    whole, last = (
        runs.pivot_table(score + end, "stream", "method", sort=False) for end in ("", "_last60")
    )
    means = {"mean": whole.mean(skipna=False), "mean, last 60%": last.mean(skipna=False)}
    table = pd.concat([whole, pd.DataFrame(means).T]).rename_axis("stream")
    text = "{:.3f}" if score == "log_loss" else "{:.1f}"
    return table.map(text.format).replace("nan", "").reset_index()


def _run(method: Method, path: Path, setting: str, seed: int) -> Tables:
    stream, feedback, chosen = stream_protocol.read(path), FEEDBACK[setting], {}
    if method.model is Refitted:
        chosen["window"] = stream_methods.best_window(stream, seed, feedback)
    if method.model is None:
        probs = stream_methods.repair(stream, seed)
    else:
        probs = stream_protocol.follow(method.model(stream, seed, **chosen), stream, feedback)
    whole, last = (stream_protocol.scores(stream, probs, since) for since in (0, TUNING_SHARE))
    scores = whole | {f"{name}_last60": value for name, value in last.items()}
    return {"results": pd.DataFrame([scores | chosen])}


def _version(library: str | None) -> str | None:
    try:
        return importlib.import_module(library or "patching_jax").__version__
    except (ImportError, OSError, RuntimeError) as error:  # CapyMOA without Java raises the last.
        print(f"Skipped the methods that need {library}: {error}")
        return None


STUDY = harness.Experiment(__doc__, define, cells, sections)

if __name__ == "__main__":
    STUDY.main()
