"""Zip files, which hold both images and NumPy's arrays."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from patching_jax.errors import InputError
from patching_jax.files import limits


@contextlib.contextmanager
def reading(path: Path) -> Iterator[zipfile.ZipFile]:
    """Opens a zip that is within the limits. Nothing is ever unpacked to disk."""
    try:
        with zipfile.ZipFile(path) as archive:
            # zipfile never returns more of a member than its declared size.
            limits.check_unpacked(path, sum(member.file_size for member in archive.infolist()))
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise InputError(f"{path} is encrypted. Unpack it first.")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(f"{path} is damaged, or is a zip of an unknown kind ({error}).") from error
