import contextlib
import os
import signal
import stat

import pytest

from patching_jax.cli import kept
from patching_jax.cli.main import main
from patching_jax.storage import state


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my.state"


def run(path, number, keep=3):
    """Saves as `repair` does."""
    with kept.keeping(path, keep):
        state.save(path, "Patcher", {"repair": {"runs": number, "files": "a.csv"}}, {})
    return path.read_bytes()


def undo(path, runs=1):
    main(["undo", f"--state={path}", f"--runs={runs}"])
    return path.read_bytes()


def test_undo_goes_back_and_forth_among_the_kept_states(path, capsys):
    states = [run(path, number) for number in range(6)]
    assert [undo(path), undo(path, 2)] == [states[4], states[2]]
    with pytest.raises(SystemExit):
        undo(path)
    assert "--runs=-3  after run 5, on a.csv" in capsys.readouterr().err
    assert [undo(path, 0), undo(path, -3), undo(path)] == [states[2], states[5], states[4]]


def test_a_run_after_an_undo_takes_the_place_of_the_undone_one(path):
    states = [run(path, number) for number in range(3)]
    undo(path)
    run(path, 7)
    assert [undo(path), undo(path)] == [states[1], states[0]]


def test_nothing_is_kept_of_another_state_or_against_the_flag(path):
    run(path, 0), run(path, 1), run(path, 2, keep=0)
    assert not kept.copies(path)
    run(path, 3), path.unlink(), run(path, 4)
    assert not kept.copies(path)


def test_a_damaged_state_is_replaced_and_a_damaged_copy_is_not_used(path):
    first, _, _ = (run(path, number) for number in range(3))
    kept.copies(path)[1].write_bytes(b"?")
    path.write_bytes(b"!")
    with pytest.raises(SystemExit):
        undo(path)
    assert (path.read_bytes(), undo(path, 2)) == (b"!", first)


def test_a_state_that_no_verb_made_is_listed(path, capsys):
    state.save(path, "Patcher", {}, {})
    run(path, 1), undo(path)
    assert "now        before run 1" in capsys.readouterr().out


def test_a_kept_state_is_as_private_as_the_state(path):
    run(path, 0), path.chmod(0o600), run(path, 1)
    assert stat.S_IMODE(kept.copies(path)[0].stat().st_mode) == 0o600


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("step", range(3))
@pytest.mark.parametrize("work", ["undo", "run"])
def test_a_kill_at_any_step_loses_no_state(path, work, step):
    states = [run(path, number) for number in range(3)]
    if not (child := os.fork()):
        steps, replace = iter(range(9)), os.replace

        def dying(*paths):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            replace(*paths)

        os.replace = dying
        with contextlib.suppress(BaseException):
            kept.restore(path, kept.copies(path)[-1]) if work == "undo" else run(path, 3)
        os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1]) == (step < 2)
    if step == 2:
        undo(path, -1 if work == "undo" else 1)
    assert [path.read_bytes(), undo(path), undo(path)] == states[::-1]
