"""Labels that come in files of their own."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import patching_jax as pj
from patching_jax.files import join, stream, table
from patching_jax.files.options import Options
from patching_jax.storage import state

pytestmark = pytest.mark.slow


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Writes frames as NAME.csv in the working folder."""
    monkeypatch.chdir(tmp_path)
    return lambda **frames: [rows.to_csv(f"{n}.csv", index=False) for n, rows in frames.items()]


@pytest.fixture
def later(frame, repaired, tmp_path):
    """200 rows with ids that only look like numbers, and a copy of the repaired state."""
    shutil.copy(repaired.state, tmp_path / "state")
    return frame[800:1000].assign(id=[f"{row:05}" for row in range(200)])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_shuffled_labels_give_the_answers_of_labels_in_the_stream(
    files, frame, repaired, verb, sheet, suffix
):
    rows = frame.assign(id=2**60 + frame.index)
    getattr(rows[["a", "b", "id"]], f"to_{suffix}")(f"rows.{suffix}", index=False)
    files(labels=rows[["label", "id"]].sample(frac=1, random_state=0))
    verb("repair", stream=f"rows.{suffix}", labels="labels.csv", id_column="id", out=".")
    answers, expected = sheet("predictions.csv"), sheet(repaired.out / "predictions.csv")
    assert answers.pop("id").tolist() == rows["id"][101:].astype(str).tolist()
    pd.testing.assert_frame_equal(answers, expected)


def test_overlapping_files_teach_each_row_once(files, later, verb, tmp_path):
    labels = later[["id", "label"]]
    files(rows=later.drop(columns="label"), start=later[:100].drop(columns="label"))
    files(first=labels[:100], second=labels[50:])
    flags = {"state": "state", "out": "."}
    verb("repair", stream="start.csv", labels="first.csv", id_column="id", **flags)
    printed = verb("repair", stream="rows.csv", labels="second.csv", **flags)
    assert "Labels: 150 given, 100 learned, 50 left out (50 repeated)." in printed
    assert "Scored 100 rows" in printed
    assert pj.Patcher.load("state").status().rows == 1210
    before, verdict = (tmp_path / "state").read_bytes(), (tmp_path / "verdict.json").read_text()
    assert "No row has a new label" in verb(
        "repair", stream="rows.csv", labels="first.csv", **flags
    )
    assert (tmp_path / "state").read_bytes() == before
    assert (tmp_path / "verdict.json").read_text() == verdict
    assert json.loads(verdict)["verdict"] == "better"


def test_rows_without_labels_are_observed_only_while_labels_are_few(files, frame, later, verb):
    rows = frame[500:].assign(id=range(510))
    files(rows=rows.drop(columns="label"), many=rows[:400], few=rows[500:])
    for labels, observed in (("many.csv", 0), ("few.csv", 100)):
        verb("repair", stream="rows.csv", labels=labels, id_column="id", state="state", out=".")
        assert state.load(Path("state"), "Patcher").meta["unlabelled"]["observed"] == observed


def test_the_sheets_carry_ids_and_query_passes_over_learned_rows(files, later, verb, sheet):
    later.loc[999, "id"] = "=1+1"
    files(start=later[:197], rows=later.drop(columns="label"))
    flags = {"state": "state", "out": "."}
    verb("repair", stream="start.csv", id_column="id", **flags)
    verb("predict", stream="rows.csv", **flags)
    assert sheet("predictions.csv")["id"].tolist() == [*later["id"][:-1], "'=1+1"]
    assert "Chose 3 of 3" in verb("query", stream="rows.csv", budget=3, **flags)
    assert set(sheet("to_label.csv")["id"]) == {"00197", "00198", "'=1+1"}
    files(filled=sheet("to_label.csv").assign(label="up"))
    assert "Scored 3 rows" in verb("repair", stream="rows.csv", labels="filled.csv", **flags)


def test_the_summary_counts_faulty_ids_and_own_labels_are_no_feature(files, tmp_path):
    ids = ["007", "7", "NA", "1e3", "1000", "7"]
    files(rows=pd.DataFrame({"x": range(6), "target": 1, "id": ids}))
    given = [("7", "a"), ("7", "a"), ("NA", "b"), ("1e3", "a"), ("1e3", "b"), ("07", "a"), ("", "")]
    files(labels=pd.DataFrame(given, columns=["id", "outcome"]))
    options = Options(id_column="id", labels=[tmp_path / "labels.csv"])
    opened = stream.open_rows(tmp_path / "rows.csv", options)
    assert next(opened.rows()).labels.tolist() == ["", "a", "b", "", "", ""]
    assert opened.layout.names == ("x",)
    for told in ("to 2 of 6", "1 unknown", "'07'", "1 repeated", "1 contradictory", "several rows"):
        assert told in " ".join(opened.notes)


def test_an_images_id_is_its_path(files, tmp_path):
    (tmp_path / "photos").mkdir()
    for name in "abc":
        Image.new("L", (8, 8)).save(f"photos/{name}.png")
    files(labels=pd.DataFrame({"file": ["c.png", "a.png"], "label": ["cat", "dog"]}))
    options = Options(id_column="file", labels=[tmp_path / "labels.csv"])
    (rows,) = stream.open_images(tmp_path / "photos", options, (8, 8, 1), 0).rows()
    assert dict(zip(rows.keys, rows.labels, strict=True)) == {
        "a.png": "dog",
        "b.png": "",
        "c.png": "cat",
    }


@given(st.lists(st.tuples(st.sampled_from("pqrst"), st.sampled_from("ab")), max_size=12))
def test_the_join_is_a_dictionarys(tmp_path_factory, pairs):
    pairs, folder = [("p", "a"), *pairs], tmp_path_factory.mktemp("join")
    paths = [folder / "1.csv", folder / "2.csv"]
    for path, some in zip(paths, (pairs[::2], pairs[1::2]), strict=True):
        pd.DataFrame(some, columns=["id", "y"]).to_csv(path, index=False)
    joined = join.join(folder, "srqp", Options(labels=paths), "id")
    labels = [{label for key, label in pairs if key == row} for row in "srqp"]
    assert joined.names[joined.codes].tolist() == [min(s) if len(s) == 1 else "" for s in labels]


def test_the_join_holds_no_ids_in_python(files, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_CHUNK_ROWS", 250)

    def peak(rows):
        files(labels=pd.DataFrame({"id": np.arange(rows)[::-1], "label": "a"}))
        tracemalloc.start()
        try:
            options = Options(labels=[tmp_path / "labels.csv"])
            assert join.join(tmp_path, map(str, range(rows)), options, "id").codes.all()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)  # Imports.
    assert peak(20_000) - peak(2_000) < 10 * 18_000


@pytest.mark.parametrize(
    ("spoil", "flags", "message"),
    [
        (lambda rows: rows, {"id_column": ""}, "--labels needs --id_column"),
        (lambda rows: rows, {"id_column": "key"}, "--id_column: 'key'"),
        (lambda rows: rows, {"labels": "", "id_column": "key"}, "--id_column: 'key'"),
        (lambda rows: rows.assign(a="x"), {"id_column": "a"}, "No id in --labels"),
        (lambda rows: rows, {"id_column": "a"}, "one of the model's features"),
        (lambda rows: rows.assign(id=range(200)), {}, "A spreadsheet drops leading zeros"),
        (lambda rows: rows.assign(id="x"), {}, "such as 'x', is among those of rows.csv"),
        (lambda rows: rows.assign(id=""), {}, "line 2, column 'id': the id is empty"),
        (lambda rows: rows.rename(columns={"label": "y"}), {}, "with --label_column"),
        (lambda rows: rows, {"labels": "events.csv"}, "would be overwritten"),
    ],
)
def test_a_failed_join_changes_nothing(
    files, later, repaired, refusal, tmp_path, spoil, flags, message
):
    files(rows=later, labels=spoil(later))
    flags = {"labels": "labels.csv", "id_column": "id"} | flags
    assert message in refusal("repair", stream="rows.csv", state="state", out=".", **flags)
    assert (tmp_path / "state").read_bytes() == repaired.state.read_bytes()
