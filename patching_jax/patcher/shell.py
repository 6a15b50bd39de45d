"""`Patcher`: a frozen classifier and the patches that repair it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from patching_jax import padding, validation
from patching_jax.bases import encoding
from patching_jax.bases.encoding import Encoded
from patching_jax.bases.protocol import Base, as_base
from patching_jax.classes import Label, check_classes, check_labels, check_some_labels, to_slots
from patching_jax.errors import InputError, check_choice
from patching_jax.methods import FOR_PATCHER
from patching_jax.patcher import file as patcher_file
from patching_jax.patcher import querying
from patching_jax.patcher import state as patcher_state
from patching_jax.patcher.candidates import UPDATE_ROWS, Runner
from patching_jax.patcher.history import Event, Status
from patching_jax.patcher.state import Answers, PatcherState
from patching_jax.storage.state import Origin
from patching_jax.validation import Layout, Rows


class Patcher:
    """Repairs a trained classifier as labels arrive, and never changes it.

    Rows are NumPy arrays, JAX arrays or data frames `[n, ...]`; labels are text or whole numbers.
    Bad input raises a `ValueError`. A call that raises or is interrupted changes nothing.

    Args:
        base: What `from_flax`, `from_function`, `from_onnx` or `resnet18` returns.
        classes: The names of the base's outputs, in order. By default 0, 1, 2 and so on.
        method: `"auto"`, `"ridge"`, or a variant of the paper's such as `"incl_noee"`.
        seed: Fixes every random choice.
        columns: The columns to take from data frames, in the base's order. By default those that
            the base names, or else those of the first frame that is learned from.

    Attributes:
        base: The base.
        extra: JSON values of your own, which are saved and loaded with the state.
    """

    def __init__(
        self,
        base: Base,
        classes: Sequence[Any] | None = None,
        method: str = "auto",
        seed: int = 0,
        columns: Sequence[str] | None = None,
    ) -> None:
        wrapped = as_base(base)
        check_choice("method", method, FOR_PATCHER)
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**31:
            raise InputError(f"The seed must be a whole number from 0 to 2**31 - 1, not {seed!r}.")
        names = () if classes is None else check_classes(classes)
        columns = wrapped.columns if columns is None else columns
        layout = Layout()
        if columns is not None:
            layout = Layout((len(columns),), validation.check_columns(columns))
        self.base = base
        self.extra: dict[str, Any] = {}
        self._state = PatcherState(Runner.new(method, int(seed)), layout, names, len(names))
        self._origin: Origin | None = None

    def __repr__(self) -> str:
        status = self.status()
        return f"<Patcher {self.method}: {status.rows:,} labelled rows, patched={status.patched}>"

    @property
    def method(self) -> str:
        """The method's name."""
        return self._state.runner.method

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns taken from data frames, once they are known."""
        return self._state.layout.columns

    @property
    def classes_(self) -> np.ndarray:
        """The class of each column of `predict_proba`. New classes are appended as they come."""
        if not self._state.classes:
            raise AttributeError("classes_ is unknown until partial_fit, unless classes is given.")
        return np.array(self._state.classes)

    @property
    def events_(self) -> tuple[Event, ...]:
        """What has happened, in the order in which it was found."""
        return self._state.events

    def status(self) -> Status:
        """The accuracy beside the base's, the active concept and the engagement layer."""
        candidate, tally = self._state.leader, self._state.tally
        if candidate is None:
            return tally.status(False, 0, as_base(self.base).layer)
        return tally.status(candidate.patched, candidate.concept, candidate.layer)

    def predict_proba(self, x: Any) -> np.ndarray:
        """Probabilities `[n, len(classes_)]`."""
        return self._answer(x)[0]

    def predict(self, x: Any) -> np.ndarray:
        """The likeliest class `[n]` of each row."""
        probs = self.predict_proba(x)
        names = np.array(self._state.classes or range(probs.shape[1]))
        return names[probs.argmax(1)] if len(probs) else names[:0]

    def score(self, x: Any, y: Any) -> float:
        """The share of the rows that are predicted as labelled. Nothing is learned."""
        predicted = self.predict(x).tolist()
        labels = check_labels(y, len(predicted))
        if not labels:
            raise InputError("There are no rows to score.")
        slots, _ = to_slots([*predicted, *labels], (), limit=2 * len(labels))
        return float(np.mean(slots[: len(labels)] == slots[len(labels) :]))

    def partial_fit(self, x: Any, y: Any, classes: Sequence[Any] | None = None) -> Self:
        """Learns from rows in stream order. Unknown `classes` are appended ahead of their rows."""
        self._follow(x, y, None, () if classes is None else check_classes(classes))
        return self

    def predict_then_fit(self, x: Any, y: Any, labelled: Any = None) -> Answers:
        """`predict_proba` and then `partial_fit`, for one pass of the base.

        Args:
            x: The rows.
            y: Their labels.
            labelled: `[n]` bool, the rows to learn from. The labels of the others are ignored.

        Returns:
            The patcher's probabilities and the base's, each `[n, c]` for the classes known before.
        """
        return self._follow(x, y, labelled, ())

    def query(self, x: Any, budget: int) -> np.ndarray:
        """The indices of the `budget` rows most worth labelling, the best first."""
        state = self._state
        rows, _ = validation.check_rows(x, state.layout)
        budget = validation.check_budget(budget, len(rows))
        if budget == 0:
            return np.zeros(0, np.intp)
        candidate = state.leader
        layer = candidate.layer if candidate else encoding.candidates(self.base, rows)[0]
        # After a drift the base is confidently wrong, so only a patch's doubt counts.
        patched = candidate is not None and candidate.patched
        weights = querying.doubt(self.predict_proba(rows)) if patched else np.ones(len(rows), "f")

        def features_of(indices: np.ndarray) -> np.ndarray:
            return encoding.encode(self.base, encoding.take(rows, indices), [layer]).features[layer]

        return querying.choose(weights, features_of, budget)

    def rollback(self) -> Self:
        """Drops every patch, and answers as the base does. Later labels start afresh."""
        self._state = patcher_state.roll_back(self._state)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole state to one file, atomically. A second writer is refused."""
        self._origin = patcher_file.save(
            Path(path), self._origin, self._state, as_base(self.base), self.extra
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], base: Base | None = None) -> Self:
        """The patcher saved at `path`, on its own `base`, unless the state holds that too."""
        loaded = patcher_file.load(Path(path), None if base is None else as_base(base))
        base = loaded.base if base is None else base
        patcher = cls(cls._missing_base(Path(path), loaded.state) if base is None else base)
        patcher._state, patcher.extra, patcher._origin = loaded.state, loaded.extra, loaded.origin
        return patcher

    @staticmethod
    def _missing_base(path: Path, state: PatcherState) -> Base:
        raise InputError(f"{path} does not hold its base. Give the model that it was made for.")

    def _encode(self, rows: Rows, layers: Sequence[str]) -> Iterator[tuple[slice, Encoded]]:
        for piece in padding.pieces(len(rows), UPDATE_ROWS):
            yield piece, encoding.encode(self.base, encoding.take(rows, piece), layers)

    def _answer(self, x: Any) -> Answers:
        """The patcher's probabilities and the base's, each `[n, c]`."""
        state = self._state
        rows, _ = validation.check_rows(x, state.layout)
        layers = [state.leader.layer] if state.leader and state.leader.patched else []
        answers = [_named(state, part).answers(part) for _, part in self._encode(rows, layers)]
        return _joined(answers, len(state.classes))

    def _follow(self, x: Any, y: Any, labelled: Any, announced: Sequence[Label]) -> Answers:
        """Answers every row from the state as it is, and replaces the state only at the end."""
        before = after = self._state
        rows, layout = validation.check_rows(x, before.layout)
        mask, labels = check_some_labels(y, labelled, len(rows))
        layers = [candidate.layer for candidate in before.candidates]
        if labels and not layers:
            layers = list(encoding.candidates(self.base, rows))
        answers = []
        slots = np.zeros(len(rows), np.int32)
        for piece, encoded in self._encode(rows, layers):
            before = _named(before, encoded)
            if labels and piece.start == 0:
                _, classes = to_slots(announced, before.classes)
                slots[mask], classes = to_slots(labels, classes)
                after = patcher_state.add_classes(before._replace(layout=layout), classes, labels)
            answers.append(before.answers(encoded))
            if (chosen := mask[piece]).any():
                given = answers[-1][0].argmax(1)[chosen]
                after = patcher_state.learn(
                    after, encoded.part(chosen), slots[piece][chosen], given
                )
        self._state = after
        return _joined(answers, len(before.classes))


def _named(state: PatcherState, encoded: Encoded) -> PatcherState:
    """`state` with a class for each of the base's outputs."""
    outputs = encoded.probs.shape[1]
    if not state.classes:
        return state._replace(classes=tuple(range(outputs)), outputs=outputs)
    if outputs != state.outputs:
        raise InputError(
            f"The base has {outputs} outputs, but classes names {state.outputs}. It must name each "
            "output, in order; further classes are added when their labels come."
        )
    return state


def _joined(parts: Sequence[Answers], classes: int) -> Answers:
    empty = np.zeros((0, classes), np.float32)
    probs, base_probs = map(np.concatenate, zip(*parts or [(empty, empty)], strict=True))
    return probs, base_probs
