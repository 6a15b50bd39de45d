import json

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import patching_jax as pj
from patching_jax.backtesting import policies
from patching_jax.cli.main import main


@pytest.fixture
def verb(tmp_path, monkeypatch, stand_in):
    """Runs the verb on a table and a model, and gives backtest.csv."""
    monkeypatch.chdir(tmp_path)

    def verb(table, model, *flags):
        table.to_csv("rows.csv", index=False)
        joblib.dump(model, "model.joblib")
        main(["backtest", "--stream=rows.csv", "--model=model.joblib", "--periods=4", *flags])
        return pd.read_csv("out/backtest/backtest.csv")

    return verb


def same(found, expected):
    columns = ["period", "method", "rows", "accuracy", "log_loss"]
    pd.testing.assert_frame_equal(found[columns], expected[columns], atol=1e-3, check_dtype=False)


@pytest.mark.slow
def test_it_gives_what_python_gives_and_segments_stay_text(verb, table, tmp_path, capsys):
    x, y = table[["a", "b"]], table["label"]
    model = LogisticRegression().fit(x, y)
    flags = "--time_column=when", "--periods=7d", "--segment_columns=shop", "--threshold=0.3"
    found = verb(table[::-1], model, *flags, "--positive=fraud")
    same(
        found,
        pj.backtest(model, x, y, table["when"], periods="7d", threshold=0.3, positive="fraud"),
    )
    verdict = json.loads((tmp_path / "out/backtest/verdict.json").read_text())
    assert {one["value"] for one in verdict["segments"]} == {"007", "7", "<b>=1"}
    assert verdict["reason"] in capsys.readouterr().out


def test_weights_count_in_training_in_the_patch_and_in_the_scores(verb, table, stand_in):
    table = table[["a", "b", "label"]].assign(w=np.where(table["label"] == "ok", 1.0, 6.0))
    ignored = table[:50].assign(a=0.0, w=0.0)
    found = verb(pd.concat([ignored, table]), LogisticRegression(), "--weight_column=w")
    x, y, w = table[["a", "b"]], table["label"], table["w"]
    frozen = LogisticRegression().fit(x[:360], y[:360], w[:360] / w[:360].mean())
    ages = 0.5 ** (np.arange(570)[::-1] / 180)
    retrained = LogisticRegression().fit(x[:570], y[:570], ages * w[:570] / w[:570].mean())
    third, rows = found.query("period == 2").set_index("method")["accuracy"], slice(780, 990)
    for name, model in {"frozen": frozen, "retrained": retrained}.items():
        assert third[name] == pytest.approx(100 * model.score(x[rows], y[rows], w[rows]), abs=1e-3)
    np.testing.assert_array_equal(stand_in.given[0], w[360:570])


def encoded():
    columns = make_column_transformer((OneHotEncoder(), [0]), ("passthrough", [2]))
    return make_pipeline(columns, LogisticRegression(class_weight={0: 2, 1: 1}))


@pytest.mark.slow
@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("make", [encoded, lambda: HistGradientBoostingClassifier(max_iter=3)])
def test_columns_of_text_and_numbered_labels_train_as_in_python(verb, table, make, fitted):
    table = table[["shop", "b", "a"]].assign(label=1 * (table["label"] == "ok"))
    x, y = table[["shop", "b", "a"]].astype({"shop": "category"}), table["label"]
    model = make().fit(x, y) if fitted else make()
    same(verb(table, model), pj.backtest(model, x, y, periods=4))


def test_a_model_of_free_text_gets_texts(verb, table, monkeypatch):
    monkeypatch.setattr(policies, "Patched", policies.Frozen)
    table = pd.DataFrame({"text": "it is " + table["label"], "label": table["label"]})
    found = verb(table, make_pipeline(CountVectorizer(), LogisticRegression()))
    assert found["accuracy"].eq(100).all()


def test_logged_scores_are_a_base_and_a_repeated_id_counts_once(verb, table, capsys):
    table = table.assign(id=range(1200), p=1 / (1 + 9 ** table["a"]))[["id", "p", "a", "label"]]
    flags = "--model=", "--score_columns=p", "--classes=fraud,ok", "--id_column=id"
    found = verb(pd.concat([table, table[:99]]), None, *flags)
    assert found["rows"].tolist() == [300] * 12
    right = (table["a"] > 0) == (table["label"] == "fraud")
    assert found["accuracy"][0] == pytest.approx(100 * right[:300].mean())
    assert "cannot be retrained" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--segment_columns=region"], "region"),
        (["--periods=7d"], "need dates"),
        (["--model="], "--model"),
    ],
)
def test_refusals(verb, table, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        verb(table[["a", "b", "label"]], LogisticRegression(), *flags)
    assert message in capsys.readouterr().err
