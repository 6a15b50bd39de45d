"""Watch a network break when its digits turn upside down, and be repaired.

This is `compare` on the offline digits. It takes the same flags, such as --seeds=3.
"""

from absl import flags

from patching_jax.cli import compare


def define(values: flags.FlagValues) -> None:
    """Declares `compare`'s flags, with the demo's defaults."""
    compare.define(values)
    values.set_default("out", "out/demo")


run = compare.run
