"""Watch a network break when its digits turn upside down, and be repaired.

This is `compare` on the offline digits, with three seeds. It takes the same flags.
"""

from absl import flags

from patching_jax.cli import compare


def define(values: flags.FlagValues) -> None:
    """Declares `compare`'s flags, with the demo's defaults."""
    compare.define(values)
    values.set_default("seeds", 3)
    values.set_default("out", "out/demo")


run = compare.run
