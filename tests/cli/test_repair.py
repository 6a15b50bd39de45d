import json
import lzma
import shutil
import threading
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import patching_jax as pj
from patching_jax.cli import beginning
from patching_jax.cli.feed import Feed
from patching_jax.cli.settings import Settings
from patching_jax.files import table
from patching_jax.storage import state

pytestmark = pytest.mark.slow


def test_the_scores_are_those_of_the_written_predictions(repaired, frame, sheet):
    answers = sheet(repaired.out / "predictions.csv")
    assert answers["row"].astype(int).tolist() == list(range(101, 1010))
    assert answers["label"].tolist() == frame["label"][101:].tolist()
    right = pd.DataFrame({"baseline": answers["base_prediction"], "auto": answers["prediction"]})
    right = 100 * right.eq(answers["label"], axis=0)
    results = pd.read_csv(repaired.out / "results.csv", index_col="method")
    curves = pd.read_csv(repaired.out / "curves.csv")
    assert list(curves) == ["method", "seed", "batch", "accuracy"]
    for method in ("baseline", "auto"):
        assert results.loc[method, "avg_acc"] == pytest.approx(right[method].mean(), abs=1e-3)
        by_batch = right[method].groupby(np.arange(909) // 50).mean()  # The last one has 9 rows.
        np.testing.assert_allclose(curves[curves["method"] == method]["accuracy"], by_batch, 1e-4)
    assert json.loads((repaired.out / "config.json").read_text())["batch_size"] == 50


def test_the_further_scores_are_scikit_learns(repaired, frame):
    answers = pd.read_csv(repaired.out / "predictions.csv")
    results = pd.read_csv(repaired.out / "results.csv", index_col="method")
    _, base_probs = pj.Patcher.load(repaired.state).base.encode(frame[["a", "b"]][101:])
    up, said = answers["label"] == "up", {"baseline": "base_prediction", "auto": "prediction"}
    for method, p_up in {"baseline": base_probs[:, 1], "auto": answers["p_up"]}.items():
        expected = [
            metrics.log_loss(up, p_up.clip(1e-4, 1 - 1e-4)),
            100 * metrics.balanced_accuracy_score(up, answers[said[method]] == "up"),
            100 * metrics.roc_auc_score(up, p_up),
        ]
        found = results.loc[method, ["log_loss", "balanced_acc", "auc"]]
        np.testing.assert_allclose(found.astype(float), expected, 2e-3)


def test_the_drift_is_found_and_repaired(repaired):
    results = pd.read_csv(repaired.out / "results.csv", index_col="method")
    assert results.loc["baseline", "final_acc"] < 5
    assert results.loc["auto", "final_acc"] > 95
    events = pd.read_csv(repaired.out / "events.csv")
    assert events["kind"].tolist() == ["drift"]
    assert abs(events["row"][0] - 500) <= 10
    assert "drift 1" in repaired.printed
    assert "of the class" in events["detail"][0]


def test_the_verdict_is_printed_and_written(repaired):
    verdict = json.loads((repaired.out / "verdict.json").read_text())
    assert (verdict["base_accuracy"], verdict["recommendation"]) == (0, "patch")
    assert verdict["verdict"] == "better"
    assert verdict["sentence"] in repaired.printed
    assert verdict["sentence"] in (repaired.out / "report.html").read_text()


def test_a_run_that_ends_below_the_base_is_called_worse(tmp_path, repaired, frame, verb):
    shutil.copy(repaired.state, tmp_path / "state")
    rows = pd.concat([frame[-100:], frame[:50]]).assign(b=lambda rows: rows["b"] / 2)
    rows.to_csv(tmp_path / "s.csv", index=False)
    flags = {"out": tmp_path, "state": tmp_path / "state", "show_cells": True}
    printed = verb("repair", stream=tmp_path / "s.csv", **flags)
    base, repaired = pd.read_csv(tmp_path / "results.csv")["avg_acc"]
    assert repaired > base
    assert "The patch is worse than the base" in printed
    assert f"<td>a: {frame['a'][49]:g}, b: " in (tmp_path / "report.html").read_text()


def test_an_event_has_its_own_row_in_a_partly_labelled_batch(tmp_path, repaired, frame, verb):
    shutil.copy(repaired.state, tmp_path / "state")
    labels = [""] * 40 + ["new", "", "", "newer"] + [""] * 6
    frame[500:550].assign(label=labels).to_csv(tmp_path / "s.csv", index=False)
    verb("repair", stream=tmp_path / "s.csv", out=tmp_path, state=tmp_path / "state")
    assert pd.read_csv(tmp_path / "events.csv")["row"].tolist() == [40, 43]
    assert pj.Patcher.load(tmp_path / "state").extra == {}


def test_the_patch_starts_with_the_bases_errors_on_unseen_rows(tmp_path, frame):
    # Labels that follow no rule can be learned by heart, and predicted no better than by chance.
    noise = frame.assign(label=np.random.default_rng(1).choice(["up", "down"], len(frame)))
    noise.to_csv(tmp_path / "s.csv", index=False)
    session = beginning.begin(Settings(stream=tmp_path / "s.csv", state=tmp_path / "state"))
    session.warm_up()
    patcher = session.patcher
    _, probs = patcher.base.encode(noise[["a", "b"]][:101])
    by_heart = np.mean(patcher.classes_[probs.argmax(axis=1)] == noise["label"][:101])
    assert patcher.status().rows == 101
    assert patcher.status().base_accuracy < by_heart - 0.1


def test_a_first_verdict_is_on_the_patch_that_the_whole_file_has_made(tmp_path, verb):
    # The small base misses much of this rule, so a patch answers from the base's own rows on.
    x = np.random.default_rng(0).normal(size=(4800, 2))
    rule = (np.sin(5 * x[:, 0]) > 0) ^ (np.arange(4800) >= 1200)
    table = pd.DataFrame(x, columns=["a", "b"]).assign(label=rule)
    table[:3600].to_csv(tmp_path / "first.csv", index=False)
    table[3600:].assign(label=~rule[3600:]).to_csv(tmp_path / "second.csv", index=False)
    verdicts = []
    for name in ("first.csv", "second.csv"):
        verb("repair", stream=tmp_path / name, out=tmp_path, state=tmp_path / "s", batch_size=400)
        verdicts.append(json.loads((tmp_path / "verdict.json").read_text()))
    assert [one["recommendation"] for one in verdicts] == ["patch", "keep"]
    assert "before it learned the drift" in verdicts[1]["reason"]


def test_no_answer_depends_on_its_own_or_a_later_label(tmp_path, repaired, frame, verb, sheet):
    changed = frame.copy()
    changed.loc[701:, "label"] = "up"
    changed.to_csv(tmp_path / "s.csv", index=False)
    verb("repair", stream=tmp_path / "s.csv", out=tmp_path)
    before, after = (sheet(out / "predictions.csv")["p_up"] for out in (repaired.out, tmp_path))
    assert before[:650].equals(after[:650])
    assert not before[650:700].equals(after[650:700])


@pytest.mark.parametrize("form", ["reordered and German", "no header", "parquet", "npz"])
def test_every_form_of_a_stream_gives_the_same_answers(tmp_path, repaired, frame, verb, form):
    path = tmp_path / "stream"
    if form == "no header":
        frame.to_csv(path, index=False, header=False)
    elif form == "parquet":
        frame.to_parquet(path)
    elif form == "npz":
        with path.open("wb") as file:
            np.savez(file, x=frame[["a", "b"]], y=frame["label"].to_numpy(str))
    else:
        frame[["label", "b", "a"]].to_csv(path, sep=";", decimal=",", encoding="utf-16")
    verb("repair", stream=path, out=tmp_path)
    for name in ("predictions.csv", "results.csv"):
        assert (tmp_path / name).read_bytes() == (repaired.out / name).read_bytes()


def test_a_later_run_starts_with_the_answers_that_were_served(tmp_path, repaired, frame, verb):
    shutil.copy(repaired.state, tmp_path / "state")
    frame[:100].assign(b=0.5)[["b", "label", "a"]].to_csv(tmp_path / "s.csv", index=False)
    flags = {"stream": tmp_path / "s.csv", "state": tmp_path / "state"}
    verb("predict", **flags, out=tmp_path / "served")
    verb("repair", **flags, out=tmp_path)
    served, replayed = (pd.read_csv(p / "predictions.csv") for p in (tmp_path / "served", tmp_path))
    pd.testing.assert_frame_equal(replayed[:50], served[:50], atol=1e-4)
    assert not replayed[50:].equals(served[50:])
    assert "has learned from these very rows" in verb("repair", **flags, out=tmp_path)
    assert json.loads((tmp_path / "verdict.json").read_text())["rows"] == 0


def test_new_classes_gaps_and_names_that_look_like_code(tmp_path, repaired, frame, verb, sheet):
    shutil.copy(repaired.state, tmp_path / "state")
    names = ["=1+1", "<script>alert(1)</script>"]
    later = frame[500:].reset_index(drop=True).astype({"b": object})
    later["label"] = np.where(later["a"] > 0, *names)
    later.loc[:49, "label"] = ""  # A whole batch.
    later.loc[[60, 61], "b"] = ""
    later.to_csv(tmp_path / "<b>.csv", index=False)
    printed = verb("repair", stream=tmp_path / "<b>.csv", out=tmp_path, state=tmp_path / "state")
    assert "Filled 2 empty feature cells" in printed
    assert "Scored 460 rows" in printed
    assert "new class 2" in printed
    answers = sheet(tmp_path / "predictions.csv")
    assert len(answers) == 510
    assert list(answers)[4:6] == ["p_down", "p_up"]
    assert set(answers["prediction"][-50:]) == {"'=1+1", names[1]}
    assert 0 not in pd.read_csv(tmp_path / "curves.csv")["batch"].tolist()
    report = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in report
    assert "<script" not in report
    assert "<b>" not in report


def test_categorical_columns_work_also_from_python(tmp_path, frame, verb, sheet):
    # The answer depends on the category alone, and "teal" appears only after the base's start.
    colour = np.where(frame["a"] > 0, "red", np.where(frame.index < 500, "blue", "teal"))
    rows = pd.DataFrame({"b": frame["b"], "colour": colour})
    labelled = rows.assign(label=np.where(colour == "blue", "cold", "warm"))
    labelled.loc[(frame.index >= 500) & (colour == "red"), "label"] = "cold"
    labelled[:101].to_csv(tmp_path / "train.csv", index=False)
    labelled[500:].to_csv(tmp_path / "s.csv", index=False)
    files = {"stream": tmp_path / "s.csv", "train": tmp_path / "train.csv"}
    verb("repair", **files, out=tmp_path, method="ridge")
    results = pd.read_csv(tmp_path / "results.csv", index_col="method")
    assert results.loc["ridge", "final_acc"] == 100
    patcher = pj.Patcher.load(tmp_path / "state.safetensors")
    assert patcher.score(rows[900:][["colour", "b"]], labelled["label"][900:]) == 1


def test_a_start_of_one_class_is_pointed_out(tmp_path, frame, verb):
    frame.assign(label=frame["label"].where(frame.index > 100, "down")).to_csv(tmp_path / "s.csv")
    assert "saw only the class 'down'" in verb("repair", stream=tmp_path / "s.csv", out=tmp_path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.drop(columns="b"), "needs: 'b'"),
        (lambda rows: rows.drop(columns="label"), "lacks the column 'label'"),
        (lambda rows: rows.assign(label=""), "column 'label' is empty"),
        (lambda rows: rows.assign(a=[*rows["a"][:-1], "x"]), "line 1011, column 'a'"),
        (lambda rows: pd.concat([rows, rows[:13]]).assign(label=range(1023)), "1,025 classes"),
    ],
)
def test_a_refused_stream_changes_no_file(tmp_path, repaired, frame, refusal, spoil, message):
    out = shutil.copytree(repaired.out, tmp_path / "out")
    before = {path: path.read_bytes() for path in out.iterdir()}
    spoil(frame).to_csv(tmp_path / "s.csv", index=False)
    flags = {"stream": tmp_path / "s.csv", "out": out, "state": out / "state.safetensors"}
    assert message in refusal("repair", **flags)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_state_is_refused_when_damaged_busy_or_about_to_be_lost(
    tmp_path, repaired, verb, refusal
):
    path = tmp_path / "state.safetensors"
    flags = {"stream": repaired.out / "stream.csv", "out": tmp_path}
    path.write_bytes(repaired.state.read_bytes()[:-1] + b"!")
    assert "is damaged" in refusal("repair", **flags, state=path)
    shutil.copy(repaired.state, path)
    assert "follows the method auto" in refusal("repair", **flags, state=path, method="ridge")

    held, done = threading.Event(), threading.Event()

    def other_writer():
        with state.sole_writer(path):
            held.set()
            done.wait()

    writer = threading.Thread(target=other_writer)
    writer.start()
    try:
        held.wait()
        assert "Another writer" in refusal("repair", **flags, state=path)
    finally:
        done.set()
        writer.join()
    verb("repair", **flags, state=path)
    assert "would be replaced" in refusal("repair", **flags)


def test_mistaken_flags_are_explained(tmp_path, repaired, frame, refusal):
    flags = {"stream": repaired.out / "stream.csv", "out": tmp_path}
    assert "--stream" in refusal("repair", out=tmp_path)
    assert "--state" in refusal("predict", **flags)
    assert "is a folder" in refusal("repair", **flags, state=tmp_path)
    assert "Did you mean 'ridge'" in refusal("repair", **flags, method="rigde")
    assert "takes an ONNX file" in refusal("repair", **flags, model="model.pkl")
    frame[:9].to_csv(tmp_path / "s.csv", index=False)
    assert "9 rows, too few" in refusal("repair", stream=tmp_path / "s.csv", out=tmp_path)
    frame.assign(label=frame["label"][:101]).to_csv(tmp_path / "s.csv", index=False)
    assert "no label after the 101" in refusal("repair", stream=tmp_path / "s.csv", out=tmp_path)
    assert "overwritten" in refusal("repair", stream=tmp_path / "results.csv", out=tmp_path)


def test_a_row_of_the_stream_takes_only_a_few_numbers_of_memory(tmp_path, repaired, frame, verb):
    def peak(repeats):
        shutil.copy(repaired.state, tmp_path / "state")
        rows = pd.concat([frame[500:]] * repeats).assign(note="x" * 8000)
        rows.to_csv(tmp_path / "s.csv", index=False)
        flags = {"stream": tmp_path / "s.csv", "state": tmp_path / "state", "out": tmp_path}
        with mock.patch.object(table, "_CHUNK_ROWS", 250):
            tracemalloc.start()
            try:
                assert f"Scored {len(rows):,} rows" in verb("repair", **flags, batch_size=250)
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    small = peak(1)
    assert peak(5) - small < 2000 * 4 * 510


def test_a_state_of_an_earlier_release_is_carried_on_and_brought_back(tmp_path, verb):
    fixture = Path(__file__).parents[1] / "fixtures/patcher_trained_format_2.safetensors.xz"
    (path := tmp_path / "state").write_bytes(old := lzma.decompress(fixture.read_bytes()))
    patcher, random = pj.Patcher.load(path), np.random.default_rng(0)
    feed = Feed.from_json(patcher.reading["feed"])
    cells = {c.name: random.choice(c.categories or range(9), 60) for c in feed.layout.columns}
    cells[feed.layout.label] = random.choice(patcher.classes_, 60)
    pd.DataFrame(cells).to_csv(tmp_path / "s.csv", index=False)
    assert "60 given, 60 learned" in verb(
        "repair", stream=tmp_path / "s.csv", state=path, out=tmp_path
    )
    verb("undo", state=path)
    assert path.read_bytes() == old
