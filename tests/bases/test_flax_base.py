import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx

from patching_jax.bases.flax_base import from_flax
from patching_jax.core.errors import InputError
from patching_jax.networks import architectures

pytestmark = pytest.mark.slow

ROWS = np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32)
IMAGES = np.random.default_rng(1).normal(size=(3, 20, 28, 1)).astype(np.float32)


class Perceptron(nn.Module):
    finish: object = None
    outputs: int = 3

    @nn.compact
    def __call__(self, x, train):
        x = nn.tanh(nn.Dense(8)(x))
        x = nn.Dropout(0.5, deterministic=not train)(x)
        x = nn.Dense(self.outputs)(nn.relu(nn.Dense(7)(x)))
        return self.finish(x) if self.finish else x


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(4, (3, 3), strides=2)(x))
        x = nn.relu(nn.Conv(256, (3, 3))(x))
        x = nn.max_pool(x, (2, 2), (2, 2))
        return nn.Dense(3)(x.reshape(len(x), -1))


class Stateful(nnx.Module):
    def __init__(self, rngs):
        self.body = nnx.Sequential(
            nnx.Linear(6, 8, rngs=rngs),
            nnx.BatchNorm(8, rngs=rngs),
            nnx.relu,
            nnx.Dropout(0.5, rngs=rngs),
            nnx.Linear(8, 7, rngs=rngs),
        )
        self.head = nnx.Linear(7, 3, rngs=rngs)

    def __call__(self, x):
        return self.head(nnx.gelu(self.body(x)))


@pytest.fixture(scope="module")
def variables():
    return Perceptron().init(jax.random.key(0), ROWS, train=False)


def dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


@pytest.mark.parametrize("finish", [None, nn.softmax, nn.log_softmax])
def test_logits_and_probabilities_give_the_same_base(variables, finish):
    features, probs = from_flax(Perceptron(finish), variables).encode(ROWS)
    expected = nn.softmax(Perceptron().apply(variables, ROWS, train=False))
    np.testing.assert_allclose(probs, expected, atol=1e-6)
    hidden = np.tanh(dense(variables["params"]["Dense_0"], ROWS))
    np.testing.assert_allclose(features, hidden, atol=1e-5)


def test_a_named_layer_is_that_modules_output(variables):
    before = dense(variables["params"]["Dense_0"], ROWS)
    for layer, expected in [("Dense_0", before), ("Dense_0:relu", np.maximum(before, 0))]:
        features, _ = from_flax(Perceptron(), variables["params"], layer).encode(ROWS)
        np.testing.assert_allclose(features, expected, atol=1e-5)


def test_one_output_stands_for_two_classes():
    module = Perceptron(outputs=1)
    variables = module.init(jax.random.key(0), ROWS, train=False)
    positive = nn.sigmoid(module.apply(variables, ROWS, train=False))
    for base in (
        from_flax(module, variables, output="logits"),
        from_flax(Perceptron(nn.sigmoid, 1), variables, output="probabilities"),
    ):
        np.testing.assert_allclose(base.encode(ROWS)[1], np.c_[1 - positive, positive], atol=1e-6)
    with pytest.raises(InputError, match="one number a row"):
        from_flax(module, variables).encode(ROWS)


def test_bare_activations_and_pooling_are_seen_and_a_flattened_map_is_pooled():
    module = Convolutional()
    variables = jax.jit(module.init)(jax.random.key(0), IMAGES)
    base = from_flax(module, variables)
    assert base.candidates(IMAGES) == ("Dense_0:input", "Conv_1:relu", "Conv_1:input")
    _, inner = module.apply(variables, IMAGES, capture_intermediates=True)
    maps = nn.max_pool(nn.relu(inner["intermediates"]["Conv_1"]["__call__"][0]), (2, 2), (2, 2))
    features = base.encode(IMAGES)[0].reshape(3, 4, 4, 256)  # From 5 x 7 x 256.
    np.testing.assert_allclose(features[:, 3, 3], maps[:, 3:, 5:].mean((1, 2)), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fc", ("fc1", "fc2", "input")),
        ("cnn", ("pool1", "conv2", "conv1")),
        ("resnet", ("p1", "r12", "r7")),
    ],
)
def test_the_papers_bases_get_the_papers_candidates(name, expected):
    network = architectures.architecture(name).network(10)
    x = np.zeros((1, 28, 28, 1), np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    assert from_flax(network, variables).candidates(x) == expected


def test_half_precision_hides_neither_a_softmax_nor_logits():
    class Half(nn.Module):
        softmax: bool

        def __call__(self, x):
            x = x.astype(jnp.bfloat16)
            return nn.softmax(x).astype(jnp.float32) if self.softmax else x

    x = np.r_[np.random.default_rng(0).normal(size=(9, 2)), [[0.25, 0.75]]]
    for softmax in (True, False):
        probs = from_flax(Half(softmax), {"params": {}}).encode(x)[1]
        np.testing.assert_allclose(probs, nn.softmax(x), atol=0.01)


def test_layers_inside_remat_are_read_only_when_they_are_named():
    class Checkpointed(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.remat(Perceptron, static_argnums=(2,))(name="inner")(x, False)
            return nn.Dense(2)(nn.relu(nn.Dense(4)(x)))

    variables = Checkpointed().init(jax.random.key(0), ROWS)
    features, probs = from_flax(Checkpointed(), variables).encode(ROWS)
    assert (features.shape, probs.shape) == ((5, 4), (5, 2))
    inner = from_flax(Perceptron(), variables["params"]["inner"], "Dense_0:relu").encode(ROWS)[0]
    features, _ = from_flax(Checkpointed(), variables, "inner/Dense_0:relu").encode(ROWS)
    np.testing.assert_allclose(features, inner, atol=1e-6)


def test_an_nnx_module_runs_in_inference_mode_and_is_left_alone():
    module = Stateful(nnx.Rngs(0))
    before = jax.tree.map(jnp.array, nnx.state(module, nnx.BatchStat))
    base = from_flax(module)
    assert base.candidates(ROWS) == ("body/layers/3:input", "head:input", "input")
    (hidden,), probs, _ = base.read(ROWS, ["head:input"])
    assert type(module.head) is nnx.Linear
    assert not module.body.layers[3].deterministic
    jax.tree.map(np.testing.assert_array_equal, before, nnx.state(module, nnx.BatchStat))
    module.eval()
    np.testing.assert_allclose(probs, nnx.softmax(module(ROWS)), atol=1e-6)
    np.testing.assert_allclose(hidden, nnx.gelu(module.body(ROWS)), atol=1e-5)

    module.head.bias[...] += jnp.arange(3.0)  # Training goes on.
    np.testing.assert_array_equal(base.read(ROWS, ["head:input"])[1], probs)
    assert from_flax(module).fingerprint != base.fingerprint


def test_mistakes_are_named(variables):
    with pytest.raises(InputError, match="Did you mean 'Dense_1'"):
        from_flax(Perceptron(), variables, "dense_1").encode(ROWS)
    with pytest.raises(InputError, match=r"rows of the shape \[4\]"):
        from_flax(Perceptron(), variables).encode(ROWS[:, :4])
    with pytest.raises(InputError, match="needs its variables"):
        from_flax(Perceptron())
    with pytest.raises(InputError, match="holds its own variables"):
        from_flax(Stateful(nnx.Rngs(0)), variables)
    with pytest.raises(InputError, match="Flax module"):
        from_flax(len, variables)
