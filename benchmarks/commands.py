"""Time whole commands: --help, the demo new and repeated, and ten times the seeds and the rows.

    python -m benchmarks.commands --data_dir=DIR

Each command is a new process, on a cache that starts empty. Compiling counts tracing and lowering.
"""

import os
import subprocess
import sys
import tempfile
import time

from absl import flags

from patching_jax.cli import command
from patching_jax.report import outputs

# Runs a command, and prints the seconds covered by JAX's compile events, which may be nested.
_WATCHED = """
import sys, jax
from patching_jax.cli.main import main

spans = []
jax.monitoring.register_event_time_span_listener(
    lambda event, start, end, **_: "/compile/" in event and spans.append((start, end))
)
main(sys.argv[1:])
covered = reached = 0
for start, end in sorted(spans):
    covered, reached = covered + max(0, end - max(start, reached)), max(reached, end)
print(covered)
"""


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data_dir", "", "The folder with MNIST's files.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    stream = [
        *("compare", "--dataset=mnist", f"--data_dir={values.data_dir}"),
        *("--methods=incl_noee", "--epochs=1", "--base_seed=0"),
    ]
    commands = {
        "demo, empty cache": ["demo"],
        "demo, repeated": ["demo"],
        "5,000 rows, 1 seed, first": [*stream, "--rows=5000"],
        "5,000 rows, 1 seed": [*stream, "--rows=5000"],
        "5,000 rows, 10 seeds": [*stream, "--rows=5000", "--seeds=10"],
        "50,000 rows, 1 seed, first": [*stream, "--rows=50000"],
    }
    with tempfile.TemporaryDirectory() as scratch:
        rows = [["--help", f"{_time(['-m', 'patching_jax', '--help'], scratch)[0]:.2f}", ""]]
        for name, arguments in commands.items():
            seconds, last = _time(["-c", _WATCHED, *arguments, f"--out={scratch}/out"], scratch)
            rows.append([name, f"{seconds:.1f}", f"{float(last) / seconds:.0%}"])
            print(*rows[-1], flush=True)
    print(f"\n{outputs.text_table(['command', 'seconds', 'compiling'], rows)}")


def _time(arguments: list[str], cache: str) -> tuple[float, str]:
    """The seconds that Python takes with `arguments`, and the last line that it prints."""
    environment = os.environ | {"PATCHING_JAX_CACHE": cache}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
    return time.perf_counter() - start, printed.splitlines()[-1]


if __name__ == "__main__":
    command.launch(define, run, __doc__, name="python -m benchmarks.commands")
