"""The user's cells reach their model unchanged, and a trained base knows which were empty."""

import sys

import joblib
import numpy as np
import pandas as pd
import pytest

import patching_jax as pj
from patching_jax.cli import beginning
from patching_jax.cli.settings import Settings
from patching_jax.files.gaps import Gaps
from tests import zoo

pytestmark = pytest.mark.slow

SPY = """
import numpy as np
import patching_jax as pj

seen = []

def model(rows):
    seen.append(rows)
    return np.tile([0.2, 0.8], (len(rows), 1)), np.zeros((len(rows), 2))

def base():
    return pj.from_function(model, fingerprint="spy")
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working folder with the user's module `spy`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "spy.py").write_text(SPY)
    yield tmp_path
    sys.modules.pop("spy", None)


def unpatched(verb, stream, model=None, **more):
    """What `predict` writes with a state that has learned no label, and the notes of its start."""
    settings = Settings(stream=stream, state=stream.with_name("state"), model=model, **more)
    begun = beginning.begin(settings)
    begun.patcher.reading = {"feed": begun.feed.to_json()}
    begun.patcher.save(settings.state)
    flags = {"model": model} if model else {}
    verb("predict", stream=stream, state=settings.state, out=stream.parent, **flags)
    return pd.read_csv(
        stream.with_name("predictions.csv"), dtype={"prediction": str}
    ), begun.stream.notes


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_function_gets_the_frame_that_was_saved(here, verb, name):
    table = pd.DataFrame(
        {
            "price": [0.1 + 0.2, np.nan, 1e-50],
            "code": [40_000_001, 40_000_002, 7],
            "card": [2**62 + 1, 2, -3],
            "member": [True, False, True],
            "shop": ["1.0", "x", np.nan],
            "review": ["Fine, really ", "e\u0301", "NA"],
        }
    )
    labelled = table.assign(label=[0, 1, 1])
    labelled.to_csv(name, index=False) if name == "t.csv" else labelled.to_parquet(name)
    unpatched(verb, here / name, here / "spy.py:base")
    pd.testing.assert_frame_equal(sys.modules["spy"].seen[-1], table, check_exact=True)


def check_own_answers(verb, here, case, form):
    fitted, (x, y) = zoo.fitted(case), zoo.table(case, 1, 40)
    if form == "onnx":
        model = fitted.export(here / "model.onnx")
    else:
        joblib.dump(fitted.model, model := here / "model.joblib")
    x.assign(label=y)[y != y[0]].to_csv("s.csv", index=False)  # The file lacks a class.
    answers, _ = unpatched(verb, here / "s.csv", model)
    labels, probs = fitted.answers(x[y != y[0]])
    assert answers["prediction"].tolist() == labels.astype(str).tolist()
    if probs is not None:
        found = answers[[f"p_{name}" for name in fitted.model.classes_]]
        np.testing.assert_allclose(found, probs, atol=1e-5)


@pytest.mark.parametrize("case", zoo.CASES, ids=str)
def test_a_joblib_file_gives_the_models_own_answers(verb, here, case):
    check_own_answers(verb, here, case, "joblib")


@pytest.mark.parametrize("case", zoo.EXPORTED, ids=str)
def test_an_onnx_file_gives_the_models_own_answers(verb, here, case):
    check_own_answers(verb, here, case, "onnx")


def test_a_model_of_one_text_finds_its_column_or_asks(here, verb, refusal):
    case = zoo.Case("text", 2, "text")
    fitted, (x, y) = zoo.fitted(case), zoo.table(case, 1, 40)
    joblib.dump(fitted.model, "model.joblib")
    table = pd.DataFrame({"id": range(40), "review": x["text"], "label": y})
    table.to_csv("s.csv", index=False)
    answers, _ = unpatched(verb, here / "s.csv", here / "model.joblib")
    assert answers["prediction"].tolist() == fitted.answers(x)[0].tolist()
    table.assign(author="me").to_csv("s.csv", index=False)
    assert "has 2: 'review', 'author'" in refusal("repair", stream="s.csv", model="model.joblib")


def test_an_array_keeps_its_type(here, verb):
    np.savez("t.npz", x=np.arange(24, dtype=np.uint8).reshape(2, 3, 4), y=[0, 1])
    unpatched(verb, here / "t.npz", here / "spy.py:base")
    np.testing.assert_array_equal(sys.modules["spy"].seen[-1], np.load("t.npz")["x"], strict=True)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("spy:nothing", "has no attribute 'nothing'"),
        ("absent:base", "No module named 'absent'"),
        ("builtins:list", "A list is not a base"),
        ("absent.joblib", "There is no model file"),
        ("spy.py", "module:function"),
    ],
)
def test_a_model_that_cannot_be_had_is_explained(here, frame, refusal, model, message):
    frame.to_csv("s.csv", index=False)
    assert message in refusal("repair", stream="s.csv", model=model)


def test_labels_that_look_like_the_models_are_its_classes(here, verb):
    (here / "s.csv").write_text("a,b,label\n1,u,Not spam\n2,v,01\n")
    _, notes = unpatched(verb, here / "s.csv", here / "spy.py:base", classes=["not_spam", "1"])
    assert "Read 'Not spam' as 'not_spam' (1), '01' as '1' (1)." in notes


@pytest.mark.parametrize("classes", [{}, {"classes": "up,down"}])
def test_a_guessed_column_with_none_of_the_classes_is_refused(here, frame, refusal, classes):
    rows = frame.drop(columns="label").assign(country=["DE", "FR"] * 505)
    rows.to_csv("s.csv", index=False)
    flags = {"model": "spy:base", "feature_columns": "a,b", **classes}
    assert "--label_column" in refusal("repair", stream="s.csv", **flags)


@pytest.mark.parametrize("last", [np.arange(60), [f"2024-01-{1 + i // 2:02}" for i in range(60)]])
def test_a_last_column_of_ids_or_dates_is_not_taken_for_labels(here, frame, refusal, last):
    frame[:60].rename(columns={"label": "way"}).assign(order=last).to_csv("s.csv", index=False)
    assert "like ids or dates" in refusal("repair", stream="s.csv")


def test_gaps_are_filled_and_flagged():
    x = np.array([[1, None, "?", "a"], [np.nan, 5, 6, pd.NA]], object)
    expanded = Gaps([10, 20, 30, "b"], [0]).expand(x, [None, None, None, ("a", "b")])
    assert expanded[:, :5].tolist() == [[1, 20, 30, 1, 0], [10, 5, 6, 0, 1]]
    assert expanded[:, -2:].tolist() == [[0, 1], [1, 0]]


def test_a_trained_base_learns_from_gaps_and_takes_the_same_table_in_python(here, verb):
    random = np.random.default_rng(0)
    label = random.integers(0, 2, 200)
    pd.DataFrame(
        {
            "income": np.where(label, np.nan, random.integers(1, 4, 200)),  # Often the median.
            "pool": random.choice(["None", "small", "large"], 200),
            "label": label,
        }
    ).to_csv("s.csv", index=False)
    answers, _ = unpatched(verb, here / "s.csv", train=here / "s.csv")
    patcher, table = pj.Patcher.load("state"), pd.read_csv("s.csv")
    assert patcher.score(table, table["label"]) == 1
    assert table["pool"].hasnans
    np.testing.assert_allclose(patcher.predict_proba(table), answers[["p_0", "p_1"]], atol=1e-6)
