import types

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import patching_jax as pj
from patching_jax.bases import resnet
from patching_jax.cli import beginning, given
from patching_jax.cli.settings import Settings
from patching_jax.core.errors import InputError

pytestmark = pytest.mark.slow


def save_model(path, shape, weights):
    """An ONNX file whose logits are its flattened input times `weights` `[d, 2]`."""
    onnx = pytest.importorskip("onnx", reason="needs the extra onnx")
    pytest.importorskip("onnxruntime", reason="needs the extra onnx")
    make, real = onnx.helper, onnx.TensorProto.FLOAT
    graph = make.make_graph(
        [
            make.make_node("Flatten", ["x"], ["flat"]),
            make.make_node("Gemm", ["flat", "weights"], ["logits"]),
        ],
        "model",
        [make.make_tensor_value_info("x", real, [None, *shape])],
        [make.make_tensor_value_info("logits", real, [None, 2])],
        [onnx.numpy_helper.from_array(np.float32(weights), "weights")],
    )
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8), path)
    return path


@pytest.fixture
def model(tmp_path):
    """Its outputs are "up" if `a` is positive, and "down"."""
    return save_model(tmp_path / "model.onnx", [2], [[4, -4], [0, 0]])


def test_an_onnx_model_is_repaired_and_guarded(tmp_path, repaired, model, frame, verb, refusal):
    flags = {"stream": repaired.out / "stream.csv", "state": tmp_path / "state", "out": tmp_path}
    verb("repair", **flags, model=model, classes="up,down", layer="flat")
    results = pd.read_csv(tmp_path / "results.csv", index_col="method")
    assert results.loc["baseline", "avg_acc"] == pytest.approx(100 * 500 / 1010, abs=1e-3)
    assert results.loc["auto", "final_acc"] > 95

    frame[500:][["label", "b", "a"]].to_csv(tmp_path / "s.csv", index=False)
    flags["stream"] = tmp_path / "s.csv"
    verb("predict", **flags, model=model)
    answers = pd.read_csv(tmp_path / "predictions.csv")
    assert (answers["prediction"] == answers["label"]).mean() > 0.95
    assert "Name that with --model" in refusal("predict", **flags)
    other = save_model(tmp_path / "other.onnx", [2], [[4, -4], [0, 1]])
    assert "made for another base" in refusal("predict", **flags, model=other)


def test_a_model_with_an_input_for_each_column_may_take_text(tmp_path, frame, verb):
    onnx = pytest.importorskip("onnx", reason="needs the extra onnx")
    pytest.importorskip("onnxruntime", reason="needs the extra onnx")
    text = """
        <ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>
        model (string[n, 1] side, float[n, 1] b) => (float[n, 2] logits)
        <float[3, 2] weights = {-4, 4, 4, -4, 0, 0}> {
            hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["left", "right"]>(side)
            flat = Flatten(hot)
            joined = Concat<axis = 1>(flat, b)
            logits = Gemm(joined, weights)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    rows = frame.assign(side=np.where(frame["a"] > 0, "right", "left"))
    rows[["b", "label", "side"]].to_csv(tmp_path / "s.csv", index=False)
    flags = {"stream": tmp_path / "s.csv", "model": tmp_path / "model.onnx", "out": tmp_path}
    verb("repair", **flags, classes="up,down")
    results = pd.read_csv(tmp_path / "results.csv", index_col="method")
    assert results.loc["baseline", "avg_acc"] == pytest.approx(100 * 500 / 1010, abs=1e-3)

    verb("predict", **flags, state=tmp_path / "state.safetensors")
    answers = pd.read_csv(tmp_path / "predictions.csv")
    assert (answers["prediction"] == answers["label"])[500:].all()


def test_columns_that_do_not_fit_the_model_are_explained(tmp_path, model, frame, refusal):
    flags = {"stream": tmp_path / "s.csv", "model": model, "out": tmp_path}
    frame.assign(c=1).to_csv(tmp_path / "s.csv", index=False)
    assert "takes 2 features, but" in refusal("repair", **flags)
    frame.assign(b="red").to_csv(tmp_path / "s.csv", index=False)
    assert "column 'b' holds text" in refusal("repair", **flags)


def test_the_models_order_of_columns_can_be_given(tmp_path, model, frame, verb):
    frame[:100].assign(id=1)[["id", "b", "a", "label"]].to_csv(tmp_path / "s.csv", index=False)
    flags = {"model": model, "layer": "flat", "classes": "up,down", "out": tmp_path}
    verb("repair", stream=tmp_path / "s.csv", feature_columns="a,b", **flags)
    assert pd.read_csv(tmp_path / "results.csv")["avg_acc"].tolist() == [100, 100]
    printed = verb("repair", stream=tmp_path / "s.csv", ignore_columns="id", **flags)
    assert "in the file's order: 'b', 'a'" in printed


def test_a_state_from_python_with_integer_classes(tmp_path, model, frame, verb):
    rows = frame.assign(label=frame["label"].map({"up": 30, "down": 10}))
    patcher = pj.Patcher(pj.from_onnx(model, "flat"), classes=[30, 10])
    patcher.partial_fit(rows[["a", "b"]][:100], rows["label"][:100]).save(tmp_path / "state")
    rows.loc[300:, "label"] = 5
    rows[100:400][["b", "label", "a"]].to_csv(tmp_path / "s.csv", index=False)
    verb("repair", stream=tmp_path / "s.csv", model=model, state=tmp_path / "state", out=tmp_path)
    answers = pd.read_csv(tmp_path / "predictions.csv")
    assert (answers["prediction"] == answers["label"])[:200].all()
    assert pj.Patcher.load(tmp_path / "state", patcher.base).classes_.tolist() == [30, 10, 5]


def test_stored_features_and_probabilities_are_a_base(tmp_path, frame, verb):
    features = frame[["a", "b"]]
    probabilities = np.where(frame[["a"]] > 0, [0.9, 0.1], [0.1, 0.9])
    arrays = {"features": features, "probabilities": probabilities, "classes": ["up", "down"]}
    np.savez(tmp_path / "s.npz", **arrays, labels=frame["label"].to_numpy(str))
    verb("repair", stream=tmp_path / "s.npz", out=tmp_path)
    results = pd.read_csv(tmp_path / "results.csv", index_col="method")
    assert results.loc["baseline", "avg_acc"] == pytest.approx(100 * 500 / 1010, abs=1e-3)

    np.savez(tmp_path / "new.npz", **arrays)
    flags = {"stream": tmp_path / "new.npz", "state": tmp_path / "state.safetensors"}
    verb("predict", **flags, out=tmp_path)
    answers = pd.read_csv(tmp_path / "predictions.csv")
    assert (answers["prediction"] == frame["label"])[500:].mean() > 0.95
    verb("query", **flags, out=tmp_path, budget=4)
    assert pd.read_csv(tmp_path / "to_label.csv")["row"].nunique() == 4


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("1", "0 1 2"),
        ("3 2 1 0", "0 1 2"),
        ("10 9 200", "9 10 200"),
        ("3 1 2", "1 2 3"),
        ("b C a", "C a b"),
    ],
)
def test_outputs_are_named_by_index_or_else_by_sorted_label(labels, classes):
    named, note = given.name_outputs(3, (), types.SimpleNamespace(classes=labels.split()))
    assert list(named) == classes.split()
    assert bool(note) == (classes != "0 1 2")


@pytest.mark.parametrize(
    ("labels", "classes"), [("TRUE false NA", "false TRUE"), ("TRUE", "0 1"), ("1 TRUE", "0 1")]
)
def test_truth_values_name_two_outputs_by_their_meaning(labels, classes):
    stream = types.SimpleNamespace(classes=labels.split())
    assert list(given.name_outputs(2, (), stream, ["0", "1"])[0]) == classes.split()


def test_outputs_that_cannot_be_named_are_asked_for():
    stream = types.SimpleNamespace(classes=["a", "b"], path="s.csv")
    with pytest.raises(InputError, match="Name the outputs in order with --classes"):
        given.name_outputs(3, (), stream)
    with pytest.raises(InputError, match="names 2 classes, but the model has 3"):
        given.name_outputs(3, ["a", "b"], stream)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Folders of 20 blue and 20 red images."""
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name, channel in (("blue", 2), ("red", 0)):
        (root / name).mkdir()
        for index in range(20):
            pixels = random.integers(0, 50, (12, 10, 3), np.uint8)
            pixels[..., channel] += 200
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


def test_images_reach_an_onnx_model_as_it_takes_them(tmp_path, photos, verb):
    # The logit of red is the mean of the first plane, which is red if channels come first.
    weights = np.zeros((3, 16, 2))
    weights[0, :, 1] = 1 / 16
    model = save_model(tmp_path / "model.onnx", [3, 4, 4], weights.reshape(48, 2))
    verb("repair", stream=photos, model=model, layer="logits", pixels="signed", out=tmp_path)
    answers = pd.read_csv(tmp_path / "predictions.csv")
    assert answers["row"].str.startswith("red/").tolist() == (answers["label"] == "red").tolist()
    assert set(answers["label"][:20]) == {"blue", "red"}
    logits = np.where(answers["label"] == "red", 224.5, 24.5) / 127.5 - 1
    np.testing.assert_allclose(answers["p_red"], 1 / (1 + np.exp(-logits)), atol=0.02)


@pytest.mark.parametrize("backbone", ["none", "resnet18"])
def test_images_without_a_model_get_a_base_that_the_state_holds(tmp_path, photos, verb, backbone):
    if backbone == "resnet18":
        try:
            resnet.download()
        except InputError as error:
            pytest.skip(str(error))
    path = tmp_path / "state.safetensors"
    settings = Settings(
        stream=photos, state=path, train=photos, backbone=backbone, image_size=8, layer="pool"
    )
    begun = beginning.begin(settings)
    begun.patcher.reading = {"feed": begun.feed.to_json()}
    begun.patcher.save(path)
    verb("predict", stream=photos, state=path, out=tmp_path)
    answers = pd.read_csv(tmp_path / "predictions.csv")
    assert answers["base_prediction"].tolist() == ["blue"] * 20 + ["red"] * 20
