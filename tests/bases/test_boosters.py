"""LightGBM, XGBoost and CatBoost in the forms in which people keep them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import patching_jax as pj
from patching_jax.bases import encoding, identity
from patching_jax.cli import models
from patching_jax.cli.main import main
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Layout
from tests import zoo

FILES = {
    "model.txt": "lightgbm on categories",
    "model.json": "xgboost on categories",
    "model.ubj": "xgboost on categories",
    "model.cbm": "catboost",
}


def saved(name, classes, folder):
    fitted = zoo.fitted(zoo.Case(FILES[name], classes, "indices"))
    getattr(fitted.model, "booster_", fitted.model).save_model(str(folder / name))
    return fitted, folder / name


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", FILES)
def test_a_file_is_the_same_base_as_its_classifier(name, classes, tmp_path):
    fitted, path = saved(name, classes, tmp_path)
    x, _ = zoo.table(fitted.case, 1)
    base, whole = models.load(path, None), pj.from_sklearn(fitted.model)
    features, probs = base.encode(x.astype({"shop": object}).iloc[:, ::-1])
    np.testing.assert_allclose(probs, fitted.answers(x)[1], 0, 1e-6)
    np.testing.assert_array_equal(features, whole.encode(x)[0])
    assert (base.classes, base.fingerprint) == (whole.classes, whole.fingerprint)


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_is_called_damaged(name, tmp_path):
    _, path = saved(name, 2, tmp_path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="damaged model of"):
        models.load(path, None)


def test_a_file_of_xgboosts_classifier_stops_at_its_best_round(tmp_path):
    case = zoo.Case("xgboost", 2, "indices")
    (x, y), held = zoo.table(case, 0), zoo.table(case, 1)
    model = zoo.MODELS["xgboost"][1]().set_params(n_estimators=50, early_stopping_rounds=5)
    model.fit(x, y, eval_set=[held], verbose=False).save_model(tmp_path / "model.json")
    assert model.best_iteration < 45
    probs = models.load(tmp_path / "model.json", None).encode(x)[1]
    np.testing.assert_allclose(probs, model.predict_proba(x), 0, 1e-6)


def test_a_state_of_format_2_gets_the_features_that_catboost_had_then():
    fitted = zoo.fitted(zoo.Case("catboost", 2, "text"))
    base, (x, _) = pj.from_sklearn(fitted.model), zoo.table(fitted.case, 1)
    expected = base.encode(x)[0]
    expected[:, 3] = x.code  # A whole category was a number, and from a file there were no flags.
    for width in (5, 10):
        known = {"candidates": [{"width": width}]}
        for _ in range(2):  # And once it has been saved again.
            restored = identity.restored(base, known, Layout())
            np.testing.assert_array_equal(restored.encode(x)[0], expected[:, :width])
            known |= identity.describe(restored, Layout())


@pytest.mark.parametrize("kind", [float, "Int64", "category", str, object])
def test_catboosts_whole_categories_have_the_same_features_in_any_type(kind):
    fitted = zoo.fitted(zoo.Case("catboost", 2, "text"))
    base, (x, _) = pj.from_sklearn(fitted.model), zoo.table(fitted.case, 1)
    features = base.encode(x)[0]
    np.testing.assert_array_equal(base.encode(x.astype({"code": kind}))[0], features)
    assert len(set(features[:, 3])) == x.code.nunique()


@pytest.mark.slow
def test_a_state_on_catboost_answers_a_file_as_it_answers_a_frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted, path = saved("model.cbm", 2, tmp_path)
    x, _ = zoo.table(fitted.case, 1, rows=300)
    x.assign(label=(x.code > x.code.median()).astype(int)).to_csv("rows.csv", index=False)
    flags = [f"--model={path}", "--stream=rows.csv", "--out=."]
    main(["repair", *flags, "--method=ridge"])
    main(["predict", *flags, "--state=state.safetensors"])
    patcher = pj.Patcher.load("state.safetensors", pj.from_sklearn(fitted.model))
    assert patcher.status().patched
    expected = pd.read_csv("predictions.csv")[["p_0", "p_1"]]
    np.testing.assert_allclose(patcher.predict_proba(x), expected, 0, 1e-3)


def test_a_booster_for_regression_is_refused():
    lightgbm = pytest.importorskip("lightgbm", reason="needs lightgbm")
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(np.eye(4), np.arange(4)), 1)
    with pytest.raises(InputError, match="objective is regression"):
        pj.from_sklearn(booster)


def test_raw_logits_become_probabilities_and_keep_their_labels():
    x, y = zoo.table(zoo.Case("xgboost", 2, "indices"), 0)
    model = zoo.MODELS["xgboost"][1]().set_params(objective="binary:logitraw").fit(x, y)
    base = pj.from_sklearn(model)
    encoded = encoding.encode(base, x, [])
    logits = model.predict(x, output_margin=True)
    np.testing.assert_allclose(encoded.probs[:, 1], expit(logits), 0, 1e-6)
    np.testing.assert_array_equal(encoded.labels, model.predict(x))
    assert base.threshold == pytest.approx(expit(0.5))


@pytest.mark.parametrize("step", [1, 10])
def test_lightgbm_tells_plain_integers_from_an_ordered_column(step):
    x, y = zoo.table(zoo.Case("lightgbm", 3, "indices"), 0)
    size = pd.Categorical.from_codes(np.arange(len(y)) % 3, ["S", "M", "L"], ordered=True)
    x = x.assign(shop=step * y, size=size)
    model = zoo.MODELS["lightgbm"][1]().fit(x, y, categorical_feature=["shop"])
    np.testing.assert_allclose(pj.from_sklearn(model).encode(x)[1], model.predict_proba(x), 0, 1e-6)


def by_city(names):
    y = np.arange(60) % 3
    x = pd.DataFrame({"city": pd.Categorical.from_codes(y, names)})
    model = zoo.MODELS["xgboost"][1]().fit(x, y)
    return model, x


@pytest.mark.parametrize("names", [["Köln", "München", "Zürich"], ["京都", "大阪", "東京"]])
def test_xgboost_keeps_categories_that_are_not_ascii(names):
    model, x = by_city(names)
    for rows in (x, x.astype(object)):
        probs = pj.from_sklearn(model).encode(rows)[1]
        np.testing.assert_allclose(probs, model.predict_proba(x), 0, 1e-6)


def test_a_state_remembers_the_categories_that_xgboost_has_cut(tmp_path):
    model, x = by_city(["京都", "大阪", "東京"])
    patcher = pj.Patcher(pj.from_sklearn(model))
    patcher.predict(x)
    patcher.save(tmp_path / "state")
    loaded = pj.Patcher.load(tmp_path / "state", pj.from_sklearn(model))
    assert loaded.predict(x.astype(object)[2:3]).tolist() == [2]


def test_a_lone_category_is_placed_by_what_xgboost_has_kept_of_it_or_refused():
    model, x = by_city(["Köln", "München", "Zürich"])
    for row in range(3):
        probs = pj.from_sklearn(model).encode(x.astype(object)[row : row + 1])[1]
        np.testing.assert_allclose(probs[0], model.predict_proba(x)[row], 0, 1e-6)
    model, x = by_city(["京都", "大阪", "東京"])
    with pytest.raises(InputError, match="not ASCII, and cannot place '東京'"):
        pj.from_sklearn(model).encode(x.astype(object)[2:3])
