"""The one format for stored state: a safetensors file with a JSON header and a checksum.

docs/state-format.md describes it. Nothing in a file is ever executed.
"""

import contextlib
import glob
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import safetensors
import safetensors.numpy

from patching_jax.errors import InputError
from patching_jax.storage import atomic, trees

FORMAT = 2
_HEADER = "patching_jax"
_MALFORMED = (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError)


class Origin(NamedTuple):
    """A file and its checksum, as a writer last read or wrote it."""

    path: Path
    sha256: str


class Stored(NamedTuple):
    """The content of a state file: JSON values, and arrays for `trees.restore`."""

    meta: dict[str, Any]
    arrays: dict[str, np.ndarray]
    origin: Origin


def save(path: Path, kind: str, meta: Mapping[str, Any], tree: Any) -> Origin:
    """Writes `meta` (JSON values) and the pytree `tree` as a state of `kind`, atomically."""
    arrays = trees.flatten(tree)
    header = {"format": FORMAT, "kind": kind, "meta": json.loads(json.dumps(meta))}
    header["sha256"] = _checksum(header, arrays)
    atomic.write(path, safetensors.numpy.save(arrays, {_HEADER: json.dumps(header)}))
    return Origin(path.resolve(), header["sha256"])


def save_after(
    origin: Origin | None, path: Path, kind: str, meta: Mapping[str, Any], tree: Any
) -> Origin:
    """As `save`, but refuses if another writer is at `path`, or has been there since `origin`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, but a state is one file.")
    with sole_writer(path):
        target = path.resolve()
        if (
            origin
            and origin.path == target
            and _checksum_on_disk(path) not in (origin.sha256, None)
        ):
            raise InputError(
                f"Another writer has changed the state {path} since it was loaded or saved here. "
                "Load it again, or save to another path."
            )
        # With the lock held, a scratch file can only be what a killed writer left.
        for scratch in target.parent.glob(f".{glob.escape(target.name)}.{'?' * 8}.partial"):
            scratch.unlink(missing_ok=True)
        return save(path, kind, meta, tree)


def load(path: Path, kind: str, upgrade: Callable[[dict, dict], tuple] | None = None) -> Stored:
    """Reads a state of `kind`, and refuses one that is damaged, newer, or of another kind.

    `upgrade` turns the meta and arrays of format 1 into today's, for a kind where they differ.
    """
    if not path.is_file():
        raise InputError(f"There is no state file at {path}.")
    damaged = f"{path} is damaged, or is not a patching-jax state"
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_HEADER])
            newer = header["format"] > FORMAT
            arrays = {} if newer else {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except _MALFORMED as error:
        raise InputError(f"{damaged} ({error}). Restore it from a copy.") from error
    if newer:
        raise InputError(
            f"{path} is in format {header['format']}, newer than format {FORMAT}, which this "
            "version reads. Upgrade patching-jax."
        )
    sha256 = header.pop("sha256", None)
    if sha256 != _checksum(header, arrays):
        raise InputError(f"{damaged} (its checksum does not match). Restore it from a copy.")
    if header["kind"] != kind:
        raise InputError(f"{path} holds the state of a {header['kind']}, not of a {kind}.")
    meta = header["meta"]
    if upgrade and header["format"] < FORMAT:
        meta, arrays = upgrade(meta, arrays)
    return Stored(meta, arrays, Origin(path.resolve(), sha256))


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Holds the right to write the state at `path`, or refuses if another writer has it.

    The operating system drops the lock when its holder dies. A thread may nest these blocks.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(
            f"Another writer is using the state {path}. Wait for it to end, or use another path."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _checksum_on_disk(path: Path) -> str | None:
    """None for a missing or unreadable state, which holds no work to protect."""
    with (
        contextlib.suppress(OSError, *_MALFORMED),
        safetensors.safe_open(path, "numpy") as file,
    ):
        return json.loads(file.metadata()[_HEADER])["sha256"]
    return None


def _checksum(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    content = json.dumps(header, sort_keys=True) + trees.digest(dict(arrays))
    return hashlib.sha256(content.encode()).hexdigest()
