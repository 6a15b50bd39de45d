"""Columns that the model does not use, and logged scores in the place of a model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import patching_jax as pj
from patching_jax.bases import further
from patching_jax.core.errors import InputError

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 3)), columns=["a", "b", "new"])
X["shop"], X["p"] = RNG.choice(["north", "south", None], len(X)), RNG.random(len(X))
MODEL = LogisticRegression().fit(X[["a", "b"]], X.a > 0)


@pytest.mark.parametrize(
    ("named", "columns", "all_columns"),
    [
        (True, ["new", "b", "a"], ("new", "b", "a")),
        (True, ["new"], ("a", "b", "new")),
        (True, ["b", "a"], ("b", "a")),
        (False, ["a", "b", "new"], ("a", "b", "new")),
    ],
)
def test_the_model_gets_its_own_columns_and_the_patch_all(named, columns, all_columns):
    model = MODEL if named else LogisticRegression().fit(X[["a", "b"]].to_numpy(), X.a > 0)
    base, layout = further.attach(pj.from_sklearn(model), columns)
    assert layout.columns == further.attach(base, None)[1].columns == all_columns
    for rows in (X, X[list(all_columns)].to_numpy()):
        features, probs = base.encode(rows)
        np.testing.assert_allclose(probs, MODEL.predict_proba(X[["a", "b"]]), 0, 1e-6)
        np.testing.assert_allclose(features[:, :3], X[sorted(all_columns)], 1e-6)


def test_as_many_other_names_stand_for_the_models_own():
    base = pj.from_sklearn(MODEL)
    assert further.attach(base, ["a", "new"])[0] is base


def test_features_depend_on_the_row_alone():
    base = pj.from_scores("p")
    features = base.encode(X)[0]
    for row in X.drop_duplicates("shop").index:
        alone = pd.DataFrame([X.iloc[row, ::-1].to_dict()])
        np.testing.assert_array_equal(base.encode(alone)[0][0], features[row])


def test_one_score_is_the_second_classs():
    base = pj.from_scores(["p"], ["ok", "fraud"])
    np.testing.assert_allclose(base.encode(X)[1], np.c_[1 - X.p, X.p], 0, 1e-7)
    assert (pj.Patcher(base).predict(X) == np.where(X.p > 0.5, "fraud", "ok")).all()


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["new", "shop"])
@pytest.mark.parametrize("kind", ["model", "scores"])
def test_a_patch_learns_from_a_further_column_and_is_saved_and_exported(kind, cause, tmp_path):
    y = X.new > 0 if cause == "new" else X.shop == "north"
    base = pj.from_sklearn(MODEL) if kind == "model" else pj.from_scores("p", [False, True])
    patcher = pj.Patcher(base, method="ridge", columns=["new", "shop", "a"]).partial_fit(
        X[:300], y[:300]
    )
    assert patcher.score(X[300:], y[300:]) > 0.9
    patcher.save(tmp_path / "state")
    loaded = pj.Patcher.load(tmp_path / "state", base)
    np.testing.assert_array_equal(loaded.predict_proba(X), patcher.predict_proba(X))
    pytest.importorskip("onnxruntime", reason="needs the extra onnx")
    assert loaded.export(tmp_path / "repair.onnx").inputs["shop"] == "text [n, 1]"


@pytest.mark.slow
def test_a_further_column_of_text_is_exported_before_any_label(tmp_path):
    pytest.importorskip("onnxruntime", reason="needs the extra onnx")
    patcher = pj.Patcher(pj.from_sklearn(MODEL), columns=["shop"])
    assert patcher.export(tmp_path / "repair.onnx", X).inputs["shop"] == "text [n, 1]"


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        (X, "q", "missing from x: 'q'"),
        (X.assign(p=100 * X.p), "p", "holds .*, but every row needs a score from 0 to 1"),
        (X.assign(p=np.nan), "p", "an empty cell"),
        (X.assign(q=X.p), ["p", "q"], "sum to"),
        (X, "shop", "not numbers"),
        (np.ones((2, 2)), "p", "must be a data frame"),
        (X, [], "needs the names"),
    ],
)
def test_bad_scores_are_named(rows, columns, message):
    with pytest.raises(InputError, match=message):
        pj.Patcher(pj.from_scores(columns)).predict(rows)
