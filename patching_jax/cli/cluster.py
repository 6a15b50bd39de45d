"""The flags that spread a sweep over machines."""

import re

from absl import flags

from patching_jax.errors import InputError


def define(values: flags.FlagValues) -> None:
    """Declares `--shard`, `--coordinator` and `--process`."""
    flags.DEFINE_string(
        "shard", "0/1", "Do part i of n, from 0, on its own: for job arrays.", flag_values=values
    )
    flags.DEFINE_string(
        "coordinator",
        None,
        "Share each batch of runs among hosts: HOST:PORT of process 0, or `auto` where JAX can "
        "find that out (Slurm, Cloud TPU).",
        flag_values=values,
    )
    flags.DEFINE_string(
        "process", None, "With --coordinator=HOST:PORT, this is process i/n.", flag_values=values
    )


def join(values: flags.FlagValues) -> tuple[int, int]:
    """Joins the other hosts, if there are any, and returns this job's shard as `(i, n)`."""
    import jax

    shard = _fraction("shard", values.shard)
    if values.coordinator == "auto":
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise InputError(
                "JAX found no cluster. Give --coordinator=HOST:PORT and --process=i/n."
            ) from error
    elif values.coordinator:
        index, count = _fraction("process", values.process)
        if not re.fullmatch(r".+:\d+", values.coordinator):
            raise InputError(f"--coordinator={values.coordinator} must be HOST:PORT or auto.")
        # Detection can query a cloud's metadata address, and the default is to listen everywhere.
        jax.distributed.initialize(
            values.coordinator,
            count,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=values.coordinator,
        )
    elif values.process:
        raise InputError("--process needs --coordinator. For separate jobs, use --shard.")
    return shard


def _fraction(flag: str, text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text or "")
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--{flag} must be i/n with i from 0 to n-1, such as 0/4; got {text}.")
    return int(match[1]), int(match[2])
