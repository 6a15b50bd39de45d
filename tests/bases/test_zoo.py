"""With no labels given, a Patcher answers exactly as the user's model does."""

import pickle

import numpy as np
import pytest

import patching_jax as pj
from tests import zoo


def check(base, fitted, seed):
    x, _ = zoo.table(fitted.case, seed)
    labels, probs = fitted.answers(x)
    assert list(base.classes) == fitted.model.classes_.tolist()
    patcher = pj.Patcher(base, base.classes)
    np.testing.assert_array_equal(patcher.predict(fitted.rows(x)), labels)
    if probs is not None:
        np.testing.assert_allclose(patcher.predict_proba(x), probs, rtol=0, atol=1e-5)
    # Features depend on the model and the row alone.
    features = base.encode(x)[0]
    assert np.isfinite(features).all()
    assert 3 <= features.shape[1] <= 24
    for row in range(0, len(x), 40):
        np.testing.assert_allclose(base.encode(x[row : row + 1])[0][0], features[row], atol=1e-6)


@pytest.mark.parametrize("case", zoo.CASES, ids=str)
def test_a_native_model(case):
    fitted = zoo.fitted(case)
    base = pj.from_sklearn(fitted.model)
    check(base, fitted, seed=1)
    assert pj.from_sklearn(pickle.loads(pickle.dumps(fitted.model))).fingerprint == base.fingerprint
    other = zoo.fitted(case._replace(classes=3, labels=case.labels.replace("text", "gaps")))
    assert (pj.from_sklearn(other.model).fingerprint == base.fingerprint) == (case.classes == 3)


@pytest.mark.parametrize("case", zoo.EXPORTED, ids=str)
def test_an_exported_model(case, tmp_path):
    pytest.importorskip("onnxruntime", reason="needs the extra onnx")
    fitted = zoo.fitted(case)
    check(pj.from_onnx(fitted.export(tmp_path / "model.onnx")), fitted, seed=2)
