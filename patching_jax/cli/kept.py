"""What lies beside a state: the earlier states for `undo`, and a list of the files made from it.

The states are numbered copies in the folder STATE.kept. The state's own place among them is that of
the copy with the same bytes, or else after the last. No record of it exists that could be wrong, so
a command may be killed between any two steps. Whoever changes them holds `state.sole_writer`.
"""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from patching_jax.storage import atomic


def copies(state: Path) -> list[Path]:
    """The kept states, oldest first."""
    return sorted(_folder(state).glob("[0-9]" * 6))


def place(state: Path) -> int:
    """How many kept states come before `state`."""
    found = copies(state)
    filecmp.clear_cache()
    same = (i for i, copy in enumerate(found) if filecmp.cmp(copy, state, shallow=False))
    return max(same, default=len(found)) if state.exists() else len(found)


@contextlib.contextmanager
def keeping(state: Path, keep: int) -> Iterator[None]:
    """Around a run's save: drops the undone states, and keeps those before the last `keep` runs."""
    drop(state, copies(state)[place(state) + 1 :] if state.exists() else copies(state))
    if keep:
        _add(state)
    yield
    drop(state, copies(state)[: max(place(state) - keep, 0) if keep else None])


def restore(state: Path, copy: Path) -> None:
    """Makes `copy` the state, and keeps the one that it replaces."""
    _add(state)
    _copy(copy, state)


def drop(state: Path, some: list[Path]) -> None:
    """Deletes `some` kept states, and what a killed command left among them."""
    for path in (*reversed(some), *_folder(state).glob(".*")):
        path.unlink()


def note(state: Path, made: Iterable[Path]) -> None:
    """Notes files that were `made` from `state`, unless its folder is read-only."""
    lines = [f"{name}\n" for path in made if (name := str(path.resolve())) not in outputs(state)]
    with contextlib.suppress(OSError), _list(state).open("ab") as file:
        file.write(os.fsencode("".join(lines)))


def outputs(state: Path) -> list[str]:
    """Those of the noted files that still exist."""
    noted = _list(state).read_bytes() if os.access(_list(state), os.R_OK) else b""
    return [name for name in dict.fromkeys(os.fsdecode(noted).splitlines()) if Path(name).exists()]


def _list(state: Path) -> Path:
    return state.resolve().with_name(f".{state.resolve().name}.outputs")


def _folder(state: Path) -> Path:
    return Path(f"{state.resolve()}.kept")


def _add(state: Path) -> None:
    found = copies(state)
    if state.exists() and place(state) == len(found):
        _copy(state, _folder(state) / f"{int(found[-1].name) + 1 if found else 1:06}")


def _copy(source: Path, target: Path) -> None:
    with atomic.replacing(target) as scratch:
        atomic.copy_access(source, scratch)  # Before it holds anything.
        shutil.copyfile(source, scratch)
