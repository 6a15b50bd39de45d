"""Writes a saved state as one ONNX file or as an MLflow model, to be served without JAX.

Give --model too, unless the state holds its base. The file is checked against the state before it
is written: on rows of --stream, or else on made-up ones. The state stays as it is.
"""

from typing import Any

from absl import flags

import patching_jax
from patching_jax.cli import command, kept, settings
from patching_jax.core.errors import InputError

_WRITTEN = {"onnx": "repair.onnx", "mlflow": "mlflow"}
_ROWS, _IMAGES = 2000, 200


def define(values: flags.FlagValues) -> None:
    """Declares the flags."""
    about = (
        "One ONNX file, or a folder for MLflow that also holds the model and takes your own rows."
    )
    flags.DEFINE_enum("format", "onnx", list(_WRITTEN), about, values)
    about = "Whether to keep the parts of the patch that hold the features of your rows."
    flags.DEFINE_boolean("stored_rows", False, about, values)
    about = "Rows to check the file on, and to measure what it lacks. None goes into the file."
    settings.define(values, "export", ["state", *settings.MODEL, *settings.READING], stream=about)


def run(values: flags.FlagValues) -> None:
    """Writes repair.onnx, or the folder mlflow."""
    asked, name = settings.parse(values, "state"), _WRITTEN[values.format]
    if asked.out.lower().endswith(".onnx"):
        raise InputError(f"--out names a folder, in which {name} is written, not {asked.out}.")
    path = asked.output_directory(name) / name

    from patching_jax.cli import session
    from patching_jax.cli.feed import Feed

    patcher, x, y = _with_rows(asked) if asked.stream else (session.load(asked), None, None)
    if values.format == "mlflow":
        schema = patcher.reading and Feed.from_json(patcher.reading["feed"]).schema
        options = {"stored_rows": values.stored_rows, "columns": schema.layout if schema else ()}
        exported = patching_jax.save_mlflow(patcher, path, x, y, **options)
    else:
        exported = patcher.export(path, x, y, stored_rows=values.stored_rows)
    kept.note(asked.state, [path])
    command.tell([str(exported)])


def _with_rows(asked: settings.Settings) -> tuple[Any, Any, Any]:
    """The patcher, with rows from all over the stream: labelled ones, if it has any."""
    import numpy as np

    from patching_jax.cli.session import resume
    from patching_jax.core.classes import read_labels
    from patching_jax.files import rows

    session = resume(asked)
    stream, patcher, random = session.stream, session.patcher, np.random.default_rng(0)
    share = (_ROWS if stream.table else _IMAGES) / (stream.labelled or stream.size)
    offered = (part.take(part.labelled | (not stream.labelled)) for part in stream.rows())
    sample = rows.join([part.take(random.random(part.size) < share) for part in offered])
    labels = read_labels(sample.labels, patcher.classes_.tolist()) if stream.labelled else None
    return patcher, session.rows(sample), labels
