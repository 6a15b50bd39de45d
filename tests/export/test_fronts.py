"""What a graph makes of a server's inputs, against what the base makes of the same rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.svm import SVC

import patching_jax as pj
from patching_jax.bases import encoding, further
from patching_jax.bases.own import Scaling, SmallBase
from patching_jax.core.validation import check_rows
from patching_jax.files import one_hot
from patching_jax.files.gaps import Gaps
from patching_jax.patcher.candidates import Candidate
from patching_jax.patcher.judge.ruling import PATCH
from tests import zoo

onnx = pytest.importorskip("onnx", reason="needs the extra onnx")
onnxruntime = pytest.importorskip("onnxruntime", reason="needs the extra onnx")

from patching_jax.bases import onnx_graph  # noqa: E402
from patching_jax.export import fronts, made_up  # noqa: E402
from patching_jax.export.feeding import Feeder  # noqa: E402
from patching_jax.export.graph import Graph  # noqa: E402

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)


def serve(model, base, rows, layers):
    feed = Feeder(base, onnx_graph.inputs(model.graph), layers)(rows)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def check(base, x, tolerance=0.0, columns=None):
    """Compares features and probabilities on `x`, for a graph that was built without `x`."""
    base, layout = further.attach(base, columns)
    rows, layout = check_rows(x, layout)
    layers = encoding.candidates(base, rows)[:1]
    features, probs, _ = encoding.encode(base, rows, layers)
    expected, width = features[layers[0]], features[layers[0]].shape[1]
    leader = Candidate(layers[0], width, width, None, patched=True)
    state = pj.Patcher(base)._state._replace(layout=layout, candidates=(leader,))
    ruling = state.ruling._replace(shares=np.eye(len(state.ruling.shares))[PATCH])
    state = state._replace(ruling=ruling)
    graph = Graph("patch/")
    (found,), answer, _ = fronts.build(graph, *made_up.rows(base, state), state)
    model = fronts.model(graph, base, {"out features": found, "out probs": answer})
    served = serve(model, base, rows, layers)
    np.testing.assert_allclose(served[0], expected, 0, tolerance + 1e-12, strict=True)
    np.testing.assert_allclose(served[1], probs, 0, 1e-5, strict=True)
    return {value.name: value for value in model.graph.input}


def one_of_each(cases):
    """Each model once, with the kinds of labels in turn."""
    names = list(dict.fromkeys(case.name for case in cases))
    groups = [[case for case in cases if case.name == name] for name in names]
    return [group[turn % len(group)] for turn, group in enumerate(groups)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", one_of_each(zoo.CASES), ids=str)
def test_a_scikit_learn_model(case):
    fitted = zoo.fitted(case)
    check(pj.from_sklearn(fitted.model), fitted.rows(zoo.table(case, 1)[0]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", one_of_each(zoo.EXPORTED), ids=str)
def test_the_same_as_onnx(case, tmp_path):
    fitted = zoo.fitted(case)
    check(pj.from_onnx(fitted.export(tmp_path / "model.onnx")), fitted.rows(zoo.table(case, 1)[0]))


@pytest.mark.parametrize("objective", ["multiclassova", "binary:logitraw"])
def test_what_predict_proba_states_becomes_a_distribution(objective):
    name, classes = ("xgboost", 2) if ":" in objective else ("lightgbm", 3)
    x, y = zoo.table(zoo.Case(name, classes, "indices"), 0)
    check(pj.from_sklearn(zoo.MODELS[name][1]().set_params(objective=objective).fit(x, y)), x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("labels", ["text", "gaps"])
@pytest.mark.parametrize("whole", [False, True], ids=["native", "onnx"])
def test_a_rule_of_the_models_own_reaches_the_graph(labels, whole, tmp_path):
    case = zoo.Case("svm", 3, labels)
    x, y = zoo.table(case, 0)
    fitted = zoo.Fitted(case, SVC(probability=True, random_state=0).fit(x, y))
    base = pj.from_onnx(fitted.export(tmp_path / "m")) if whole else pj.from_sklearn(fitted.model)
    base.encode(x)
    graph = Graph("patch/")
    *_, slot = fronts.build(graph, base, x, pj.Patcher(base)._state)
    (slots,) = serve(fronts.model(graph, base, {"slot": slot}), base, x, [])
    np.testing.assert_array_equal(fitted.model.classes_[slots], fitted.model.predict(x))
    assert (slots != fitted.model.predict_proba(x).argmax(1)).any()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["pipeline", "catboost", "text", "onnx", "function", "scores"])
def test_columns_that_the_model_does_not_use(kind, tmp_path):
    fitted = zoo.fitted(zoo.Case(kind if kind in zoo.MODELS else "logistic", 2, "text"))
    x = zoo.table(fitted.case, 1)[0]
    base = {
        "onnx": lambda: pj.from_onnx(fitted.export(tmp_path / "model.onnx")),
        "function": lambda: pj.from_function(lambda x: (fitted.answers(x)[1], x), columns=x),
        "scores": lambda: pj.from_scores("score"),
    }.get(kind, lambda: pj.from_sklearn(fitted.model))()
    x = x.assign(
        score=RNG.random(len(x)),
        visits=pd.array(RNG.choice([None, 1, 7], len(x)), "Int8"),
        channel=RNG.choice([None, "", "app", "Köln"], len(x)),
        device=RNG.choice(["a", "b"], len(x)),
    )
    assert {"score", "visits", "channel"} < set(check(base, x, 1e-6, list(x)))


def test_many_categories_are_hashed_even_if_they_are_new():
    def table(values):
        codes = RNG.integers(values, size=300).astype(float)
        names = [f" é{code:.0f}😀" if code else None for code in codes]
        return pd.DataFrame({"name": names, "code": np.where(codes == 1, np.nan, codes - 5)})

    model = HistGradientBoostingClassifier(max_iter=2, categorical_features=["name", "code"])
    base = pj.from_sklearn(model.fit(table(20), np.arange(300) % 2))
    assert list(check(base, table(40))) == ["name", "code", "base_probabilities"]


def test_categories_that_xgboost_has_cut_are_text():
    x = pd.DataFrame({"city": pd.Categorical(["Köln", "München", "Zürich"] * 20)})
    check(pj.from_sklearn(zoo.MODELS["xgboost"][1]().fit(x, np.arange(60) % 3)), x)


@pytest.mark.parametrize("kind", [float, str])
def test_catboosts_whole_categories_are_taken_as_they_came(kind):
    fitted = zoo.fitted(zoo.Case("catboost", 2, "text"))
    x = zoo.table(fitted.case, 1)[0].astype({"code": kind})
    check(pj.from_sklearn(fitted.model), x.mask(RNG.random(x.shape) < 0.1))


def test_an_export_that_took_them_as_text_is_fed_numbers_as_catboost_spells_them():
    fitted = zoo.fitted(zoo.Case("catboost", 2, "text"))
    x = zoo.table(fitted.case, 1)[0]
    inputs = {name: (np.dtype(object if name in ("code", "shop") else float), None) for name in x}
    feeder = Feeder(pj.from_sklearn(fitted.model), inputs | {"base_probabilities": ("f", None)}, [])
    assert feeder(x.astype({"code": float}))["code"].ravel().tolist() == list(map(str, x.code))


TEXTS = [
    *("red", " red\t", "re\u200bd", "Red", "r ed", "", " ", "?", " nan", "None", None, "3", "3.0"),
    *("03", "-4,00 ", "3.5", "3.", "'=1+1", "'@x", "'x", "zürich", "東京", "🙂", "x" * 300),
]


@pytest.mark.parametrize("flagged", [[0, 1], [], None])
def test_a_trained_base_reads_untidy_and_new_categories(flagged):
    categories = (None, ("3", "=1+1", "None", "red"), None, ("blue", "red"))
    width = one_hot.width(categories) + (0 if flagged is None else len(flagged) + 1)
    shapes = {"fc1/kernel": (width, 8), "fc1/bias": 8, "kernel": (8, 3), "bias": 3}
    base = SmallBase(
        categories,
        Scaling(RNG.permutation(width), RNG.normal(size=width), RNG.random(width) + 0.5),
        {name: RNG.normal(0, 0.2, shape).astype("f") for name, shape in shapes.items()},
        Gaps([0.1, "None", 7.0, ""], flagged),
    )
    base.columns = ("a", "b", "c", "d")
    a, c = RNG.choice([np.nan, 0.3, -2, 1e30], (2, len(TEXTS)))
    check(base, pd.DataFrame({"a": a, "b": TEXTS, "c": c, "d": TEXTS[::-1]}))


SHAPED = {
    "gaps": lambda x: x,
    "one number": lambda x: np.nan_to_num(x[:, 0]),
    "wide maps": lambda x: np.sin(np.nan_to_num(x[:, :1, None, None]) + MAPS),
    "sparse words": lambda x: scipy.sparse.csr_array(np.nan_to_num(x)) @ WORDS,
}
MAPS = RNG.normal(size=(40, 23, 23))
WORDS = scipy.sparse.random_array((3, 40_000), density=0.05, rng=0, dtype=np.float32)


@pytest.mark.parametrize("name", SHAPED)
def test_a_functions_features_are_taken_as_it_gives_them(name):
    x = RNG.choice([np.nan, 1, 2, 3.5], (9, 3)).astype("f")
    base = pj.from_function(lambda x: (softmax(np.nan_to_num(x), axis=1), SHAPED[name](x)))
    assert list(check(base, x)) == ["features", "base_probabilities"]


def test_a_pytorch_layer_is_pooled_in_the_graph():
    nn = pytest.importorskip("torch", reason="needs torch").nn
    module = nn.Sequential(nn.Conv2d(1, 30, 3), nn.ReLU(), nn.Flatten(), nn.Linear(30 * 196, 3))
    inputs = check(pj.from_torch(module, "1"), RNG.random((5, 1, 16, 16), np.float32))
    dims = inputs["features"].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims[1:]] == [30, 14, 14]
