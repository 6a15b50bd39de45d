"""The log loss of `repair` when labels come shuffled, in three overlapping files, and not in order.

A base is trained on the first rows of a part of a stream, the next rows get labels, and the final
model is scored on the rows after those. `periods` gives the labels of three overlapping spans of
time, as a weekly export would. `mixed` gives three random halves, each from the whole time.

    python -m benchmarks.late_labels --stream=electricity.csv --parts=6
"""

import contextlib
import io
import tempfile

import numpy as np
import pandas as pd
from absl import flags
from sklearn.metrics import log_loss

from patching_jax.cli import command
from patching_jax.cli.main import main

_TRAIN, _LABELLED, _TEST = 500, 2400, 600


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_string("stream", None, "A CSV file with labels last.", flag_values=values)
    flags.DEFINE_integer("parts", 6, "How many consecutive parts to run.", 1, flag_values=values)


def run(values: flags.FlagValues) -> None:
    """Prints the log loss for each part, and the mean."""
    size, results = _TRAIN + _LABELLED + _TEST, []
    for part in range(values.parts):
        rows = pd.read_csv(values.stream, nrows=(part + 1) * size) if values.stream else None
        rows = _made_up(size, part) if rows is None else rows[-size:]
        rows = rows.set_axis([*rows.columns[:-1], "label"], axis=1).reset_index(drop=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            results.append(_losses(rows.assign(id=rows.index, time=rows.index), seed=part))
    table = pd.DataFrame(results)
    table.loc["mean"] = table.mean()
    table.loc["ratio"] = table.loc["mean"] / table.loc["mean", "in order"]
    print(table.round(4).to_string())


def _made_up(size: int, seed: int) -> pd.DataFrame:
    """Rows whose boundary turns by a right angle halfway through."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(size, 8))
    score = np.where(np.arange(size) < size // 2, x[:, 0], x[:, 1])
    return pd.DataFrame(x).add_prefix("x").assign(y=1 * (3 * score > random.logistic(size=size)))


def _losses(rows: pd.DataFrame, seed: int) -> dict[str, float]:
    train, labelled, test = rows[:_TRAIN], rows[_TRAIN:-_TEST], rows[-_TEST:]
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    random, place = np.random.default_rng(seed), np.arange(_LABELLED) / _LABELLED
    mixed = random.permutation(place)
    feeds = {
        "in order": [place >= 0],
        "periods": [(start <= place) & (place < start + 0.47) for start in (0, 0.27, 0.53)],
        "mixed": [(start <= mixed) & (mixed < start + 0.5) for start in (0, 0.25, 0.5)],
    }
    losses = {}
    for name, masks in feeds.items():
        for mask in masks:
            so_far = labelled[: np.flatnonzero(mask)[-1] + 1]
            so_far.drop(columns="label").to_csv("rows.csv", index=False)
            labels = labelled[mask][["id", "label"]]
            labels.sample(frac=1, random_state=random).to_csv("labels.csv", index=False)
            files = ["--train=train.csv", "--stream=rows.csv", "--labels=labels.csv"]
            _verb("repair", *files, "--id_column=id", "--time_column=time", f"--state={name}")
        _verb("predict", "--stream=test.csv", f"--state={name}")
        answers = pd.read_csv("out/predict/predictions.csv", dtype={"label": str})
        probs = answers.filter(regex="^p_").sort_index(axis=1).clip(lower=1e-4)
        losses[name] = log_loss(answers["label"], probs.div(probs.sum(axis=1), axis=0))
    return losses


def _verb(*arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        main(arguments)


if __name__ == "__main__":
    command.launch(define, run, __doc__, name="python -m benchmarks.late_labels")
