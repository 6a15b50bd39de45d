import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from experiments import few_labels, few_labels_parts, few_labels_tasks
from experiments.few_labels_tasks import Labelled, Task
from patching_jax.cli import command


def rows(count, seed, shift=0):
    """Three classes in 12 dimensions, the shapes that the tests of `Patcher` compile for."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=count)
    x = 3 * np.eye(12)[y] + random.normal(0, 0.6, (count, 12))
    x[:, [0, 7]] += shift
    return Labelled(np.hstack([softmax(4 * x[:, :3], axis=1), x], dtype=np.float32), y)


def run(*arguments):
    command.launch(few_labels.define, few_labels.run, "", list(arguments))


def test_the_figures_of_a_made_up_shift(tmp_path, monkeypatch):
    task = Task(3, rows(700, 0), rows(320, 1, shift=5), rows(200, 2, shift=5))
    monkeypatch.setattr(few_labels_tasks, "load", lambda *_: task)
    flags = "--data_dir=.", "--tasks=sketch", "--seeds=1", f"--out={tmp_path}"
    run(*flags, "--parts=labels,alarm,routing,release")
    figures = pd.read_csv(tmp_path / "few_labels.csv").set_index(["method", "case"])["value"]
    assert figures["base", "0"] < 50 < 95 < figures["trust_unlabelled", "0"]
    assert figures["observed, query", "10"] > 95 and figures["routed", "old rows"] > 95
    assert figures["shifted", "rows until the alarm"] == 128

    monkeypatch.delattr(few_labels_tasks, "load")  # Finished cells are not run again.
    run(*flags, "--parts=labels")
    with pytest.raises(SystemExit):
        run(*flags, f"--release={tmp_path}")


def test_lame_lets_neighbours_outvote_a_doubtful_row():
    test = rows(60, 0)
    test.x[0, :3] = np.roll([0.3, 0.4, 0.3], test.y[0])
    answers = few_labels_parts._lame(Task(3, test, rows(60, 1), test))
    assert test.x[0, :3].argmax() != test.y[0] == answers[0].argmax()
