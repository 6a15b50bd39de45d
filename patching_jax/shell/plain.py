"""A frozen classifier and the patches that repair it. The verbs use this, and so import less."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from patching_jax.bases import encoding, further
from patching_jax.bases.protocol import Base, as_base
from patching_jax.core import concurrency, validation
from patching_jax.core.classes import (
    check_classes,
    check_some_labels,
    read_labels,
)
from patching_jax.core.errors import InputError, check_choice
from patching_jax.core.validation import Rows
from patching_jax.export.summary import Exported
from patching_jax.methods import FOR_PATCHER
from patching_jax.patcher import (
    delivery,
    ledger,
    observing,
    querying,
    revising,
    settings,
    step,
    weighting,
)
from patching_jax.patcher import file as patcher_file
from patching_jax.patcher import ids as row_ids
from patching_jax.patcher.candidates import Runner
from patching_jax.patcher.events import Event, Status
from patching_jax.patcher.judge import hearing
from patching_jax.patcher.state import Answers, PatcherState
from patching_jax.patcher.step import Receipt
from patching_jax.shell import doubts
from patching_jax.storage.state import Origin
from patching_jax.verdict.evidence import Evidence

_REMEMBERED_PICKS = 4096


def _argument(name: str) -> Any:
    return property(lambda self: self._params[name], doc=f"The argument `{name}`.")


class PlainPatcher:
    """Repairs a trained classifier as labels arrive, and never changes it.

    Rows are NumPy arrays, JAX arrays or data frames `[n, ...]`; labels are text or whole numbers.
    Bad input raises a `ValueError`. A call that raises or is interrupted changes nothing. Threads
    may share one: calls that change it take turns, and the others answer from its last whole state.

    Args:
        base: What `from_sklearn`, `from_onnx`, `from_function` or their like return.
        classes: The names of the base's outputs, in order. By default the base's own, or else 0,
            1, 2 and so on.
        method: `"auto"`, `"ridge"`, or a variant of the paper's such as `"incl_noee"`.
        seed: Fixes every random choice.
        columns: The columns to take from data frames. Those that the base does not use reach only
            the patch. By default those that the base names, or else those of the first frame.
        class_weight: `"balanced"`, or a dictionary with the weight of each class that is not 1.
        feedback: `"sample"` if labels come regardless of the answers; `"corrections"` if only
            wrong answers get one, so that a row without a label counts as confirmed.
        trust_unlabelled: Whether answers may change before any label, once `observe` has found
            that rows have moved within their classes. Labels can overrule that.
        threshold: For two classes, the probability from which `positive` is the answer. By default
            the model's own rule holds.
        positive: The class that `threshold` is for; by default the second.
        maturity: Rows wait until the newest `time` is this much later: `"21d"`, or a number.
        trained_until: Rows up to this `time` trained the base, so they teach and prove nothing.

    Attributes:
        base: The base.
        extra: JSON values of your own, which are saved and loaded with the state.
    """

    method, seed, feedback = map(_argument, ("method", "seed", "feedback"))
    class_weight, trust_unlabelled = map(_argument, ("class_weight", "trust_unlabelled"))
    threshold, positive = map(_argument, ("threshold", "positive"))
    maturity, trained_until = map(_argument, ("maturity", "trained_until"))

    def __init__(
        self,
        base: Base,
        classes: Sequence[Any] | None = None,
        method: str = "auto",
        seed: int = 0,
        columns: Sequence[str] | None = None,
        *,
        class_weight: str | Mapping[Any, float] | None = None,
        feedback: str = "sample",
        trust_unlabelled: bool = False,
        threshold: float | None = None,
        positive: Any = None,
        maturity: Any = None,
        trained_until: Any = None,
    ) -> None:
        wrapped, layout = further.attach(base, columns)
        check_choice("method", method, FOR_PATCHER)
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**31:
            raise InputError(f"The seed must be a whole number from 0 to 2**31 - 1, not {seed!r}.")
        names = wrapped.classes or () if classes is None else check_classes(classes)
        self.base, self._attached = base, (base, wrapped)
        self.extra: dict[str, Any] = {}
        self._state = PatcherState(Runner.new(method, int(seed)), layout, names, len(names))
        self._origin: Origin | None = None
        self._doubts = doubts.Doubts()
        self._asked = np.zeros(0, np.uint64)
        self._lock = concurrency.Lock()
        self._params: dict[str, Any] = {
            "classes": classes,
            "method": method,
            "seed": seed,
            "columns": columns,
        }
        self._configure(
            class_weight=class_weight,
            feedback=feedback,
            trust_unlabelled=trust_unlabelled,
            threshold=threshold,
            positive=positive,
            maturity=maturity,
            trained_until=trained_until,
        )

    def __repr__(self) -> str:
        status = self.status()
        return f"<Patcher {self.method}: {status.rows:,} labelled rows, patched={status.patched}>"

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

    @property
    def observed_(self) -> int | None:
        """The rows that it has observed; None until it has a reference or such a row."""
        return None if self._state.few.state is None else self._state.few.observed

    @property
    def reading(self) -> dict[str, Any] | None:
        """JSON values in which the verbs note how they read files. They are saved too."""
        return self._state.repair

    @reading.setter
    def reading(self, values: dict[str, Any]) -> None:
        with self._changing():
            self._state = self._state._replace(repair=values)

    def status(self) -> Status:
        """The accuracy beside the base's, who answers, and the labels that were not learned."""
        state = self._state
        leader, tally = state.leader, state.tally
        place = (leader.concept, leader.layer) if leader else (0, self._base.layer)
        shares = state.ruling.by_member()
        held = int(ledger.unlearned(state.ledger.column("fate")).sum())
        return Status(
            tally.rows, *tally.accuracies(), state.patched, *place, shares, held, tally.left_out
        )

    def evidence(self) -> Evidence:
        """What it and the base said of labelled rows, before their period was learned."""
        record = self.record()
        return record.evidence.take(record.present)

    def record(self) -> hearing.Record:
        """The same for all rows that its ledger holds, with what it takes to tell them apart."""
        return hearing.record(self._state)

    def knows(self, ids: Any) -> np.ndarray:
        """Whether each of `ids` has had a label."""
        return self._state.ids.slots(row_ids.keys(ids, len(ids))) >= 0

    def answer(self, x: Any) -> Answers:
        """Its probabilities and labels, and the base's, from one pass."""
        return self._answer(self._state, x)

    def predict_proba(self, x: Any) -> np.ndarray:
        """Probabilities `[n, len(classes_)]`."""
        return self._gather(self._state, x, lambda answers: answers.probs)

    def predict(self, x: Any) -> np.ndarray:
        """The class `[n]` of each row: the model's own, until a patch answers."""
        state = self._state
        slots = self._gather(state, x, lambda answers: answers.labels)
        return np.array(state.classes)[slots] if state.classes else slots

    def partial_fit(
        self,
        x: Any,
        y: Any,
        classes: Sequence[Any] | None = None,
        *,
        sample_weight: Any = None,
        time: Any = None,
        ids: Any = None,
    ) -> Self:
        """Learns from one delivery of labelled rows, in stream order unless they have a `time`.

        Args:
            x: The rows.
            y: Their labels. With `feedback="corrections"`, None confirms the present answer.
            classes: Unknown ones are appended ahead of their rows.
            sample_weight: `[n]`, how much each row counts against the others, earlier ones too.
            time: When each row, or all of them, was answered: numbers or dates.
            ids: `[n]`, compared as text. A known id is passed over, or corrects its earlier label.
        """
        self._deliver(x, y, None, sample_weight, time, ids, classes=classes, whole=False)
        return self

    def predict_then_fit(
        self,
        x: Any,
        y: Any,
        labelled: Any = None,
        *,
        sample_weight: Any = None,
        time: Any = None,
        ids: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `deliver`, but gives just its probabilities and the base's, each `[n, c]`."""
        answers = self._deliver(x, y, labelled, sample_weight, time, ids).answers
        return answers.probs, answers.base_probs

    def deliver(
        self,
        x: Any,
        y: Any,
        labelled: Any = None,
        *,
        sample_weight: Any = None,
        time: Any = None,
        ids: Any = None,
        observed: Any = None,
    ) -> Receipt:
        """Answers rows, learns as `partial_fit`, and says what became of each label.

        Only the rows in the mask `labelled` have one. The others show how those were chosen, or
        with `feedback="corrections"` confirm their answers. Those in `observed` are observed too.
        """
        return self._deliver(x, y, labelled, sample_weight, time, ids, observed)

    @contextlib.contextmanager
    def period(self) -> Iterator[Self]:
        """Makes one delivery of all calls in the block, for labels too many to give at once.

        Each call is answered from the calls before it. At the end, the judge hears only what
        was said before the block. If the block raises, nothing is learned.
        """
        with self._changing():
            if (opening := self._state).opening:
                raise InputError("A period has begun already.")
            self._state = opening._replace(opening=opening)
            try:
                yield self
                opening = revising.close_period(self._state)
            finally:
                self._state = opening

    def set_reference(self, x: Any, y: Any = None, *, ids: Any = None) -> Self:
        """Takes 50 rows or more from the time when the base was right, and any labels of theirs.

        Observed rows are compared with them, and rows of their kind stay with the base.
        """
        with self._changing():
            self._state = observing.set_reference(self._state, self._base, x, y, ids)
        return self

    def observe(self, x: Any, *, ids: Any = None) -> Self:
        """Learns from rows without labels, in stream order. It may add an event of kind "shift"."""
        with self._changing():
            self._state = observing.observe(self._state, self._base, x, ids)
        return self

    def typical(self, x: Any, count: int) -> np.ndarray:
        """The indices of at most `count` of 64 observed rows that show what the reference lacks."""
        state = self._state
        return querying.typical(state, self._base, self._rows(state, x), count)

    def query(self, x: Any, budget: int) -> np.ndarray:
        """The indices of the `budget` rows most worth labelling, the best first."""
        concurrency.refuse_fork()
        state = self._state
        rows = self._rows(state, x)
        budget = validation.check_budget(budget, rows.shape[0])
        if budget == 0:
            return np.zeros(0, np.intp)
        picks = querying.query(state, self._base, rows, budget)
        picked, layer = (
            encoding.take(rows, picks[:_REMEMBERED_PICKS]),
            state.layer(self._base, rows),
        )
        asked = ledger.digest(encoding.encode(self._base, picked, [layer]))
        self._asked = np.concatenate([self._asked, asked])[-_REMEMBERED_PICKS:]
        return picks

    def configure(self, **arguments: Any) -> Self:
        """Changes arguments from `class_weight` on, and keeps what it has learned."""
        with self._changing():
            for name in arguments:
                check_choice("argument", name, list(self._params)[4:])
            self._configure(**arguments)
        return self

    def rollback(self) -> Self:
        """Drops every patch, and answers as the base does. Later labels start afresh."""
        with self._between_periods():
            self._state = revising.roll_back(self._state)
        return self

    def forget(self, ids: Any) -> int:
        """Erases the rows with these `ids` and all that they taught. Returns how many it knew.

        It learns again from the rows that remain in its ledger. An event says what that costs.
        """
        ids = [ids] if np.isscalar(ids) else list(ids)
        with self._between_periods():
            self._state, known = revising.erase(self._state, row_ids.keys(ids, len(ids)))
            self._asked = self._asked[:0]
        return known

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole state to one file, atomically. A second writer is refused."""
        with self._between_periods():
            self._origin = patcher_file.save(
                Path(path), self._origin, self._state, self._base, self.extra
            )

    def export(
        self,
        path: str | os.PathLike[str],
        x: Any = None,
        y: Any = None,
        *,
        stored_rows: bool = False,
    ) -> Exported:
        """Writes one ONNX file that answers as the patcher does, or refuses with the reason.

        Args:
            path: The file. It is replaced atomically, once it has passed a check.
            x: Rows for that check, none of which goes into the file. By default they are made up.
            y: Their labels, on which the cost of leaving out stored rows is then measured.
            stored_rows: Whether to keep the parts of the patch that hold the features of rows.
        """
        try:
            from patching_jax.export import writing
        except ModuleNotFoundError as error:
            raise InputError("An export needs the extra: pip install '.[onnx]'.") from error
        base, states = self._base, list(self._origin or ())
        concurrency.refuse_fork()
        return writing.export(self._state, base, Path(path), x, y, stored_rows, states)

    @classmethod
    def load(cls, path: str | os.PathLike[str], base: Base | None = None) -> Self:
        """The patcher saved at `path`, on its own `base`, unless the state holds that too."""
        concurrency.refuse_fork()
        loaded = patcher_file.load(Path(path), None if base is None else as_base(base))
        if loaded.base is None:
            raise InputError(f"{path} does not hold its base. Give the model that it was made for.")
        state = loaded.state
        patcher = cls(
            base or loaded.base,
            state.classes[: state.outputs] or None,
            state.runner.method,
            state.runner.seed,
            state.layout.columns,
            trust_unlabelled=state.few.trust,
            **state.settings._asdict(),
        )
        patcher._attached = patcher.base, loaded.base
        patcher._params["class_weight"] = state.weighting.class_weight
        patcher._state, patcher.extra, patcher._origin = state, loaded.extra, loaded.origin
        return patcher

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that would make it anew. The base is frozen, and lists none of its own."""
        return {"base": self.base, **self._params}

    @property
    def _base(self) -> Base:
        """`base`, with any further columns."""
        given, attached = self._attached
        return attached if given is self.base else as_base(self.base)

    def _configure(self, **arguments: Any) -> None:
        params, state = self._params | arguments, self._state
        chosen = settings.check(*(params[name] for name in settings.Settings._fields))
        chosen.check_classes(state.classes[: state.outputs])
        weights = weighting.check_class_weight(params["class_weight"], state.classes)
        state = state._replace(
            settings=chosen, weighting=state.weighting._replace(class_weight=weights)
        )
        self._state, self._params = observing.trusting(state, params["trust_unlabelled"]), params

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        concurrency.refuse_fork()
        with self._lock:
            yield

    @contextlib.contextmanager
    def _between_periods(self) -> Iterator[None]:
        with self._changing():
            if self._state.opening:
                raise InputError("That has to wait for the end of the period.")
            yield

    def _rows(self, state: PatcherState, x: Any) -> Rows:
        """`x` for an answer from `state`. That is immutable, so a reader needs no lock."""
        if state.answering[0] or state.ruling.routes or self._base.compiled:
            concurrency.refuse_fork()
        return validation.check_rows(x, state.layout)[0]

    def _answer(self, state: PatcherState, x: Any) -> Answers:
        pieces = step.answer(state, self._base, self._rows(state, x))
        return step.joined([answers for _, answers in pieces], len(state.classes))

    def _gather(
        self, state: PatcherState, x: Any, keep: Callable[[Answers], np.ndarray]
    ) -> np.ndarray:
        """`keep` of the answers, which are held a piece at a time."""
        rows, kept = self._rows(state, x), None
        for piece, answers in step.answer(state, self._base, rows):
            part = keep(answers)
            if kept is None:
                kept = np.empty((rows.shape[0], *part.shape[1:]), part.dtype)
            kept[piece] = part
        return keep(step.joined([], len(state.classes))) if kept is None else kept

    def _deliver(
        self,
        x: Any,
        y: Any,
        labelled: Any,
        sample_weight: Any,
        time: Any,
        ids: Any,
        observed: Any = None,
        classes: Any = None,
        whole: bool = True,
    ) -> Receipt:
        """The step. Unless the rows are said to be `whole`, they may be corrections alone."""
        announced = () if classes is None else check_classes(classes)
        with self._changing():
            rows, layout = validation.check_rows(x, (state := self._state).layout)
            confirming = self.feedback == "corrections"
            mask, given = check_some_labels(y, labelled, rows.shape[0], optional=confirming)
            labels = np.full(len(mask), None)
            labels[mask] = read_labels(given, list(dict.fromkeys([*state.classes, *announced])))
            confirmed = pd.isna(labels) & confirming
            if confirming and len(mask):
                slots = self._answer(state.opening or state, rows).labels
                said = np.array(state.classes or range(slots.max() + 1), object)[slots]
                if not (whole or confirmed.any()) and np.mean(said != labels) > 0.5:
                    self._doubts = self._doubts.warning(doubts.ONLY_CORRECTIONS, stacklevel=4)
                    labels[:] = None
                labels[confirmed] = said[confirmed]
            watched = np.asarray(observed, bool) if np.any(observed) else None
            delivered = delivery.check(state, labels, confirmed, sample_weight, time, ids)
            after, receipt = step.step(
                state._replace(layout=layout),
                self._base,
                rows,
                delivered,
                announced,
                watched,
                self._asked,
            )
            if not confirming:  # A confirmation contradicts nobody.
                self._doubts = self._doubts.after(
                    receipt, labels, state.classes or after.classes[: after.outputs]
                )
            if watched is not None or pd.notna(labels).any():
                self._state = after
            return receipt
