"""The programs are lowered for CUDA and TPU, which needs no device."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import patching_jax as pj
from patching_jax.adapt import active, methods, simulator
from patching_jax.core import backend
from patching_jax.networks import architectures, pretraining, training
from patching_jax.studies import batching, feeds, trials
from tests import worlds

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
RUNS = 2


@pytest.fixture(autouse=True)
def as_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(backend, "on_cpu", lambda: False)


def lowered(function, *arguments):
    """The text of `function` over a batch of runs, which must not call back to the host."""
    runs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((RUNS, *x.shape), x.dtype), arguments)
    flat, structure = jax.tree.flatten(runs)
    program = jax.jit(jax.vmap(lambda *xs: jax.tree.leaves(function(*structure.unflatten(xs)))))
    text = jax.export.export(program, platforms=("cuda", "tpu"))(*flat).mlir_module()
    assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)\b", text)
    return text


def repeating_scatters(text):
    scatters = re.findall(r'"stablehlo\.scatter".*', text)
    return [line for line in scatters if "unique_indices = true" not in line]


def test_the_checks_can_fail():
    def gradient(logits, labels):
        loss = optax.softmax_cross_entropy_with_integer_labels
        return jax.grad(lambda logits: loss(logits, labels).sum())(logits)

    assert repeating_scatters(lowered(gradient, jnp.zeros((4, 3)), jnp.zeros(4, int)))
    with pytest.raises((AssertionError, NotImplementedError), match="callback"):
        lowered(lambda x: jax.pure_callback(np.sin, x, x, vmap_method="sequential"), jnp.zeros(3))


@pytest.mark.parametrize("base", ["fc", "cnn", "resnet"])
def test_the_training_step(base):
    network, recipe = architectures.architecture(base).network(10), training.RECIPES["tuned"]
    x, labels, mask = jnp.zeros((64, 28, 28, 1)), jnp.zeros(64, int), jnp.ones(64, bool)
    state = jax.eval_shape(lambda: training.start(recipe, network.init(KEY, x)))
    text = lowered(lambda *a: training.fit(network, recipe, *a, KEY), state, x, labels, mask)
    assert not repeating_scatters(text)


def test_auto():
    auto = pj.auto_learner()
    inputs = pj.Inputs(jnp.zeros((50, 20)), jnp.zeros((50, 4)), jnp.ones(4, bool))
    batch = pj.Batch(inputs, jnp.zeros(50, int), jnp.ones(50, bool))

    def step(state, batch):
        return auto.predict(state, batch.inputs), auto.update(state, batch, KEY)

    assert "stablehlo.while" in lowered(step, jax.eval_shape(auto.init, KEY, inputs), batch)


@pytest.mark.parametrize(
    "learner",
    [methods.tracking(), methods.transfer("logistic", methods.Penalties(), 4, 0.0)],
    ids=["tracker", "adapt"],
)
def test_the_loop_of_adapt(learner):
    def run(rows, origin):
        return active.run(learner, active.draw_world(simulator.Drift(), rows, origin, KEY), 5)

    assert "stablehlo.while" in lowered(run, jnp.zeros((60, 4)), jnp.zeros(4))


@pytest.mark.parametrize(("flags", "kept"), [("", 1), ("--xla_gpu_deterministic_ops=false", 0)])
def test_determinism_on_a_gpu_can_be_turned_off(monkeypatch, flags, kept):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setenv("XLA_FLAGS", flags)
    assert len(backend._compiler_options.__wrapped__(None)) == kept


def test_the_variants_states_are_not_stacked_anew_on_each_step():
    learner = pj.patching_learner(hidden=[64])
    inputs = pj.Inputs(jnp.zeros((8, 777)), jnp.zeros((8, 4)), jnp.ones(4, bool))
    batch = pj.Batch(inputs, jnp.zeros(8, int), jnp.ones(8, bool), jnp.array(True))
    state = jax.eval_shape(learner.init, KEY, inputs)
    text = lowered(lambda state, batch: learner.update(state, batch, KEY), state, batch)
    assert "4x777x64" in text and not re.search(r"concatenate.*x777x64", text)


def test_more_seeds_add_no_operations_and_no_copy_of_a_shared_base(monkeypatch):
    monkeypatch.setattr(feeds.Images, "trained_base", lambda self, seed: self.blank_base)
    monkeypatch.setattr(batching, "map_streams", lambda *given: pytest.exit(given))

    def compiled(seeds):
        trial = trials.Trial(
            "swap", layer="fc5", base_seed=0, chunks=8, methods=("incl_noee@8",), seeds=range(seeds)
        )
        with pytest.raises(pytest.exit.Exception) as stop:
            trials.run(trial, worlds.images(800))
        start, step, shared, make_run, *_ = stop.value.msg
        runs = jax.tree.map(lambda *leaves: np.stack(leaves), *map(make_run, range(seeds)))
        program = jax.vmap(lambda shared, run: step(shared, run, start(shared, run)), (None, 0))
        traced = jax.jit(program).trace(shared, runs)
        size = sum(leaf.size for leaf in jax.tree.leaves((shared, runs)))
        return traced.lower().as_text().count("stablehlo."), size

    (operations, size), (more_operations, more_size) = compiled(2), compiled(16)
    assert operations == more_operations and more_size < 1.02 * size


def test_bases_that_train_together_are_those_that_train_alone(monkeypatch):
    network, data = architectures.perceptron([8], 4), [worlds.images(200, seed) for seed in (1, 2)]
    runs = [(one.images, one.labels, seed) for seed, one in enumerate(data)]
    alone = [pretraining.train(network, x, labels, 2, seed) for x, labels, seed in runs]
    pretraining.cache_together(network, runs, 2)
    monkeypatch.delattr(pretraining, "train")
    together = [pretraining.cached(network, x, labels, 2, seed) for x, labels, seed in runs]
    chex.assert_trees_all_close(together, alone, atol=1e-4)
