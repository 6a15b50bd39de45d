import pytest

from patching_jax.files import rows, stream
from patching_jax.files.options import Options


@pytest.fixture
def read(tmp_path):
    """Reads a path, or saves text or bytes first, and gives the stream and all its rows."""

    def read(content, name="rows.csv", known=None, **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        opened = stream.open_rows(path, Options(**options), known)
        return opened, rows.join(list(opened.rows()))

    return read
