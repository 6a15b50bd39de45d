"""A learner at work on one layer of the base: compiled once, and fed padded NumPy arrays."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax import methods
from patching_jax.auto import learner as auto_learner
from patching_jax.auto import response
from patching_jax.auto import state as auto
from patching_jax.auto.design import Design
from patching_jax.bases.encoding import Encoded
from patching_jax.core import collector, padding
from patching_jax.core.errors import InputError
from patching_jax.core.learner import Batch, Inputs, State, role_key
from patching_jax.patcher.events import Event, event
from patching_jax.patcher.ledger import Entries
from patching_jax.patcher.recycling import Held
from patching_jax.storage import trees
from patching_jax.storage.programs import Program

_REMEMBERED = "memory/patches/"

UPDATE_ROWS = padding.SIZES[-1]
# Learners skip padding, so one size costs little and their slow compilation is paid once. `auto`
# works in blocks anyway, and so takes a smaller one.
_AUTO_ROWS = 256
_ANSWER_ROWS = (1, 64, 256, UPDATE_ROWS)
# The distances from so many rows to `auto`'s window stay in a processor's cache.
_AUTO_ANSWER_ROWS = (1, 64)


class Candidate(NamedTuple):
    """A learner's state on one layer, and what the shell must know of it.

    Attributes:
        layer: The layer's name.
        width: Its number of features.
        room: The learner's number of features. Zeros make up the difference.
        held: The learner's state.
        patched: False while the learner answers exactly as the base does.
        concept: The active concept.
        right: The rows that it got right while it was on trial.
        changes: The drifts and returns that it has found.
        taught: The number of the next row that it is to learn.
        missed: The rows that it was never given, as it rested.
    """

    layer: str
    width: int
    room: int
    held: Held
    patched: bool = False
    concept: int = 0
    right: int = 0
    changes: tuple[Event, ...] = ()
    taught: int = 0
    missed: int = 0

    @property
    def state(self) -> State:
        """The learner's state. Keep the candidate for as long as its arrays are needed."""
        return self.held.state

    def features(self, encoded: Encoded) -> np.ndarray:
        """Those `[n, width]` of its layer."""
        features = encoded.features[self.layer]
        if features.shape[1] != self.width:
            raise InputError(
                f"The base gives {features.shape[1]} features a row, "
                f"where it gave {self.width} before."
            )
        return features


class Runner(NamedTuple):
    """A method, a seed, and the method's design as JSON text.

    `classes` is always the number of classes known so far.
    """

    method: str
    seed: int
    design: str

    @classmethod
    def new(cls, method: str, seed: int) -> "Runner":
        """A runner with today's design."""
        return cls(method, seed, json.dumps(methods.design(method), sort_keys=True))

    def start(self, widths: Mapping[str, int], classes: int, first: int) -> tuple[Candidate, ...]:
        """One for each layer. All have the room of the widest, and so share one compilation."""
        room = max(widths.values())
        room = padding.width(room) if self.method == "auto" else room
        held = Held(self._init(room, classes))
        return tuple(
            Candidate(layer, width, room, held, taught=first) for layer, width in widths.items()
        )

    def stored(self, candidate: Candidate) -> dict[str, np.ndarray]:
        """The arrays of its state by name, with the patches of all concepts stacked."""
        if isinstance(state := candidate.state, auto.State):
            patches = _stacked(_remembered(state, candidate.held.past))
            state = state._replace(memory=state.memory._replace(calm=patches))
        return trees.flatten(state)

    def restore(self, arrays: Mapping[str, np.ndarray], room: int, classes: int) -> Held:
        """The state for which `stored` gave `arrays`."""
        like = jax.eval_shape(self._programs.init.function, 0, _example(room, classes))
        if not isinstance(like, auto.State):
            return Held(trees.restore(like, arrays))
        stacks = trees.under(_REMEMBERED, arrays)
        past = [
            {name: stack[place] for name, stack in stacks.items()}
            for place in np.flatnonzero(arrays["memory/concepts"] >= 0)
        ]
        calm = {_REMEMBERED + name: a for name, a in past[arrays["memory/place"]].items()}
        state = trees.restore(like, {**arrays, **calm})
        return Held(state, tuple(trees.restore(like.memory.calm, one) for one in past))

    def grow(self, candidate: Candidate, classes: int) -> Candidate:
        """With slots for `classes`: each old array fills the leading corner of a new one."""
        new = self._init(candidate.room, classes)
        past = tuple(_filled(new.memory.calm, one) for one in candidate.held.past)
        return candidate._replace(held=Held(_filled(new, candidate.state), past))

    def answer(self, candidate: Candidate | None, encoded: Encoded, classes: int) -> np.ndarray:
        """Probabilities `[n, classes]` for at most `UPDATE_ROWS` rows."""
        if candidate is None or not candidate.patched:
            return padding.pad_to(encoded.probs, classes, axis=1)
        sizes = _AUTO_ANSWER_ROWS if self.method == "auto" else _ANSWER_ROWS
        pad, rows = functools.partial(padding.pad_rows, sizes=sizes), len(encoded.probs)
        answers = [
            self._programs.predict(candidate.state, _inputs(candidate, part, classes, pad))
            for part in map(encoded.part, padding.pieces(max(rows, 1), sizes[-1]))
        ]
        return np.concatenate(answers)[:rows, :classes]

    def learn(
        self, candidate: Candidate, rows: Entries, classes: int, end: int, origin: int
    ) -> tuple[Candidate, dict[int, int]]:
        """Teaches `rows`, whose numbers run up to `end`.

        Returns:
            The candidate, and the first row of each class now found to be unknown to the base.
            Rows count from `origin`, where the candidate began.
        """
        missed = candidate.missed + end - rows.size - candidate.taught
        candidate, step = candidate._replace(taught=end, missed=missed), end - rows.size - origin
        return self._taught(candidate, candidate.held.copy(), rows, classes, step, origin + missed)

    def rehearsed(
        self, earlier: Candidate | None, like: Candidate, rows: Entries, classes: int
    ) -> Candidate:
        """An `earlier` `auto`, or a new one `like` this, after `rows`, with its gate open."""
        if earlier is None:
            earlier = like._replace(held=Held(own := self._init(like.room, classes)))
        else:
            if earlier.state.novelty.peak.size < classes:
                earlier = self.grow(earlier, classes)
            own = earlier.held.copy()
        # Its own `Held`, so that its memory is not recycled beside the lasting state's.
        earlier = earlier._replace(held=Held(own, earlier.held.past))
        state = self._taught(earlier, own, rows, classes, 0, 0)[0].state
        opened = state.patch._replace(gate=state.patch.gate._replace(open=jax.device_put(np.True_)))
        return earlier._replace(held=Held(state._replace(patch=opened)), patched=True)

    def _taught(
        self, candidate: Candidate, own: State, rows: Entries, classes: int, step: int, origin: int
    ) -> tuple[Candidate, dict[int, int]]:
        """As `learn`. It uses up `own`, a copy of the candidate's state."""
        programs, past, changes = self._programs, candidate.held.past, candidate.changes
        untrained: dict[int, int] = {}
        for piece in padding.pieces(rows.size, self._update_rows):
            batch = _batch(candidate, rows.part(piece), classes, self._update_rows)
            given = batch, np.uint32(self.seed), np.uint32((step + piece.start) % 2**32)
            if self.method != "auto":
                own = programs.update(own, *given)
                continue
            own, progress = programs.advance(own, *given, np.int32(0))
            first_rows = enumerate(progress.new_classes.tolist())
            untrained |= {slot: origin + row for slot, row in first_rows if row >= 0}
            while progress.alarm:
                past = _remembered(own, past)
                stacked = _stacked(past, len(own.memory.concepts))
                own, found = programs.respond(own, stacked, progress.split, batch.inputs.active)
                kind, row, concept = map(int, found)
                name = "return" if kind == auto.RETURN else "drift"
                changes += (event(name, origin + row, concept=concept),)
                own, progress = programs.advance(own, *given, progress.taken)
        concept, patched = 0, True
        if self.method == "auto":
            concept = own.memory.concepts.tolist()[int(own.memory.place)]
            patched = bool(own.patch.gate.open)
        found = {"concept": concept, "patched": patched, "changes": changes}
        return candidate._replace(held=candidate.held.successor(own, past), **found), untrained

    @property
    def _update_rows(self) -> int:
        return _AUTO_ROWS if self.method == "auto" else UPDATE_ROWS

    @property
    def _programs(self) -> "_Programs":
        return _programs(self.method, self.design)

    def _init(self, room: int, classes: int) -> State:
        collector.release()
        return self._programs.init(np.uint32(self.seed), _example(room, classes))


class _Programs:
    """Each is compiled when it is first called. `auto` has `advance` and `respond` for `update`."""

    def __init__(self, method: str, design: str) -> None:
        values = json.loads(design)
        learner = methods.assemble(method, values)

        def init(seed: int, example: Inputs) -> State:
            state = learner.init(role_key(jax.random.key(seed), "init"), example)
            state = state._replace(past=None) if method == "auto" else state
            # A weakly typed leaf would cost a second compilation once an update firms it.
            return jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), state)

        def predict(state: State, inputs: Inputs) -> jax.Array:
            return learner.predict(state, inputs).probs[0]

        def key(seed: int, step: int) -> jax.Array:
            return jax.random.fold_in(role_key(jax.random.key(seed), "update"), step)

        def update(state: State, batch: Batch, seed: int, step: int) -> State:
            # Nobody tells where a user's drift is, so it is taken to lie before the first row.
            drifted = jnp.array(True) if learner.needs_change_point else None
            return learner.update(state, batch._replace(drifted=drifted), key(seed, step))[0]

        def advance(state: State, batch: Batch, seed: int, step: int, taken: jax.Array) -> tuple:
            design = Design.from_json(values)
            return auto_learner.advance(design, state, batch, key(seed, step), taken)

        def respond(state: State, past: Any, *alarm: Any) -> tuple:
            design = Design.from_json(values)
            state, found = response.respond(design, state._replace(past=past), *alarm)
            return state._replace(past=None), found

        def program(function: Callable[..., Any], effort: int = 1, **options: Any) -> Program:
            return Program(function, [function.__name__, method, design], effort=effort, **options)

        self.init, self.predict = program(init, effort=0), program(predict)
        self.update, self.advance, self.respond = (
            program(function, donate_argnums=0) for function in (update, advance, respond)
        )


_programs = functools.cache(_Programs)


def _remembered(state: auto.State, past: tuple) -> tuple:
    """`past`, with a copy of the active concept's patch in its place."""
    place = int(state.memory.place)
    return *past[:place], jax.tree.map(np.array, state.memory.calm), *past[place + 1 :]


def _stacked(patches: tuple, places: int = 0) -> Any:
    """One tree of arrays `[s, ...]`, with zeros in any further `places`."""
    blank = jax.tree.map(np.zeros_like, patches[0])
    return jax.tree.map(lambda *each: np.stack(each), *patches, *[blank] * (places - len(patches)))


def _filled(new: State, old: State) -> State:
    def fill(array: np.ndarray, corner: jax.Array) -> jax.Array:
        array[tuple(map(slice, corner.shape))] = corner
        return jax.device_put(array)

    return jax.tree.map(lambda leaf, corner: fill(np.array(leaf), corner), new, old)


def _batch(candidate: Candidate, rows: Entries, classes: int, size: int) -> Batch:
    pad: Callable[..., Any] = functools.partial(padding.pad_to, size=size)
    inputs = _inputs(candidate, rows.encoded, classes, pad)
    labelled = pad(np.ones(rows.size, bool))
    return Batch(inputs, pad(rows.label), labelled, None, pad(rows.weight), pad(rows.late))


def _inputs(candidate: Candidate, rows: Encoded, classes: int, pad: Callable[..., Any]) -> Inputs:
    slots = padding.capacity(classes)
    active: Any = np.arange(slots) < classes
    features = padding.pad_to(candidate.features(rows), candidate.room, 1)
    return Inputs(pad(features), pad(padding.pad_to(rows.probs, slots, 1)), active)


def _example(width: int, classes: int) -> Inputs:
    slots = padding.capacity(classes)
    parts: Any = np.zeros((1, width), "f"), np.zeros((1, slots), "f"), np.ones(slots, bool)
    return Inputs(*parts)
