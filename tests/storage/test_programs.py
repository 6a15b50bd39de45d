import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from patching_jax.storage import programs

EYE = 4 * np.eye(3, dtype="f")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHING_JAX_CACHE", str(tmp_path))
    return tmp_path / "programs"


@pytest.fixture
def traced(folder):
    """Runs a program as a new process would, and says whether it had to be traced."""

    def run(name="root", rows=EYE):
        calls = []
        program = programs.Program(lambda x: calls.append(x) or jnp.sqrt(x), [name, str(folder)])
        np.testing.assert_allclose(program(rows), np.sqrt(rows))
        return bool(calls)

    return run


def test_a_program_is_traced_once_for_each_shape_and_version_of_the_code(traced, monkeypatch):
    assert [traced(), traced(), traced(rows=EYE[:2]), traced("other")] == [True, False, True, True]
    monkeypatch.setattr(programs.cache, "code", lambda *_: "changed")
    assert traced()


def test_a_damaged_shared_or_unwritable_cache_costs_only_time(traced, folder, monkeypatch):
    traced()
    (entry,) = folder.iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert traced()
    folder.chmod(0o700)
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert traced()
    monkeypatch.setenv("PATCHING_JAX_CACHE", str(entry))
    assert traced() and traced()


def test_the_programs_that_lay_unused_for_longest_go(traced, folder, monkeypatch):
    traced("a")
    (first,) = folder.iterdir()
    os.utime(first, (0, 0))
    monkeypatch.setattr(programs.cache, "MOST_BYTES", 2.5 * first.stat().st_size)
    assert traced("b") and traced("c")
    assert len(list(folder.iterdir())) == 2 and not first.exists()


@pytest.mark.slow
def test_a_kept_program_that_calls_lapack_runs_in_a_new_process(folder):
    program = (
        "import jax, numpy; from patching_jax.storage.programs import Program\n"
        "from jax.numpy import linalg\n"
        "def solve(x): print('traced'); return linalg.solve(linalg.cholesky(x), x)\n"
        f"print(Program(solve, {folder.parent.name!r})(4 * numpy.eye(3, dtype='f'))[0, 0])"
    )
    printed = [subprocess.check_output([sys.executable, "-c", program], text=True) for _ in "12"]
    assert printed == ["traced\n2.0\n", "2.0\n"]
