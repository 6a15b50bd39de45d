import json
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import patching_jax as pj
from patching_jax.backtesting import replay, training

METHODS = ["frozen", "recalibrated", "patched", "retrained", "retrained_patched"]


def run(table, model=None, **options):
    model = LogisticRegression() if model is None else model
    return pj.backtest(model, table[["a", "b"]], table["label"], **{"periods": 6, **options})


def served(table, model=None, **plan):
    model, x = LogisticRegression() if model is None else model, table[["a", "b"]]
    return replay.replay(model, x, table["label"], None, None, replay.Plan(periods=6, **plan))


def test_frozen_and_retrained_are_what_a_plain_loop_gives(table, stand_in):
    model, x, y = LogisticRegression(), table[["a", "b"]], table["label"]
    found = run(table, model, metric="auc").set_index(["period", "method"])
    assert found.loc[0].index.tolist() == METHODS
    assert not hasattr(model, "coef_")
    frozen = retrained = clone(model).fit(x[:360], y[:360])
    for period in range(6):
        rows, known = slice(360 + 140 * period, 500 + 140 * period), 220 + 140 * period
        if period > 1:
            weights = 0.5 ** ((known - 1 - np.arange(known)) / 180)
            retrained = clone(model).fit(x[:known], y[:known], weights)
        for method, fitted in {"frozen": frozen, "retrained": retrained}.items():
            probs = fitted.predict_proba(x[rows])
            expected = {
                "rows": 140,
                "accuracy": 100 * fitted.score(x[rows], y[rows]),
                "auc": 100 * metrics.roc_auc_score(y[rows], probs[:, 1]),
                "log_loss": -np.log(probs[np.arange(140), 1 * (y[rows] == "ok")].clip(1e-4)).mean(),
            }
            line = found.loc[period, method][list(expected)].to_dict()
            assert line == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("wait", [0, 2])
def test_no_method_sees_a_label_early_or_late(table, stand_in, wait):
    changed = table.copy()
    changed.loc[500:, "label"] = table["label"][500:].map({"ok": "fraud", "fraud": "ok"})
    changed.loc[1190:, "label"] = "theft"
    one, other = (served(rows, wait=wait, retrain_every=2) for rows in (table, changed))
    for method in METHODS:
        differs = (one.answers[method].probs != other.answers[method].probs[:, :2]).any(axis=1)
        first = min(one.served.period[differs], default=None)
        assert first == (None if method == "frozen" else 2 + wait)


def test_a_fresh_patch_learns_only_between_retrainings(table, stand_in):
    outcome = served(table, retrain_every=2, wait=0)
    retrained, both = (outcome.answers[name].probs for name in METHODS[3:])
    assert set(outcome.served.period[(retrained != both).any(axis=1)]) == {1, 3, 5}
    retrained, both = (outcome.seconds[name]["learning"] for name in METHODS[3:])
    assert both >= retrained > 0


def test_recalibration_finds_the_true_chances(stand_in):
    random = np.random.default_rng(0)
    x = random.normal(size=(6000, 1))
    chance = 1 / (1 + np.exp(1 - x[:, 0]))
    base = pj.from_function(lambda x: (1 / (1 + np.exp(x * [3, -3])), x))
    plan = replay.Plan(periods=3, wait=0, methods=["recalibrated"])
    outcome = replay.replay(base, x, 1 * (random.random(6000) < chance), None, None, plan)
    assert outcome.answers["recalibrated"].probs[4000:, 1] == pytest.approx(chance[4000:], abs=0.05)


def test_periods_of_a_length_follow_the_calendar_in_any_order_of_rows(table, stand_in):
    table = table[~table["when"].between("2024-01-23", "2024-01-29 23:00")]
    options = {"periods": "7d", "start": 0.3489}
    found = run(table, time=table["when"], **options)
    frozen = found[found["method"] == "frozen"]
    assert frozen["period"].tolist() == [0, 2, 3, 4]
    assert frozen["rows"].tolist() == [168] * 4
    assert frozen["time"].iloc[1] == pd.Timestamp("2024-01-30")
    assert found.query("period == 2")["accuracy"].nunique() > 1  # The empty week was waited out.
    shuffled = table.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(run(shuffled, time=shuffled["when"], **options), found)


def test_a_threshold_decides_the_labels_and_shows_the_flags(table, stand_in):
    x, y = table[["a", "b"]], table["label"]
    flags = LogisticRegression().fit(x[:360], y[:360]).predict_proba(x[360:500])[:, 0] >= 0.1
    line = run(table, threshold=0.1, positive="fraud", metric="f1").iloc[0]
    true = y[360:500] == "fraud"
    assert line["flagged"] == flags.sum()
    for name in ("precision", "recall", "f1"):
        assert line[name] == pytest.approx(100 * getattr(metrics, f"{name}_score")(true, flags))
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
    assert run(table, model).iloc[0]["flagged"] == 140 - flags.sum()


def test_the_recommendation_and_a_harmed_segment(table, stand_in, tmp_path):
    found = run(table, segments=table[["shop"]], wait=0, out=tmp_path / "out")
    verdict = json.loads((tmp_path / "out/verdict.json").read_text())
    assert verdict == found.attrs
    assert verdict["policy"] != "frozen"
    harmed = {one["value"] for one in verdict["segments"] if one["harmed"]}
    assert (harmed, {one["value"] for one in verdict["segments"]}) == ({"<b>=1"}, {*table["shop"]})
    assert len(pd.read_csv(tmp_path / "out/backtest.csv")) == 30


def test_a_fitted_model_is_not_given_the_columns_of_segments(table, stand_in):
    model = LogisticRegression().fit(table[["a", "b"]], table["label"])
    found = pj.backtest(
        model, table[["shop", "b", "a"]], table["label"], periods=6, segments="shop"
    )
    pd.testing.assert_frame_equal(found, run(table))


def test_a_base_serves_all_rows_and_is_not_retrained(table, stand_in):
    base = pj.from_sklearn(LogisticRegression().fit(table[["a", "b"]][:99], table["label"][:99]))
    with pytest.warns(UserWarning, match="cannot be retrained"):
        found = run(table, base)
    assert found.groupby("method", sort=False)["rows"].sum().to_dict() == dict.fromkeys(
        METHODS[:3], 1200
    )


def test_a_model_that_copies_its_settings_is_retrained_too(table, stand_in):
    class Copying(LogisticRegression):
        def __init__(self, class_weight=None):
            super().__init__(class_weight=dict(class_weight))

    assert run(table, Copying({"ok": 2}))["method"].unique().tolist() == METHODS


class Fragile(LogisticRegression):
    def fit(self, x, y, sample_weight=None):
        if len(y) > 600:
            raise MemoryError("too many rows")
        return super().fit(x, y, sample_weight)


def test_a_model_that_fails_to_retrain_serves_on(table, stand_in):
    with pytest.warns(
        UserWarning, match="retrained policy failed .* periods 1, 2, 3.*too many rows"
    ):
        found = run(table, Fragile())
    assert len(found) == 30
    assert found["accuracy"].notna().all()


def test_few_rows_and_periods_of_one_class_are_told_and_reported(table, stand_in):
    table.loc[3, "label"] = None
    with warnings.catch_warnings(record=True, action="always") as told:
        found = run(table[:21], periods=20, metric="auc")
    for words in ("1 rows without a label", "too few rows", "are of one class"):
        assert any(words in str(one.message) for one in told)
    assert found["period"].max() == 13
    assert found["auc"].isna().all()
    assert found.attrs["recommendation"] == "wait"


@pytest.mark.parametrize(
    ("model", "keyword"),
    [
        (LogisticRegression(), "sample_weight"),
        (KNeighborsClassifier(), None),
        (
            GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {}),
            "logisticregression__sample_weight",
        ),
    ],
)
def test_weights_reach_the_models_that_take_them(model, keyword):
    assert training.weight_keyword(model) == keyword


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 30}, "start must be"),
        ({"start": 0.001}, "fewer than two classes"),
        ({"periods": 0}, "periods must be"),
        ({"periods": "week"}, "such as 7d"),
        ({"periods": "7d"}, "need dates"),
        ({"wait": -1}, "wait must be"),
        ({"retrain_every": 0.5}, "retrain_every must be"),
        ({"metric": "f2"}, "Unknown metric"),
        ({"threshold": np.nan}, "threshold must be"),
        ({"threshold": 0}, "threshold must be"),
        ({"positive": "spam"}, "Unknown positive class"),
        ({"segments": ["region"]}, "Unknown segment column"),
        ({"segments": np.zeros(5)}, "has the shape"),
        ({"time": [1, 2]}, "time has the shape"),
        ({"model": "forest"}, "can clone"),
        ({"model": LogisticRegression(C=-1)}, "fails to train"),
    ],
)
def test_bad_arguments_are_refused(table, options, message):
    with pytest.raises(ValueError, match=message):
        run(table, **options)


@pytest.mark.slow
def test_a_real_patch_serves_what_a_plain_loop_gives_at_a_threshold(table):
    x, y, rule = (
        table[["a", "b"]][400:],
        table["label"][400:],
        {"threshold": 0.4, "positive": "fraud"},
    )
    base = pj.from_sklearn(LogisticRegression().fit(table[["a", "b"]][:400], table["label"][:400]))
    with pytest.warns(UserWarning, match="cannot be retrained"):
        found = pj.backtest(base, x, y, periods=4, **rule)
    patcher = pj.Patcher(base, **rule)
    for ids in np.arange(400).reshape(2, 200):
        patcher.partial_fit(x.iloc[ids], y.iloc[ids], time=ids, ids=ids)
    last = found.set_index(["period", "method"]).loc[3]
    assert last.loc["patched", "flagged"] == np.sum(patcher.predict(x[600:]) == "fraud")
    assert last.loc["patched", "accuracy"] == pytest.approx(100 * patcher.score(x[600:], y[600:]))
    assert last.loc["patched", "accuracy"] > last.loc["frozen", "accuracy"] + 30


def test_the_name_stays_the_function():
    import patching_jax.backtesting.replay
    import patching_jax.report.backtest

    assert patching_jax.backtest is replay.backtest
