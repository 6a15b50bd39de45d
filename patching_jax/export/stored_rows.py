"""The parts of a patch that hold a user's rows: how many, the patch without them, and its cost."""

import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax.auto import mixing, patch, window
from patching_jax.auto import state as auto
from patching_jax.auto.design import Design
from patching_jax.bases.encoding import Encoded
from patching_jax.core import backend, padding
from patching_jax.core.errors import InputError
from patching_jax.export import answers, tracing
from patching_jax.export.summary import Cost
from patching_jax.patcher.few_labels import FewLabels
from patching_jax.patcher.judge import hearing
from patching_jax.patcher.recycling import Held
from patching_jax.patcher.state import Answers, PatcherState

_FEW_LABELS = "routing and the patch for few labels"
_NEWTON_STEPS = 10
_SLIGHT = 0.02  # A repair that changes fewer of the rows has little to lose.


def trimmed(state: PatcherState) -> PatcherState:
    """`state` without what it has learned from unlabelled rows, if that changes no answer."""
    return state if state.repairing and state.ruling.routes else _unrouted(state)


def count(state: PatcherState) -> int:
    """The rows whose features the answers of a `trimmed` state read. Parts may share some."""
    rows = int(np.sum(_learned(state).window.rows.weights > 0)) if _readers(state) else 0
    if state.few.state is not None:
        rows += int(state.few.state.reference.length + state.few.state.support.length)
    return rows


def without(state: PatcherState) -> tuple[PatcherState, tuple[str, ...]]:
    """A `trimmed` state less the parts that read rows, and their names.

    The experts that remain are weighed anew, on the votes that `auto` has kept.
    """
    names = _readers(state)
    parts = (*names, *[_FEW_LABELS] * state.few.engaged)
    state = _unrouted(state)
    if names:
        learned = _learned(state)
        rest = backend.jit(_without, static_argnums=1)(learned, names, answers.active(state))
        blank = learned.window._replace(rows=jax.tree.map(jnp.zeros_like, learned.window.rows))
        leader: Any = state.leader
        leader = leader._replace(held=Held(learned._replace(patch=rest, window=blank)))
        state = state._replace(candidates=(leader,))
    return state, parts


def cost(
    full: PatcherState, reduced: PatcherState, given: Encoded | None, labels: np.ndarray | None
) -> Cost | None:
    """On the user's `given` rows, or else on those that the state knows of."""
    states, source = (full, reduced), "of your rows"
    if given is None and not full.few.engaged:
        return _replayed(full, reduced)
    if given is None:
        given, source = _pool(full), "recent rows without labels"
    if given is None:
        return None
    return _compared([answers.of(state, given) for state in states], labels, source)


def check(full: PatcherState, reduced: PatcherState, found: Cost | None) -> None:
    """Refuses a `reduced` state that has lost most of the repair."""
    lost = full.repairing and not reduced.repairing
    if found is not None:
        loss = found.accuracy[0] - found.accuracy[1] if found.accuracy else found.changed
        lost = found.repair > _SLIGHT and loss > found.repair / 2
    if lost:
        raise InputError(
            f"Without stored rows, the export would lose most of the repair. {found or ''} Give "
            "stored_rows=True (--stored_rows), and guard the file as you do the data."
        )


def _unrouted(state: PatcherState) -> PatcherState:
    return hearing.routed(state._replace(few=FewLabels()))


def _learned(state: PatcherState) -> Any:
    return state.leader.state if state.leader and state.answering[0] else None


def _readers(state: PatcherState) -> tuple[str, ...]:
    """The experts whose votes depend on the window's rows. Tracing tells, for any expert."""
    if not isinstance(learned := _learned(state), auto.State):
        return ()
    design, ring = Design.from_json(json.loads(state.runner.design)), learned.window

    def reads(name: str) -> bool:
        def vote(rows: window.Examples) -> jax.Array:
            given = learned._replace(window=ring._replace(rows=rows))
            row = ring.rows.hashed[:1], ring.rows.base_probs[:1]  # Any will do.
            view = auto.view(given, learned.patch, *row, answers.active(state))
            return design.experts[name].vote(learned.patch.params[name], view)

        return tracing.depends(vote, ring.rows)

    return tuple(filter(reads, learned.patch.params))


def _record(learned: auto.State) -> tuple[window.Examples, jax.Array]:
    """The rows `[h]` that the window has votes on, and how much each tells of the present."""
    ring, rows = learned.window, learned.training.rows
    ages = window.ages(ring, len(ring.losses))
    scored = window.read(ring.rows, ring.end - 1 - ages)
    held = jnp.minimum(rows, len(ages) - ring.waiting)
    return scored, mixing.importance(ages, held, rows) * scored.weights


def _without(learned: auto.State, names: tuple[str, ...], active: jax.Array) -> patch.Patch:
    params, weights, prior, votes = (
        {name: value for name, value in part.items() if name not in names}
        for part in (
            learned.patch.params,
            learned.patch.weights,
            learned.training.prior,
            learned.window.votes,
        )
    )
    scored, importance = _record(learned)

    def step(_: jax.Array, weights: Any) -> Any:
        return mixing.refit(weights, prior, votes, scored.labels, importance, active)

    weights = jax.lax.fori_loop(0, _NEWTON_STEPS, step, weights)
    return learned.patch._replace(params=params, weights=weights)


def _replayed(full: PatcherState, reduced: PatcherState) -> Cost | None:
    """By what each would have made of the votes that `auto` has kept."""
    active, classes = answers.active(full), len(full.classes)

    def replay(learned: auto.State, rest: patch.Patch) -> tuple:
        votes, ring = learned.window.votes, learned.window
        probs = [
            patch.probabilities(one, votes, active)[:, :classes] for one in (learned.patch, rest)
        ]
        _, importance = _record(learned)
        ages = window.ages(ring, len(importance))
        # The older half of a concept's rows tells only how the experts once were.
        return probs, ring.end - 1 - ages, (2 * ages < learned.training.rows) & (importance > 0)

    assert full.leader is not None
    probs, numbers, counted = jax.device_get(
        backend.jit(replay)(_learned(full), _learned(reduced).patch)
    )
    numbers = numbers + full.trial.origin + full.leader.missed
    known = full.ledger.column("number")
    if not len(places := np.flatnonzero(np.isin(known, numbers[counted]))):
        return None
    rows, order = full.ledger.take(places, features=False), np.argsort(numbers)
    at = order[np.searchsorted(numbers[order], rows.number)]
    trees = padding.pad_to(rows.said[:, 1], classes, axis=1)
    both = [full.answers(rows.encoded, [said[at], trees]) for said in probs]
    return _compared(both, rows.label, "recent rows, as answered before they were learned")


def _pool(state: PatcherState) -> Encoded | None:
    """The latest rows, unless the state has them only folded, or at another layer."""
    few: Any = state.few
    pool = few.state.pool
    elsewhere = state.leader and any(state.answering) and state.leader.layer != few.layer
    if elsewhere or pool.features.shape[1] != few.width:
        return None
    latest = slice(len(pool.features) - pool.length, None)
    return Encoded({few.layer: pool.features}, pool.columns["base_probs"]).part(latest)


def _compared(both: list[Answers], labels: np.ndarray | None, source: str) -> Cost | None:
    before, after, base = both[0].labels, both[1].labels, both[0].base_labels
    if not len(before):
        return None
    cost = Cost(
        len(before),
        source,
        float(np.mean(before != after)),
        None,
        None,
        float(np.mean(before != base)),
    )
    if labels is None:
        return cost
    # A label that is no class yet has the probability 0.
    given = [
        np.sum(one.probs * (labels[:, None] == np.arange(one.probs.shape[1])), 1) for one in both
    ]
    accuracy: Any = tuple(float(np.mean(said == labels)) for said in (before, after))
    log_loss: Any = tuple(float(-np.log(np.maximum(part, 1e-7)).mean()) for part in given)
    repair = accuracy[0] - float(np.mean(base == labels))
    return cost._replace(accuracy=accuracy, log_loss=log_loss, repair=repair)
