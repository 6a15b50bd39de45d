"""A base's labels are the model's own, and its rule is found by asking the model."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import ensemble, model_selection, svm
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier as Fixed
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import patching_jax as pj
from patching_jax.bases import encoding
from patching_jax.core.errors import InputError
from tests import zoo

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class Cautious(LogisticRegression):
    def predict(self, X):
        return self.classes_[(self.predict_proba(X)[:, 1] > 0.35).astype(int)]


class Overruled(LogisticRegression):
    def predict(self, X):
        return np.where(X["age"] > 1.5, self.classes_[0], super().predict(X))


def svc():
    return svm.SVC(probability=True, random_state=0)


def forest():
    return ensemble.RandomForestClassifier(10, random_state=0)


# The classes, the model, its threshold, and whether its rule is more than that.
RULES = {
    "logistic": (2, LogisticRegression(), None, False),
    "forest": (3, forest(), None, False),
    "scaled": (3, make_pipeline(StandardScaler(), LogisticRegression()), None, False),
    "no probabilities": (3, svm.SVC(), None, False),
    "fixed": (2, Fixed(forest(), threshold=0.7), 0.7, False),
    "for the first class": (2, Fixed(forest(), threshold=0.75, pos_label="no"), 0.25, False),
    "end of a stack": (
        2,
        ensemble.StackingClassifier([("a", forest())], Fixed(LogisticRegression(), threshold=0.8)),
        0.8,
        False,
    ),
    "in the user's code": (2, Cautious(), 0.35, False),
    "on a few rows": (2, Overruled(), None, True),
    "svc": (2, make_pipeline(StandardScaler(), svc()), None, True),
    "svc in a search": (3, model_selection.GridSearchCV(svc(), {"C": [1]}, cv=2), None, True),
    "one against the rest": (2, OneVsRestClassifier(svc()), None, True),
    "centroids": (3, NearestCentroid(), None, True),
    "huber": (3, SGDClassifier("modified_huber", random_state=0), None, True),
}


@pytest.mark.parametrize("name", RULES)
def test_labels_and_rule(name):
    classes, model, threshold, own = RULES[name]
    case = zoo.Case("logistic", classes, "text")
    x, _ = zoo.table(case, 1)
    base = pj.from_sklearn(model.fit(*zoo.table(case, 0)))
    encoded = encoding.encode(base, x, [])
    np.testing.assert_array_equal(model.classes_[encoded.labels], model.predict(x))
    np.testing.assert_array_equal(encoded.part(slice(5, 9)).labels, encoded.labels[5:9])
    assert base.own_rule == own
    assert base.threshold == (threshold and pytest.approx(threshold))
    if threshold:
        np.testing.assert_array_equal(encoded.probs[:, 1] >= base.threshold, encoded.labels)


def test_a_rule_is_found_though_no_given_row_shows_it():
    x, y = zoo.table(zoo.Case("logistic", 2, "text"), 0)
    model = svc().fit(x, y)
    plain = x[model.predict_proba(x).max(1) > 0.8]
    base = pj.from_sklearn(model)
    encoded = encoding.encode(base, plain, [])
    assert (encoded.labels == encoded.probs.argmax(1)).all()
    assert base.own_rule


def test_a_saved_state_remembers_a_rule_of_the_models_own(tmp_path):
    x, y = zoo.table(zoo.Case("logistic", 2, "text"), 0)
    model = Overruled().fit(x, y)
    patcher = pj.Patcher(pj.from_sklearn(model))
    np.testing.assert_array_equal(patcher.predict(x), model.predict(x))
    patcher.save(tmp_path / "state")
    assert pj.Patcher.load(tmp_path / "state", pj.from_sklearn(model)).base.own_rule


@pytest.mark.slow
@pytest.mark.parametrize("given", [0, 1])
@pytest.mark.parametrize("name", RULES)
def test_an_export_keeps_a_rule_that_no_row_has_shown(name, given, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the extra onnx")
    classes, model, _, own = RULES[name]
    case = zoo.Case("logistic", classes, "text")
    (x, y), (later, _) = zoo.table(case, 0), zoo.table(case, 1, rows=1000)
    if name in ("centroids", "svc", "svc in a search"):  # Far from rows that might be made up.
        x, later = (5000 + rows * [100, 1, 10] for rows in (x, later))
    base = pj.from_sklearn(model.fit(x, y))
    for _ in range(2):
        inputs = pj.Patcher(base).export(tmp_path / "file", x[:1] if given else None).inputs
        assert ("base_label" in inputs) == (own or isinstance(model, Cautious))
    stated = model.predict_proba(later) if name != "no probabilities" else base.encode(later)[1]
    feed = {column: later[[column]].to_numpy(float) for column in later}
    feed |= {"base_probabilities": stated.astype("f"), "base_label": model.predict(later)}
    if "features" in inputs:
        feed |= {"features": np.float64(base.table(later)), "gaps": later.isna().to_numpy()}
    session = onnxruntime.InferenceSession(tmp_path / "file")
    labels, _ = session.run(None, {name: feed[name] for name in inputs})
    np.testing.assert_array_equal(labels, model.predict(later))


@pytest.mark.slow
def test_an_export_keeps_a_threshold_on_scores(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the extra onnx")
    x, y = map(np.array, zoo.table(zoo.Case("logistic", 2, "text"), 0))
    model = Fixed(svm.LinearSVC(), threshold=0.5).fit(x, y)
    patcher = pj.Patcher(pj.from_sklearn(model))
    patcher.export(tmp_path / "file")
    stated = expit(np.outer(model.decision_function(x), [-1, 1]), dtype="f")
    feed = {"features": np.float64(x), "base_probabilities": stated, "base_label": model.predict(x)}
    labels, probs = onnxruntime.InferenceSession(tmp_path / "file").run(None, feed)
    assert (model.classes_[stated.argmax(1)] != labels).any()
    np.testing.assert_array_equal(labels, model.predict(x))
    np.testing.assert_allclose(probs, patcher.predict_proba(x), 0, 1e-5)


@pytest.mark.slow
def test_a_patch_is_exported_only_once_a_threshold_in_the_users_code_is_known(tmp_path):
    pytest.importorskip("onnxruntime", reason="needs the extra onnx")
    x, y = zoo.table(zoo.Case("logistic", 2, "text"), 0)
    model, path = Cautious().fit(x, y), tmp_path / "state"
    swapped = np.where(y == "no", "yes", "no")
    pj.Patcher(pj.from_sklearn(model), method="ridge").partial_fit(x, swapped).save(path)
    loaded = pj.Patcher.load(path, pj.from_sklearn(model))
    assert loaded.base.threshold == 0.35
    assert "base_label" not in loaded.export(tmp_path / "file").inputs
    loaded._attached = (loaded.base, pj.from_sklearn(model))  # As a state of format 2 leaves it.
    with pytest.raises(InputError, match="needs some of your rows"):
        loaded.export(tmp_path / "file")
    assert "base_label" not in loaded.export(tmp_path / "file", x).inputs


def test_a_forest_is_run_once_for_labels_and_probabilities(monkeypatch):
    x, y = zoo.table(zoo.Case("logistic", 2, "text"), 0)
    base, calls = pj.from_sklearn(forest().fit(x, y)), []
    encoding.encode(base, x, [])
    kind, run = ensemble.RandomForestClassifier, ensemble.RandomForestClassifier.predict_proba
    monkeypatch.setattr(kind, "predict_proba", lambda *given: calls.append(1) or run(*given))
    encoding.encode(base, x, [])
    assert len(calls) == 1
