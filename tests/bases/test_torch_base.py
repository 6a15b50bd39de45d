import numpy as np
import pytest

import patching_jax as pj
from patching_jax.core.errors import InputError

torch = pytest.importorskip("torch", reason="needs the extra torch")
nn = torch.nn

X = np.random.default_rng(0).normal(size=(9, 4))


def perceptron():
    torch.manual_seed(0)
    first = [nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(inplace=True)]
    return nn.Sequential(*first, nn.Linear(6, 5), nn.Tanh(), nn.Dropout(), nn.Linear(5, 3))


def test_a_module_answers_in_evaluation_mode_and_is_left_as_it_was():
    model = perceptron()
    base = pj.from_torch(model)
    assert base.candidates(X) == ("2", "4", "input")
    (hidden, before), probs, _ = base.read(X, ["2", "2:input"])
    assert all(m.training and not m._forward_hooks | m._forward_pre_hooks for m in model.modules())
    with torch.no_grad():
        rows = torch.tensor(X).float()
        np.testing.assert_allclose(probs, model.eval()(rows).softmax(1), atol=1e-6)
        np.testing.assert_allclose(before, model[:2](rows), atol=1e-6)
        np.testing.assert_array_equal(hidden, np.maximum(before, 0))
        np.testing.assert_array_equal(pj.from_torch(model, "1:relu").encode(X)[0], hidden)
        assert pj.from_torch(model).fingerprint == base.fingerprint
        model[0].bias += 1
    assert pj.from_torch(model).fingerprint != base.fingerprint
    np.testing.assert_array_equal(base.encode(X)[1], probs)


def test_the_layers_of_a_convolutional_network_are_chosen_as_in_flax():
    stages = [part for i in (1, 4) for part in (nn.Conv2d(i, 4, 3), nn.ReLU(), nn.MaxPool2d(2))]
    model = nn.Sequential(*stages, nn.Flatten(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 2))
    assert pj.from_torch(model).candidates(np.zeros((1, 1, 14, 14))) == ("5", "4", "2")


def test_mistakes_are_named():
    with pytest.raises(InputError, match="Unknown layer '9'"):
        pj.from_torch(perceptron(), "9")
    with pytest.raises(InputError, match=r"rows of the shape \[3\]"):
        pj.from_torch(perceptron()).encode(X[:, :3])
    with pytest.raises(InputError, match=r"row 0\. That row has empty cells"):
        pj.Patcher(pj.from_torch(perceptron())).predict(X * np.nan)


class Squeezed(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(4, 8), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.hidden(x).relu().squeeze())


def test_a_module_that_squeezes_answers_a_single_row():
    base = pj.from_torch(Squeezed())
    for one, many in zip(base.encode(X[:1]), base.encode(X), strict=True):
        np.testing.assert_allclose(one, many[:1], atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 9])
def test_a_softmax_in_half_precision_is_applied_once(dtype, rows):
    model = nn.Sequential(perceptron(), nn.Softmax(1)).to(dtype).eval()
    expected = model(torch.tensor(X[:rows]).to(dtype)).float().detach()
    np.testing.assert_allclose(pj.from_torch(model).encode(X[:rows])[1], expected, atol=5e-3)


def test_logits_that_happen_to_sum_to_one_are_logits():
    logits = np.r_[X[:, :2], [[0.25, 0.75]]]
    probs = pj.from_torch(nn.Identity()).encode(logits)[1]
    np.testing.assert_allclose(probs, torch.tensor(logits).softmax(1), atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_frozen_scripts_differ_in_their_fingerprints():
    first, second = (torch.jit.script(nn.Linear(4, 3).eval()) for _ in range(2))
    prints = [pj.from_torch(torch.jit.freeze(m)).fingerprint for m in (first, first, second)]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.slow
def test_a_compiled_module_has_the_layers_of_the_plain_one():
    model = Squeezed()
    expected = pj.from_torch(model, "hidden").encode(X)[0]
    for layer in ("hidden", "_orig_mod.hidden"):
        base = pj.from_torch(torch.compile(model, backend="eager"), layer)
        base.read(X, [])
        np.testing.assert_array_equal(base.encode(X)[0], expected)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_that_skips_padding_gives_features_of_one_width():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.embed, self.encoder = nn.Embedding(9, 8), nn.TransformerEncoder(block, 2)
            self.head = nn.Linear(8, 3)

        def forward(self, ids):
            return self.head(self.encoder(self.embed(ids), src_key_padding_mask=ids == 0)[:, 0])

    base, ids = pj.from_torch(Net()), np.array([[1, 2, 0, 0], [4, 5, 6, 7]])
    layers = base.candidates(ids)
    for short, both in zip(base.read(ids[:1], layers)[0], base.read(ids, layers)[0], strict=True):
        np.testing.assert_allclose(short, both[:1], atol=1e-5)
