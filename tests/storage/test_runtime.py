import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import warnings, jax
from patching_jax.storage import runtime

runtime.configure()
def double(x):
    return 2 * x
print(jax.jit(double)(21))
warnings.warn("still shown")
"""


def test_a_damaged_compiled_program_is_replaced(tmp_path):
    environment = os.environ | {"PATCHING_JAX_CACHE": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def run():
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    run()
    (entry,) = tmp_path.glob("compiled/jit_double-*")
    entry.write_bytes(entry.read_bytes()[:20])
    done = run()
    assert done.stdout == "42\n" and "still shown" in done.stderr and "cache" not in done.stderr
    assert entry.stat().st_size > 20


def test_the_oldest_compiled_programs_go_once_there_are_too_many(tmp_path):
    (folder := tmp_path / "compiled").mkdir()
    for time, name in enumerate(("old", "new")):
        (folder / name).touch()
        os.truncate(folder / name, 300 * 2**20)
        os.utime(folder / name, (time, time))
    environment = os.environ | {"PATCHING_JAX_CACHE": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
    assert (folder / "new").exists() and not (folder / "old").exists()
