"""What `Patcher.predict` costs, as a multiple of the model alone.

    python -m benchmarks.predict_latency --models=tables,cnn

All calls are timed in turn. A Patcher without labels takes the path of any that has no patch. The
paper's MNIST CNN is also timed with a patch, against the fastest of three ways to run it alone. Its
time does not depend on values, so it is untrained and its images are synthetic.
"""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from absl import app, flags, logging

import patching_jax as pj
from benchmarks import timer
from patching_jax.core import backend
from patching_jax.networks import architectures

REPEATS = flags.DEFINE_integer("repeats", 20, "Timings of each call.", lower_bound=1)
MODELS = flags.DEFINE_list("models", ["tables", "cnn"], "Which to time.")
CLOCK = flags.DEFINE_enum("clock", "wall", ["wall", "cpu"], "CPU time suits a busy machine.")

ROWS, CLASSES, BLOCK_ROWS = 1000, 10, 125

# A name, rows, the ways to run the model alone, and the patchers.
Case = tuple[str, Any, list[Callable[[Any], Any]], dict[str, pj.Patcher]]


def cnn(_: Path) -> Iterator[Case]:
    """On noisy copies of one pattern for each class."""
    rng = np.random.default_rng(0)
    patterns, y = rng.random((CLASSES, 28, 28, 1)), rng.integers(CLASSES, size=ROWS)
    x = (patterns[y] + rng.normal(0, 0.1, (ROWS, 28, 28, 1))).astype(np.float32)
    network = architectures.architecture("cnn").network(CLASSES)
    variables = jax.jit(network.init)(jax.random.key(0), x[:1])

    def classify(variables: dict, rows: jax.Array) -> jax.Array:
        return network.apply(variables, rows).argmax(1)

    def in_blocks(run: Callable, size: int, rows: np.ndarray) -> np.ndarray:
        return np.hstack([run(variables, rows[i : i + size]) for i in range(0, len(rows), size)])

    plain, tuned = jax.jit(classify), backend.jit(classify)
    ways = [(plain, ROWS), (tuned, ROWS), (tuned, BLOCK_ROWS)]
    base = pj.from_flax(network, variables, layer="pool1")
    patchers = {"no patch": pj.Patcher(base), "patched": pj.Patcher(base).partial_fit(x, y)}
    if not patchers["patched"].status().patched:
        raise RuntimeError("The patcher is not in the state that is to be timed.")
    for rows in (x, x[:1]):
        yield "CNN in Flax", rows, [functools.partial(in_blocks, *way) for way in ways], patchers


def tables(folder: Path) -> Iterator[Case]:
    """Models of other frameworks, on 20 numbers."""
    import lightgbm
    import skl2onnx
    import torch
    from sklearn import compose, datasets, ensemble, linear_model, pipeline, preprocessing

    from patching_jax.bases import onnx_session

    def case(name: str, alone: Callable, base: Any, rows: Any) -> Case:
        if not np.array_equal(alone(rows), (patcher := pj.Patcher(base)).predict(rows)):
            raise RuntimeError(f"The Patcher does not answer as the {name} does.")
        return name, rows, [alone], {"no patch": patcher}

    x, y = datasets.make_classification(ROWS, 20, n_informative=8, n_classes=3, random_state=0)
    x = x.astype(np.float32)
    frame = pd.DataFrame(x).add_prefix("x").assign(shop=pd.Categorical(np.resize([*"abcde"], ROWS)))
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["shop"]), remainder=preprocessing.StandardScaler()
    )
    linear, forest = linear_model.LogisticRegression, ensemble.RandomForestClassifier
    models = {
        "logistic regression": (linear(), x),
        "random forest": (forest(random_state=0), x),
        "pipeline on a frame": (pipeline.make_pipeline(columns, linear()), frame),
        "LightGBM on a frame": (lightgbm.LGBMClassifier(verbose=-1), frame),
    }
    for name, (model, rows) in models.items():
        yield case(name, model.fit(rows, y).predict, pj.from_sklearn(model), rows)
    for name in ("logistic regression", "random forest"):
        path = folder / f"{name}.onnx"
        graph = skl2onnx.to_onnx(models[name][0], x[:1], options={"zipmap": False})
        path.write_bytes(graph.SerializeToString())
        run = onnx_session.start(path).run  # Without spinning threads, which slow the next call.
        yield case(f"ONNX {name}", lambda x, run=run: run(None, {"X": x})[0], pj.from_onnx(path), x)
    nn = torch.nn
    hidden = [nn.Linear(20, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
    network = nn.Sequential(*hidden, nn.Linear(256, 3)).eval()

    @torch.inference_mode()
    def classify(rows: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(rows)).argmax(1).numpy()

    yield case("PyTorch perceptron", classify, pj.from_torch(network), x)


def measure(name: str, rows: Any, alone: list[Callable], patchers: dict) -> Iterator[dict]:
    """The median times, and the quartiles of each patcher's ratio to the model, round by round."""
    calls = {f"way {i}": way for i, way in enumerate(alone)}
    calls |= {state: patcher.predict for state, patcher in patchers.items()}
    costs = timer.in_turn({k: functools.partial(v, rows) for k, v in calls.items()}, REPEATS.value)
    field = "seconds" if CLOCK.value == "wall" else "cpu_seconds"
    times = 1000 * pd.DataFrame({call: pd.DataFrame(own)[field] for call, own in costs.items()})
    fastest = times[times.iloc[:, : len(alone)].median().idxmin()]
    for state in patchers:
        medians = {"model ms": fastest.median(), "Patcher ms": times[state].median()}
        ratios = (times[state] / fastest).quantile([0.25, 0.5, 0.75]).rename("ratio {:.0%}".format)
        yield {"model": name, "rows": len(rows), "state": state, **medians, **ratios}


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        kinds = (kind(Path(folder)) for kind in (tables, cnn) if kind.__name__ in MODELS.value)
        results = [row for cases in kinds for case in cases for row in measure(*case)]
    print(pd.DataFrame(results).round(2).to_string(index=False))


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
