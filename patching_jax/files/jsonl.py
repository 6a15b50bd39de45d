"""JSON Lines: one object a line, whose keys are the columns."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from patching_jax.core.errors import InputError
from patching_jax.files import limits, text
from patching_jax.files.options import Options
from patching_jax.files.table import Record, Table, gather


def open_jsonl(path: Path, options: Options) -> Table:
    """Reads the file once for its keys. A key that a line lacks is an empty cell."""
    encoding = text.inspect(path, options.encoding)

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, content in enumerate(text.lines(path, encoding), 1):
            try:
                if content.strip():
                    yield line, {**json.loads(content)}
            except (ValueError, TypeError, RecursionError) as error:
                raise InputError(f"{path}, line {line} is not one whole JSON object.") from error

    nested: dict[str, bool] = {}
    for _, row in objects():
        nested |= {key: nested.get(key) or isinstance(row[key], list | dict) for key in row}
        limits.check_width(path, len(nested))
    if not nested:
        raise InputError(f"{path} has no rows.")

    def records() -> Iterator[Record]:
        for line, row in objects():
            yield line, ["" if row.get(key) is None else str(row[key]) for key in nested]

    aside = {key: "nested" for key in nested if nested[key]}
    return Table(path, tuple(nested), lambda: gather(records(), len(nested)), aside=aside)
