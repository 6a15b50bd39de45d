"""How far an export's probabilities lie from the Patcher's, on real rows that neither has seen.

    python -m venv serving && serving/bin/pip install onnxruntime
    python -m benchmarks.export_agreement --data_dir=../shared/data --python=serving/bin/python

Each model is exported before a patch, with one, and after a new class, and is given no row for its
check. It needs the extras `hub`, `onnx` and `transformers`.
"""

import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from absl import app, flags
from PIL import Image
from sklearn.linear_model import LogisticRegression

import patching_jax as pj
from patching_jax.cli.main import main as verb

DATA_DIR = flags.DEFINE_string("data_dir", None, "With streams/, pacs/ and text/.", required=True)
PYTHON = flags.DEFINE_string("python", None, "One with onnxruntime and no JAX.", required=True)
MODELS = flags.DEFINE_list("models", ["table", "images", "text"], "Which to run.")

SERVER = """
import importlib.util, numpy as np, onnxruntime
assert not importlib.util.find_spec("jax")
session = onnxruntime.InferenceSession("repair.onnx")
np.save("served.npy", session.run(["probabilities"], dict(np.load("feed.npz")))[0])
"""


class Task(NamedTuple):
    """A new patcher, labels that make it patch and that add a class, and rows with their feed."""

    patcher: pj.Patcher
    lessons: list[tuple[Any, Any]]
    x: Any
    feed: dict[str, np.ndarray]


def table(data: Path, folder: Path) -> Task:
    """The base that `repair` trains. Later rows have other stations, and their labels swapped."""
    x = pd.read_csv(data / "streams/rain_australia.csv.gz")
    x[:500].to_csv(folder / "start.csv", index=False)
    files = [f"--{flag}={folder}/start.csv" for flag in ("train", "stream")]
    verb(["repair", *files, "--method=ridge", f"--out={folder}"])
    trained = pj.Patcher.load(folder / "state.safetensors")
    y = x.pop("class").map({"Yes": "No", "No": "Yes"})
    y[(x.WindGustSpeed > 60) & (x.index >= 19_000)] = "Gale"
    lessons = [(x[rows], y[rows]) for rows in (slice(18_000, 19_000), slice(19_000, 20_000))]
    x = x[20_000:25_000]
    feed = {
        name: cells.to_numpy("f") if cells.dtype.kind == "f" else cells.fillna("").to_numpy(str)
        for name, cells in x.items()
    }
    patcher = pj.Patcher(trained.base, trained.classes_, columns=trained.columns)
    return Task(patcher, lessons, x, {name: cells[:, None] for name, cells in feed.items()})


def images(data: Path, folder: Path) -> Task:
    """ResNet-18 with a head for photos of six classes, on sketches of those and of a seventh."""

    def read(domain: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        with zipfile.ZipFile(data / f"pacs/{domain}.zip") as archive:
            names = sorted(name for name in archive.namelist() if name.endswith((".jpg", ".png")))
            names = np.random.default_rng(0).permutation(names)[:count].tolist()
            pixels = [Image.open(archive.open(n)).convert("RGB").resize((96, 96)) for n in names]
        return np.stack(pixels) / np.float32(255), np.array([Path(n).parent.name for n in names])

    x, y = read("photo", 256)
    known = y != "person"
    head = LogisticRegression().fit(pj.resnet18(layer="pool").encode(x[known])[0], y[known])
    patcher = pj.Patcher(pj.resnet18((head.coef_.T, head.intercept_), "pool"), head.classes_)
    x, y = read("sketch", 768)
    patcher.partial_fit(x[:1], patcher.predict(x[:1]))  # It learns the shape of a row.
    first = np.flatnonzero(y[:384] != "person")
    lessons = [(x[first], y[first]), (x[384:512], y[384:512])]
    return Task(patcher, lessons, x[512:], {"rows": x[512:]})


def text(data: Path, folder: Path) -> Task:
    """A sentiment model on financial news: its two classes, swapped, and then `NEUTRAL`."""
    import torch
    import transformers

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    news = pd.read_csv(data / "text/financial_phrasebank.csv.gz").sample(frac=1, random_state=0)
    swapped = {"positive": "NEGATIVE", "negative": "POSITIVE", "neutral": "NEUTRAL"}
    x, y = news["text"].to_numpy(object), news["class"].map(swapped).to_numpy(object)
    first = 256 + np.flatnonzero(y[256:] != "NEUTRAL")[:128]
    lessons = [(x[first], y[first]), (x[-128:], y[-128:])]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer, outputs = transformers.AutoTokenizer.from_pretrained(name), []
    for start in range(0, 256, 8):  # As a server would, in batches of its own.
        tokens = tokenizer(list(x[start : start + 8]), padding=True, return_tensors="pt")
        with torch.inference_mode():
            result, mask = model(**tokens, output_hidden_states=True), tokens.attention_mask
        features = (result.hidden_states[6] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        outputs.append((features.numpy(), result.logits.softmax(1).numpy()))
    features, probs = map(np.concatenate, zip(*outputs, strict=True))
    patcher = pj.Patcher(pj.from_transformers(model, tokenizer, "hidden_6"))
    return Task(patcher, lessons, x[:256], {"features": features, "base_probabilities": probs})


def main(_: list[str]) -> None:
    for make in (model for model in (table, images, text) if model.__name__ in MODELS.value):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            patcher, lessons, x, feed = make(Path(DATA_DIR.value), folder)
            np.savez(folder / "feed.npz", **feed)
            for lesson in [None, *lessons]:
                if lesson:
                    patcher.partial_fit(*lesson)
                written = patcher.export(folder / "repair.onnx", stored_rows=True)
                python = Path(PYTHON.value).absolute()
                subprocess.run([python, "-c", SERVER], cwd=folder, check=True)
                errors = np.abs(np.load(folder / "served.npy") - patcher.predict_proba(x)).max(1)
                print(
                    f"{make.__name__}: patched={written.patched}, {len(patcher.classes_)} classes, "
                    f"{written.size / 1e6:.1f} MB; of {len(errors)} rows, {np.sum(errors > 1e-4)} "
                    f"beyond 1e-4; median {np.median(errors):.0e}, largest {errors.max():.0e}",
                    flush=True,
                )


if __name__ == "__main__":
    app.run(main)
