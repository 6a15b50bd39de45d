"""Erases rows by their ids, with all that was learned from them, also in the kept states.

The patch is learned again from the rows that the state still holds. Give --model too, unless the
state holds its base. Ids that the state does not know are counted, and are no error.
"""

from pathlib import Path

from absl import flags

from patching_jax.cli import command, kept, settings
from patching_jax.core.errors import InputError


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    settings.define(values, "forget", ["ids", "state", *settings.MODEL, "id_column", "encoding"])


def run(values: flags.FlagValues) -> None:
    """Cleans the kept states and then the state, so that a killed command can be run again."""
    asked = settings.parse(values, "ids", "state")

    from patching_jax.cli import session, sheets
    from patching_jax.shell.plain import PlainPatcher
    from patching_jax.storage import state

    def erase(patcher: PlainPatcher, path: Path) -> int:
        if known := patcher.forget(ids):
            if patcher.reading:  # The digests of files depend on what their rows held.
                patcher.reading = patcher.reading | {"followed": []}
            patcher.save(path)
        return known

    with state.sole_writer(asked.state):
        patcher = session.load(asked)
        stored = patcher.reading["feed"].get("id_column") if patcher.reading else None
        ids = sheets.ids(asked.ids, asked.id_column or stored or "id", asked.encoding)
        cleaned, unreadable = 0, []
        for copy in kept.copies(asked.state):
            try:
                cleaned += bool(erase(PlainPatcher.load(copy, patcher.base), copy))
            except InputError:
                unreadable.append(copy)
        kept.drop(asked.state, unreadable)
        known = erase(patcher, asked.state)
    lines = [f"Erased {known:,} of {len(ids):,} ids; {len(ids) - known:,} were unknown."]
    lines += [patcher.events_[-1].detail] if known else []
    if cleaned or unreadable:
        lines.append(f"Cleaned {cleaned} kept states, and deleted {len(unreadable)} unreadable.")
    if known and patcher.base.stored()[0] is not None:
        lines.append("The base that `repair` trained stays. If these rows trained it, start anew.")
    if (known or cleaned) and (outputs := kept.outputs(asked.state)):
        lines += ["These files are now out of date. Delete them, or make them again:", *outputs]
    command.tell(lines)
