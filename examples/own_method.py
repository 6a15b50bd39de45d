"""A new learner against three of ours, on a stream of your own: three seeds and a swept rate."""

import jax
import jax.numpy as jnp
import numpy as np

import patching_jax as pj


def delta_rule(rate: jax.Array) -> pj.Learner:
    def init(key: jax.Array, example: pj.Inputs) -> jax.Array:
        return jnp.zeros((example.features.shape[1], len(example.active)))

    def predict(weights: jax.Array, inputs: pj.Inputs) -> pj.Prediction:
        probs = jax.nn.softmax(jnp.log(inputs.base_probs + 1e-3) + inputs.features @ weights)[None]
        return pj.Prediction(probs, inputs.base_probs, probs, jnp.ones(probs.shape[:2], bool))

    def update(weights: jax.Array, batch: pj.Batch, key: jax.Array) -> tuple:
        errors = jnp.eye(2)[batch.labels] - predict(weights, batch.inputs).probs[0]
        return weights + rate * batch.inputs.features.T @ (errors * batch.labelled[:, None]), ()

    return pj.Learner(("delta_rule",), init, predict, update)


x = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
y = (np.where(np.arange(3000) < 1000, x[:, 0], x[:, 1]) > 0).astype(int)
base = pj.from_function(lambda x: (jax.nn.softmax(np.outer(x[:, 0], [-4, 4])), x))
learners, stream = [delta_rule, "baseline", "incl_noee", "ridge"], pj.Stream(base, x, y, 100, 1000)
table = pj.study(learners, [stream], seeds=3, sweep={"rate": [0.003, 0.1]})
print(table.pivot_table(["avg_acc", "recovery_batches"], ["rate", "method"]).round(1))
