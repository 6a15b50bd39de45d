import numpy as np
import pytest


@pytest.fixture(scope="session")
def served():
    """Runs a file, or its bytes, as a server would: to the labels and the probabilities."""
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the extra onnx")

    def served(path, **feed):
        return onnxruntime.InferenceSession(path).run(["label", "probabilities"], feed)

    return served


@pytest.fixture(scope="session")
def agree(served):
    """Asserts that a file gives, for `feed`, what a patcher gives for the rows `x`."""

    def agree(path, patcher, x, **feed):
        labels, probs = served(path, **feed)
        np.testing.assert_allclose(probs, patcher.predict_proba(x), 0, 1e-4, strict=True)
        assert labels.tolist() == patcher.classes_[probs.argmax(1)].tolist()

    return agree
