"""Where a trial's batches come from: a drift of images under a trained base, or a `Stream`.

A feed has the stream's `layout`, the `drift_batch` from which learners are told of a drift, and a
`blank_base` whose weights may be zeros. Its arrays reach a compiled loop as `data`: the union of
what all runs read (`shared`) and of what only those of one seed do (`own`).
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from patching_jax.core import backend, padding, validation
from patching_jax.core.errors import InputError, check_choice
from patching_jax.core.learner import Inputs
from patching_jax.datasets import scenarios
from patching_jax.datasets.images import ImageSet
from patching_jax.datasets.stream import Layout, Stream, Views, render
from patching_jax.networks import architectures, pretraining
from patching_jax.networks.network import FrozenBase, taps
from patching_jax.studies import prequential, streams

Data = dict[str, Any]
NO_DRIFT = 2**31 - 1
_BASES_AT_ONCE = 10


@dataclasses.dataclass(frozen=True)
class Drift:
    """A drift of images, and the base that meets it.

    Attributes:
        scenario: Its name; it, `chunks`, `known_classes` and `held_out` go to `scenarios.build`.
        base: The architecture.
        layer: The engagement layer; by default the paper's.
        base_seed: If set, all seeds share the base trained with this one.
        epochs: For training the base; by default the paper's.
        dtype: What the networks compute in.
    """

    scenario: str = "flip"
    base: str = "fc"
    layer: str | None = None
    base_seed: int | None = None
    epochs: int | None = None
    dtype: str = "float32"
    chunks: int = 100
    known_classes: int | None = None
    held_out: int = 0


class Rows:
    """A `Stream`, with its own change points or others. Its base has already run."""

    def __init__(self, stream: streams.Stream, changes: Sequence[int] = ()) -> None:
        changes = tuple(changes) or streams.change_points(stream.change_point)
        concepts = tuple(map(str, range(len(changes) + 1)))
        classes = stream.batches[0].base_probs.shape[-1]
        self.layout = Layout(classes, 0, changes, concepts, stream.batch_size)
        self._stream, self.blank_base = stream, stream.base
        self.drift_batch = self.layout.drift_batch or 0

    def shared(self, seeds: Sequence[int], raw: bool) -> Data:
        """With `raw`, a learner needs the rows themselves."""
        inputs, labels = self._stream.batches
        if raw and inputs.raw is None:
            raise InputError("A learner needs the raw rows, which must then be numbers.")
        return {"batches": (inputs if raw else inputs._replace(raw=None), labels)}

    def own(self, seed: int) -> Data:
        return {}

    def blank_data(self) -> Data:
        """`data` that is good for tracing, and costs no training."""
        return {"batches": self._stream.batches}

    def batch(self, data: Data, time: Any, part: str = "batches") -> tuple[Inputs, jax.Array]:
        """A batch's inputs, and its labels `[n]`."""
        inputs, labels = jax.tree.map(lambda leaf: leaf[time], data[part])
        return prequential.as_inputs(inputs.raw, inputs.features, inputs.base_probs), labels

    def labels(self, seed: int) -> np.ndarray:
        """`[batches, n]`, and -1 for padding."""
        return self._stream.batches[1]

    def rows(self, seed: int, as_given: bool) -> Callable[[np.ndarray], Any]:
        """For guests: the rows at some indices, as a table of numbers unless `as_given`."""
        x = validation.as_rows(self._stream.x) if as_given else self._stream.numbers
        return lambda rows: getattr(x, "iloc", x)[rows]


class Images:
    """As `Rows`, for a scenario. Its rows are rendered and encoded a batch at a time."""

    def __init__(self, drift: Drift, data: ImageSet) -> None:
        self._drift, self._data = drift, data
        self.stream: Callable[[int], Stream] = functools.lru_cache(maxsize=1)(
            functools.partial(
                scenarios.build,
                drift.scenario,
                data,
                base_seed=drift.base_seed,
                chunks=drift.chunks,
                known_classes=drift.known_classes,
                held_out=drift.held_out,
            )
        )
        self.layout = layout = self.stream(0).layout
        self.drift_batch = NO_DRIFT if layout.drift_batch is None else layout.drift_batch
        design = architectures.architecture(drift.base, data.family)
        network = design.network(layout.classes, drift.dtype)
        layer, self._epochs = drift.layer or design.layer, drift.epochs or design.epochs
        check_choice(f"layer of the {drift.base} base", layer, taps(network))
        try:
            shapes = jax.eval_shape(network.init, jax.random.key(0), data.images[:1])
        except (ZeroDivisionError, ValueError) as error:
            height, width = data.images.shape[1:3]
            raise InputError(
                f"Images of {height} by {width} are too small for the {drift.base} base. "
                "Use --base=fc."
            ) from error
        zeros = jax.tree.map(lambda s: np.broadcast_to(np.zeros((), s.dtype), s.shape), shapes)
        self.blank_base = FrozenBase(zeros, network, layer, data.images.shape[1:])

    def trained_base(self, seed: int) -> FrozenBase:
        """The base of `seed`, trained now or taken from the cache."""
        x, labels, _ = self._training(seed)
        variables = pretraining.cached(self.blank_base.network, x, labels, self._epochs, seed)
        return dataclasses.replace(self.blank_base, variables=variables)

    def shared(self, seeds: Sequence[int], raw: bool) -> Data:
        if self._drift.base_seed is not None:
            return {"images": self._data.images, "base": self.trained_base(self._drift.base_seed)}
        if not backend.on_cpu() and jax.process_count() == 1:  # A host trains only its own bases.
            for group in padding.pieces(len(seeds), _BASES_AT_ONCE):
                runs = [self._training(seed) for seed in seeds[group]]
                pretraining.cache_together(self.blank_base.network, runs, self._epochs)
        return {"images": self._data.images}

    def own(self, seed: int) -> Data:
        views = {"batches": self.stream(seed).batches, "probes": self.stream(seed).probes}
        return views | ({"base": self.trained_base(seed)} if self._drift.base_seed is None else {})

    def blank_data(self) -> Data:
        batches = self.stream(0).batches
        return {"images": self._data.images, "base": self.blank_base, "batches": batches}

    def batch(self, data: Data, time: Any, part: str = "batches") -> tuple[Inputs, jax.Array]:
        rows = jax.tree.map(lambda views: views[time], data[part])
        x = render(data["images"], rows, self.layout.rotates)
        return prequential.as_inputs(x, *data["base"].encode(x)), rows.label

    def labels(self, seed: int) -> np.ndarray:
        return self.stream(seed).batches.label

    def rows(self, seed: int, as_given: bool) -> Callable[[np.ndarray], Any]:
        views = self.stream(seed).batches

        def take(rows: np.ndarray) -> np.ndarray:
            chosen = Views(*(part.ravel()[rows] for part in views))
            pixels = np.asarray(render(self._data.images, chosen, self.layout.rotates))
            return pixels.reshape(len(rows), -1) / 255

        return take

    def _training(self, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
        rows = self.stream(seed).training
        return self._data.images[rows.image], rows.label, seed


Feed = Rows | Images
