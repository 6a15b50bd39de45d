"""The benchmark's work in Keras 3 on TensorFlow, with or without `jit_compile`."""

import itertools
import os

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np
from keras import layers

from benchmarks import work
from benchmarks.peers import methods


class Model:
    """A compiled Keras model. `train_on_batch` spares each short pass the set-up of `fit`."""

    compiled = False

    def __init__(self, network: keras.Model) -> None:
        self.network = network
        self.rng = np.random.default_rng(0)
        network.compile(keras.optimizers.Adam(1e-3), cross_entropy(), jit_compile=self.compiled)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.network.predict_on_batch(x).argmax(-1)

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        order = self.rng.permutation(len(x))
        for first in range(0, len(x), work.MINIBATCH):
            rows = order[first : first + work.MINIBATCH]
            weights = None
            if self.compiled:  # XLA compiles for each size, so a short minibatch is padded.
                weights = np.float32(np.arange(work.MINIBATCH) < len(rows))
                rows, weights = np.resize(rows, work.MINIBATCH), weights / weights.mean()
            self.network.train_on_batch(x[rows], y[rows], weights)


def cross_entropy() -> keras.Loss:
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def stack(shape: tuple[int, ...], parts: list[keras.Layer]) -> keras.Model:
    return keras.Sequential([keras.Input(shape), *parts])


def dense(*widths: int) -> list[keras.Layer]:
    return [layers.Dense(width, activation="relu") for width in widths]


def halves(name: str) -> tuple[list[keras.Layer], list[keras.Layer]]:
    """The layers of the base up to its engagement layer, and after it."""
    output = [layers.Dropout(0.5), layers.Dense(work.CLASSES)]
    if name == "fc":
        front = [layers.Flatten(), layers.Dropout(0.2), *dense(2048)]
        return front, [*dense(1024, 1024, 512, 128), *output]
    convolutions = [layers.Conv2D(filters, 3, activation="relu") for filters in (32, 64)]
    front = [*convolutions, layers.MaxPooling2D(2), layers.Flatten()]
    return front, [layers.Dropout(0.25), *dense(128), *output]


def resnet() -> keras.Model:
    def normed(x: keras.KerasTensor, filters: int, size: int, stride: int = 1) -> keras.KerasTensor:
        x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
        return layers.BatchNormalization(momentum=0.9)(x)

    images = keras.Input((28, 28, 1))
    x = layers.ReLU()(normed(layers.Dropout(0.2)(images), 64, 5, 2))
    for stage, depth in enumerate((3, 4, 5)):
        for block in range(depth):
            inner, stride = 64 << stage, 2 if stage and not block else 1
            y = layers.ReLU()(normed(x, inner, 1, stride))
            y = normed(layers.ReLU()(normed(y, inner, 3)), 4 * inner, 1)
            x = layers.ReLU()(y + (x if block else normed(x, 4 * inner, 1, stride)))
    x = layers.Dropout(0.5)(layers.Flatten()(layers.AveragePooling2D(2)(x)))
    return keras.Model(images, layers.Dense(work.CLASSES)(x))


def training(name: str) -> methods.Step:
    network = (
        resnet() if name == "resnet" else stack((28, 28, 1), [*itertools.chain(*halves(name))])
    )
    optimizer = keras.optimizers.Adadelta(1.0)
    network.compile(optimizer, cross_entropy(), metrics=["accuracy"], jit_compile=Model.compiled)

    def step(x: np.ndarray, y: np.ndarray) -> dict[str, float]:
        return {"training": network.fit(x, y, work.MINIBATCH, verbose=0).history["accuracy"][0]}

    return step


def set_up(name: str, data: work.Data) -> work.Step:
    keras.utils.set_random_seed(0)
    kind, base, *options = name.split("_")
    Model.compiled = "compiled" in options
    step = training(base) if kind == "train" else stream(kind, base, data, "shared" in options)
    return lambda x, y: step(x.astype(np.float32) / 255, y.astype(np.int64))


def stream(kind: str, base: str, data: work.Data, shared: bool) -> methods.Step:
    def trained() -> tuple[keras.Model, keras.Model]:
        front, back = halves(base)
        first = stack((28, 28, 1), front)
        second = stack(first.output_shape[1:], back)
        first.set_weights(data.weights[: len(first.weights)])
        second.set_weights(data.weights[len(first.weights) :])
        return first, second

    front, back = trained()
    frozen = keras.Model(front.inputs[0], [front.outputs[0], back(front.outputs[0])])
    width = front.output_shape[1:]

    def encode(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, logits = frozen.predict_on_batch(x)
        return features, logits.argmax(-1)

    def patch(outputs: int, hidden: str = "512") -> Model:
        middle = dense(*map(int, hidden.split("x")))
        return Model(
            stack(
                width, [layers.Dropout(0.25), *middle, layers.Dropout(0.5), layers.Dense(outputs)]
            )
        )

    if kind == "architectures":
        return methods.architectures(encode, {w: patch(work.CLASSES, w) for w in data.widths})
    freezing, whole = Model(trained()[1]), Model(stack((28, 28, 1), list(trained())))
    return methods.ten_methods(encode, patch, freezing, whole, shared)


if __name__ == "__main__":
    work.main(set_up)
