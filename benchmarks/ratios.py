"""Time patching-jax, Keras and PyTorch in turn on the same work. Start it as benchmarks/run.sh.

Writes ratios.csv (ours against the fastest peer), timings.csv (every program) and config.json.
Each peer runs plain and compiled, and the faster of the two also with its networks shared.
"""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from absl import flags

from benchmarks import timer, with_jax, work
from patching_jax.cli import command
from patching_jax.core.errors import InputError, check_choice
from patching_jax.datasets import datasets
from patching_jax.datasets.images import ImageSet
from patching_jax.datasets.stream import Views, render
from patching_jax.report import outputs, printed
from patching_jax.storage import atomic
from patching_jax.studies import feeds

# The name in the results, and the name that the programs know.
WORKS = {
    "stream_cnn": "stream_cnn",
    "stream_fc": "stream_fc",
    "train_fc": "train_fc",
    "train_cnn": "train_cnn",
    "train_resnet": "train_resnet",
    "architectures": "architectures_fc",
}
PEERS = ("keras", "torch")
CHUNKS = 10
# Training is timed on five slices after the first; the ResNet's 50 steps are cut into those five.
TRAINING_SLICES = 6
STEPS_PER_SLICE = {"fc": 50, "cnn": 50, "resnet": 10}
# Programs start from different random weights, so their accuracies agree only this closely.
TOLERANCE = {"stream": 2.5, "architectures": 2.0, "train": 5.0, "train_resnet": 15.0}
# A compiled peer is stopped after twice the time of the plain one, and so many seconds to compile.
COMPILE_SECONDS = 120


def define(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    text("data_dir", None, "The folder with MNIST's files; without it, they are downloaded.")
    text("out", "out/benchmark", "The folder for the results.")
    text("peer_python", sys.executable, "A Python that has the peers.")
    flags.DEFINE_list("work", list(WORKS), "What to time.", flag_values=values)
    flags.DEFINE_list("peers", list(PEERS), "Whom to time it against.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    for name in values.work:
        check_choice("work", name, WORKS)
    for peer in values.peers:
        check_choice("peer", peer, PEERS)
    out = command.output_directory(values.out)
    mnist, ratios, timings = datasets.load("mnist", values.data_dir), [], []
    for name in values.work:
        data = _inputs(WORKS[name], mnist)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "data.npz"
            data.save(path)
            measured = {"jax": _time(sys.executable, "benchmarks.with_jax", WORKS[name], path)}
            for peer in values.peers:
                measured |= _time_peer(values.peer_python, peer, WORKS[name], path)
        timings += [_timing(name, program, measured) for program in measured]
        ratios.append(_ratio(name, measured))
        for file, table in {"timings": timings, "ratios": ratios}.items():
            atomic.write(out / f"{file}.csv", outputs.to_csv(pd.DataFrame(table)))

    for table in (timings, ratios):
        print(f"\n{pd.DataFrame(table).round(2).to_string(index=False)}")
    atomic.write(out / "config.json", json.dumps(outputs.versions(), indent=2) + "\n")
    for row in timings:
        if row["accuracy_gap"] > TOLERANCE.get(row["work"], TOLERANCE[row["work"].split("_")[0]]):
            raise InputError(f"{row['program']} and ours disagree in accuracy on {row['work']}.")


def _inputs(name: str, mnist: ImageSet) -> work.Data:
    """Slices of the base's training rows, or the first chunks after the flip with a base."""
    kind, base = name.split("_")
    # One epoch gives a base whose errors after the flip are like those of a fully trained one.
    feed = feeds.Images(feeds.Drift("flip", base, epochs=1), mnist)
    layout, training, batches, _ = feed.stream(0)
    weights = []
    if kind == "train":
        shape = (TRAINING_SLICES, STEPS_PER_SLICE[base] * work.MINIBATCH)
        rows = Views(*(part[: np.prod(shape)] for part in training))
    else:
        shape = (CHUNKS, layout.batch_size)
        rows = Views(*(part[layout.drift_batch :][:CHUNKS].ravel() for part in batches))
        params = feed.trained_base(0).variables["params"]
        layers = with_jax.weighted_layers(base)
        weights = [
            np.asarray(params[layer][part]) for layer in layers for part in ("kernel", "bias")
        ]
    x = np.asarray(render(mnist.images, rows, rotates=False)).reshape(*shape, 28, 28, 1)
    widths = list(printed.table("architectures").patch_architecture)
    return work.Data(x, rows.label.reshape(shape), weights, widths)


def _time_peer(python: str, peer: str, name: str, data: Path) -> dict[str, dict]:
    """A peer's measurements by program: `torch`, `torch_compiled`, `torch_shared` and so on."""
    time = functools.partial(_time, python, f"benchmarks.peers.with_{peer}")
    measured = {"": time(name, data)}
    try:
        limit = 2 * sum(measured[""]["seconds"]) + COMPILE_SECONDS
        measured["_compiled"] = time(f"{name}_compiled", data, limit)
    except subprocess.TimeoutExpired as stopped:
        print(f"Stopped after {stopped.timeout:.0f} s.")
    if name.startswith("stream"):
        faster = min(measured, key=lambda mode: np.median(measured[mode]["seconds"][1:]))
        measured[f"{faster}_shared"] = time(f"{name}{faster}_shared", data)
    return {peer + mode: figures for mode, figures in measured.items()}


def _time(python: str, module: str, name: str, data: Path, limit: float | None = None) -> dict:
    print(f"{name}: {module}", flush=True)
    arguments = [python, "-m", module, f"--work={name}", f"--data={data}"]
    done = subprocess.run(
        arguments, capture_output=True, text=True, cwd=timer.ROOT, check=False, timeout=limit
    )
    if done.returncode:
        raise InputError(f"{module} failed on {name}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def _timing(name: str, program: str, measured: dict[str, dict]) -> dict:
    own, ours = measured[program], measured["jax"]["accuracies"]
    first, *later = own["seconds"]
    return {
        "work": name,
        "program": program,
        "seconds_per_slice": np.median(later),
        "set_up_and_compile_seconds": first - np.median(later),
        "total_seconds": sum(own["seconds"]),
        "peak_mb": round(own["peak_mb"]),
        "accuracy": np.mean(list(own["accuracies"].values())),
        "accuracy_gap": max(abs(own["accuracies"][method] - ours[method]) for method in ours),
    }


def _ratio(name: str, measured: dict[str, dict]) -> dict:
    """Slice by slice, the fastest peer's time over ours; apart, that with equal sharing."""
    seconds = {program: np.array(own["seconds"]) for program, own in measured.items()}
    ours = seconds.pop("jax")
    by_slice = {peer: theirs[1:] / ours[1:] for peer, theirs in seconds.items()}
    ranked = sorted(seconds, key=lambda peer: np.median(by_slice[peer]))
    plain = [peer for peer in ranked if not peer.endswith("shared")]
    return {
        "work": name,
        "speedup": np.median(by_slice[plain[0]]),
        "lowest": by_slice[plain[0]].min(),
        "highest": by_slice[plain[0]].max(),
        "peer": plain[0],
        "with_compilation": min(seconds[peer].sum() for peer in plain) / ours.sum(),
        "equal_sharing": np.median(by_slice[ranked[0]]),
        "equal_sharing_peer": ranked[0],
    }


if __name__ == "__main__":
    command.launch(define, run, __doc__, name="benchmarks/run.sh")
