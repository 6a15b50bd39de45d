import json

import chex
import jax
import numpy as np
import pytest

from patching_jax import methods
from patching_jax.core import padding
from patching_jax.core.learner import Batch, Inputs, role_key
from patching_jax.patcher import members
from patching_jax.shell.patcher import Patcher
from patching_jax.storage.programs import Program

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stream(blobs):
    """A runner, its new candidate, and 768 rows with changes at 300 and 550."""
    parts = blobs.original(300, 0), blobs.drifted(250, 1), blobs.original(218, 2)
    x, y = map(np.concatenate, zip(*parts, strict=True))
    state = Patcher(blobs.base(), blobs.names).partial_fit(x, y)._state
    (new,) = state.runner.start({state.leader.layer: 12}, 3, 0)
    return state.runner, new, members.lesson(state.ledger, 0)


def test_a_runner_learns_as_the_pure_learner_does(stream):
    runner, new, rows = stream
    taught, _ = runner.learn(new, rows, 3, 768, 0)

    learner = methods.assemble("auto", json.loads(runner.design))
    features = padding.pad_to(rows.features[new.layer], new.room, 1)
    probs, active = padding.pad_to(rows.base_probs, 4, 1), np.arange(4) < 3
    key, update, found = jax.random.key(runner.seed), jax.jit(learner.update), []
    state = jax.jit(learner.init)(role_key(key, "init"), Inputs(features, probs, active))
    for part in padding.pieces(768, 256):
        batch = Batch(
            Inputs(features[part], probs[part], active), rows.label[part], np.ones(256, bool)
        )
        state, info = update(state, batch, jax.random.fold_in(role_key(key, "update"), part.start))
        found += info.events.rows[info.events.kinds > 0].tolist()

    assert [change.kind for change in taught.changes] == ["drift", "return"]
    assert [change.row for change in taught.changes] == found
    for ours, pure in [
        (taught.state.patch, state.patch),
        (taught.held.past[1], jax.tree.map(lambda leaf: leaf[1], state.past)),
    ]:
        chex.assert_trees_all_close(ours.params["readout"], pure.params["readout"], atol=1e-2)
        assert ours.rows == pure.rows > 0


def test_only_an_alarm_needs_the_response_and_a_failure_in_it_changes_nothing(stream, monkeypatch):
    runner, new, rows = stream
    call = Program.__call__

    def without_response(program, *arguments):
        if program.function.__name__ == "respond":
            raise KeyboardInterrupt
        return call(program, *arguments)

    with monkeypatch.context() as patched:
        patched.setattr(Program, "__call__", without_response)
        calm, _ = runner.learn(new, rows.part(slice(256)), 3, 256, 0)
        with pytest.raises(KeyboardInterrupt):
            runner.learn(calm, rows.part(slice(256, None)), 3, 768, 0)
    resumed, _ = runner.learn(calm, rows.part(slice(256, None)), 3, 768, 0)
    unbroken, _ = runner.learn(new, rows, 3, 768, 0)
    chex.assert_trees_all_equal(runner.stored(resumed), runner.stored(unbroken))
