"""Goes back to the state before the last runs of `repair`, exactly as it was.

The labels of those runs can then be given again. It lists the states that it can go to, and keeps
the one that it leaves until the next run of `repair`.
"""

from pathlib import Path

from absl import flags

from patching_jax.cli import command, kept, settings
from patching_jax.core.errors import InputError


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    settings.define(values, "undo", ["state"])
    runs = "How many runs to go back. -1 takes an undo back, and 0 only lists the states."
    flags.DEFINE_integer("runs", 1, runs, flag_values=values)


def run(values: flags.FlagValues) -> None:
    """Replaces the state by a kept one."""
    from patching_jax.storage import state

    path = settings.parse(values, "state").state
    if not (path.exists() or kept.copies(path)):
        raise InputError(f"There is no state file at {path}.")
    with state.sole_writer(path):
        copies, wanted = kept.copies(path), kept.place(path) - values.runs
        if values.runs:
            if not 0 <= wanted < len(copies):
                lines = [f"No state is kept for --runs={values.runs}.", *_listed(path)]
                raise InputError("\n".join(lines))
            state.load(copies[wanted], "Patcher")  # Refuses a damaged one.
            kept.restore(path, copies[wanted])
            command.tell([f"Restored {path}. Earlier exports and reports stay as they are."])
        command.tell(_listed(path))


def _listed(path: Path) -> list[str]:
    """A line for each state that `undo` can go to."""
    copies, place = kept.copies(path), kept.place(path)
    if not copies:
        return ["`repair` keeps a --state each time that it carries it on, unless --keep is 0."]
    return [
        f"  {f'--runs={place - index}' if index != place else 'now':10} {_described(copy)}"
        for index, copy in enumerate([*copies, path][: max(place + 1, len(copies))])
    ]


def _described(path: Path) -> str:
    from patching_jax.storage import state

    try:
        reading = state.load(path, "Patcher").meta.get("repair") or {}
    except InputError:
        return "missing or damaged"
    return "after run {runs}, on {files}".format(**reading) if "runs" in reading else "before run 1"
