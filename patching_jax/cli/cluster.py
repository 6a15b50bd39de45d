"""The flags that spread a sweep over machines."""

import ipaddress
import re
import signal
import socket

from absl import flags

from patching_jax.core.errors import InputError


def define(values: flags.FlagValues) -> None:
    """Declares `--shard`, `--coordinator` and `--process`."""
    flags.DEFINE_string("shard", "0/1", "Do part i of n, from 0, alone: for job arrays.", values)
    about = (
        "Share each batch of runs among hosts: HOST:PORT of process 0, or `auto` where JAX can "
        "find that out (Slurm, Cloud TPU)."
    )
    flags.DEFINE_string("coordinator", None, about, values)
    flags.DEFINE_string("process", None, "With --coordinator=HOST:PORT, which i/n this is.", values)


def join(values: flags.FlagValues) -> tuple[int, int]:
    """Joins the other hosts, if there are any, and returns this job's shard as `(i, n)`."""
    import jax

    shard = _fraction("shard", values.shard)
    if values.coordinator:
        # JAX's preemption service would swallow SIGTERM. So would a handler in Python, which
        # cannot run while this process waits for the others.
        jax.config.update("jax_enable_preemption_service", False)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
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
        jax.distributed.initialize(
            values.coordinator,
            count,
            index,
            cluster_detection_method="deactivate",  # It can query a cloud's metadata address.
            coordinator_bind_address=bind_address(values.coordinator) if index == 0 else None,
        )
    elif values.process:
        raise InputError("--process needs --coordinator. For separate jobs, use --shard.")
    return shard


def bind_address(coordinator: str) -> str:
    """Where process 0 listens: at `HOST:PORT` alone, unless other hosts could not reach it there.

    Many systems resolve their own name to loopback, while others resolve it to the real address.
    """
    host, _, port = coordinator.rpartition(":")
    try:
        addresses = {str(found[4][0]) for found in socket.getaddrinfo(host.strip("[]"), None)}
    except socket.gaierror as error:
        raise InputError(f"Cannot find the host of --coordinator={coordinator}.") from error
    meant_as_given = host == "localhost" or host.strip("[]") in addresses
    loopback = any(ipaddress.ip_address(address).is_loopback for address in addresses)
    return f"[::]:{port}" if loopback and not meant_as_given else coordinator


def _fraction(flag: str, text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text or "")
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--{flag} must be i/n with i from 0 to n-1, such as 0/4; got {text}.")
    return int(match[1]), int(match[2])
