"""Chooses the rows of a file that are most worth labelling, by a saved state.

Fill in the last column of to_label.csv, and give that file to `repair` with the same --state.
Rows that have a label are passed over, unless all have one, and so are those whose id has
been learned.
"""

from absl import flags

from patching_jax.cli import command, kept, settings
from patching_jax.core import collector
from patching_jax.core.errors import InputError

_LEAST_BLOCK_ROWS = 2048


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    settings.define(values, "query", settings.ANSWERING)
    flags.DEFINE_integer("budget", 20, "How many rows to choose.", 1, flag_values=values)


def run(values: flags.FlagValues) -> None:
    """Writes to_label.csv. The best rows so far compete with each new block."""
    asked, budget = settings.parse(values, "stream", "state"), values.budget
    path = asked.output_directory("to_label.csv") / "to_label.csv"

    with collector.paused():
        from patching_jax.cli import session, sheets
        from patching_jax.files import rows

    current = session.resume(asked)
    stream, patcher, count = current.stream, current.patcher, 0
    best: list[rows.Records] = []
    for block in current.batches(max(_LEAST_BLOCK_ROWS, 2 * budget), "choosing"):
        passed = block.labelled & (stream.labelled < stream.size)
        block = block.take(~(passed | (bool(stream.id_column) and patcher.knows(block.keys))))
        if block.size:
            pool, count = rows.join([*best, block]), count + block.size
            best = [pool.take(patcher.query(current.rows(pool), min(budget, pool.size)))]
    if budget > count:
        which = " without a label" if count < stream.size else ""
        raise InputError(f"--budget is {budget:,}, but {stream.path} has {count:,} rows{which}.")
    if earlier := sheets.set_aside(path):
        stream.notes.append(f"The earlier {path.name} has labels in it, and is now {earlier}.")
    sheets.to_label(path, stream, best[0].ids)
    kept.note(asked.state, [path])
    command.tell([*stream.notes, f"Chose {budget:,} of {count:,} rows, best first: {path}"])
