"""What every verb and experiment shares: flag parsing, help, and errors without tracebacks."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from absl import flags

from patching_jax.core import collector
from patching_jax.core.errors import InputError, check_choice


def launch(
    define: Callable[[flags.FlagValues], None],
    run: Callable[[flags.FlagValues], None],
    doc: str | None,
    arguments: Sequence[str] | None = None,
    name: str | None = None,
) -> None:
    """Parses `arguments` (by default the command line) and runs a command.

    Args:
        define: Declares the command's flags. They are its own, since global flags collide.
        run: Does the work, given the parsed flags.
        doc: What `--help` prints above the flags.
        arguments: The flags as typed.
        name: The command as the user types it; by default, that of an experiment.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    name = name or f"python -m experiments.{Path(sys.argv[0]).stem}"
    values = flags.FlagValues()
    define(values)
    if {"-h", "--help"} & set(arguments):
        print(f"usage: {name} [--flag=value ...]\n\n{(doc or '').strip()}\n\nflags:")
        print(*(_describe(values[flag]) for flag in values), sep="\n")
        return
    with clear_errors():
        _parse(values, name, arguments)
        with collector.paused():  # Only now, so that help loads no JAX.
            from patching_jax.storage import runtime

        runtime.configure()
        run(values)


def output_directory(out: str) -> Path:
    """Creates the folder `out`, so that a bad one is refused before any work is done."""
    path = Path(out)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {out} as --out ({error.strerror}). Name a folder.") from error
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write to --out={out}. Name another folder.")
    return path


def tell(lines: Iterable[str]) -> None:
    """Prints `lines`. Names from a file may hold what a terminal would obey or cannot show."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        shown = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in line)
        print(shown.encode(encoding, "backslashreplace").decode(encoding))


@contextlib.contextmanager
def clear_errors() -> Iterator[None]:
    """Turns what the user can put right into one line and a non-zero exit."""
    # As an exception, a polite kill unwinds the stack and removes scratch files.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise SystemExit(130) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def _parse(values: flags.FlagValues, name: str, arguments: Sequence[str]) -> None:
    try:
        _, *stray = values([name, *arguments])
    except flags.Error as error:
        if isinstance(error, flags.UnrecognizedFlagError):
            check_choice("flag", f"--{error.flagname}", (f"--{flag}" for flag in values))
        raise InputError(f"{str(error).rstrip('.')}. See `{name} --help`.") from error
    if stray:
        raise InputError(f"Unexpected argument {stray[0]!r}. Flags are written --name=value.")


def _describe(flag: flags.Flag) -> str:
    default = "" if flag.default in (None, [], "") else f" (default: {flag.default_as_str})"
    return flags.text_wrap(f"--{flag.name}: {flag.help}{default}", 100, "      ", "  ")
