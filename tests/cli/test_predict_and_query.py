import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import patching_jax as pj
from patching_jax.cli import query

pytestmark = pytest.mark.slow


def test_predict_gives_the_stored_patchers_answers(tmp_path, repaired, frame, verb):
    before = repaired.state.read_bytes()
    frame[["b", "a"]].assign(note="new").to_csv(tmp_path / "s.csv", index=False)
    verb("predict", stream=tmp_path / "s.csv", state=repaired.state, out=tmp_path)
    answers, patcher = pd.read_csv(tmp_path / "predictions.csv"), pj.Patcher.load(repaired.state)
    assert list(answers) == ["row", "prediction", "base_prediction", "p_down", "p_up"]
    assert answers["prediction"].tolist() == patcher.predict(frame).tolist()
    np.testing.assert_allclose(answers.iloc[:, 3:], patcher.predict_proba(frame), atol=1e-4)
    assert (answers["prediction"] == frame["label"])[500:].mean() > 0.95
    assert repaired.state.read_bytes() == before


def test_predict_imports_nothing_for_learning_reports_or_other_formats(tmp_path, repaired):
    program = (
        "import sys; from patching_jax.cli.main import main; main(); "
        "print({'matplotlib', 'PIL', 'openpyxl', 'clevercsv', 'tqdm', 'sklearn', 'lightgbm', "
        "'scipy.stats'} & set(sys.modules))"
    )
    flags = f"--stream={repaired.out / 'stream.csv'}", f"--state={repaired.state}"
    command = [sys.executable, "-c", program, "predict", *flags, f"--out={tmp_path}"]
    assert subprocess.check_output(command, text=True).splitlines()[-1] == "set()"


@pytest.mark.parametrize("header", [True, False])
def test_a_filled_in_sheet_goes_back_into_repair(tmp_path, repaired, frame, verb, sheet, header):
    pool = frame[500:].reset_index(drop=True)
    flags = {"state": tmp_path / "state", "out": tmp_path}
    frame.to_csv(tmp_path / "first.csv", index=False, header=header)
    verb("repair", stream=tmp_path / "first.csv", **flags)
    pool.assign(label=["up", ""] * 255).to_csv(tmp_path / "s.csv", index=False, header=header)
    verb("query", stream=tmp_path / "s.csv", budget=7, **flags)
    asked = sheet(tmp_path / "to_label.csv")
    rows = asked["row"].astype(int)
    assert rows.nunique() == 7
    assert all(rows % 2 == 1)
    assert asked.iloc[:, 1].astype(float).tolist() == pool["a"][rows].tolist()
    assert set(asked.iloc[:, -1]) == {""}

    asked.iloc[:, -1] = pool["label"][rows].tolist()
    asked.to_csv(tmp_path / "to_label.csv", index=False)
    assert "Scored 7 rows" in verb("repair", stream=tmp_path / "to_label.csv", **flags)
    assert pd.read_csv(tmp_path / "results.csv")["avg_acc"][1] > 70
    verb("query", stream=tmp_path / "s.csv", budget=3, **flags)
    pd.testing.assert_frame_equal(sheet(tmp_path / "to_label_1.csv"), asked)


def test_query_finds_the_doubtful_rows_of_every_block(tmp_path, repaired, frame, verb, monkeypatch):
    monkeypatch.setattr(query, "_LEAST_BLOCK_ROWS", 250)
    patcher = pj.Patcher.load(repaired.state)
    line = pd.DataFrame({"a": np.linspace(-1, 1, 201), "b": 0.0})
    boundary = line.loc[np.abs(patcher.predict_proba(line)[:, 0] - 0.5).argmin()]
    pool = pd.DataFrame({"a": [2.0] * 1000, "b": 0.0})
    pool.loc[3] = boundary
    pool.to_csv(tmp_path / "s.csv", index=False)
    verb("query", stream=tmp_path / "s.csv", state=repaired.state, out=tmp_path, budget=5)
    rows = pd.read_csv(tmp_path / "to_label.csv")["row"]
    assert rows.nunique() == 5
    assert 3 in rows.tolist()


def test_query_refuses_a_budget_past_the_rows(tmp_path, repaired, refusal):
    flags = {"stream": repaired.out / "stream.csv", "state": repaired.state, "out": tmp_path}
    assert "--budget is 1,011, but" in refusal("query", **flags, budget=1011)


def test_the_sheet_runs_no_formula(tmp_path, repaired, verb):
    (tmp_path / "s.csv").write_text("a,b,=cmd(),row\n-1.5,2,@SUM(1),007\n")
    verb("query", stream=tmp_path / "s.csv", state=repaired.state, out=tmp_path, budget=1)
    expected = "_row,a,b,'=cmd(),row,label\n0,-1.5,2,'@SUM(1),007,\n"
    assert (tmp_path / "to_label.csv").read_text() == expected
