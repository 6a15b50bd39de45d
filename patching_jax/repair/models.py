"""The model that `--model` names: an ONNX file, a joblib file, or `module:function`."""

import pkgutil
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import patching_jax
from patching_jax.bases.protocol import Base, as_base
from patching_jax.errors import InputError

_FUNCTION = re.compile(r"(.+):([^\W\d][\w.]*)")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".h5", ".keras", ".py")


def load(path: Path, layer: str | None) -> Base:
    """The base at `path`. All but an ONNX file run the user's code."""
    function = None if path.exists() else _FUNCTION.fullmatch(str(path))
    if not function and path.suffix.lower() in _PICKLES:
        raise InputError(
            f"--model takes an ONNX file, a .joblib file or module:function, and {path} is none. "
            "Write a function that loads the model and returns it as a base."
        )
    if not function and path.suffix.lower() != ".joblib":
        return _quietly(patching_jax.from_onnx, path, layer)
    base = _call(*function.groups()) if function else _unpickle(path)
    if layer not in (None, base.layer):
        raise InputError(f"--layer is for ONNX files. For {path}, the base settles the layer.")
    return base


def _call(module: str, function: str) -> Base:
    source = Path(module)
    folder, name = (source.parent, source.stem) if source.suffix == ".py" else (Path(), module)
    where = f"--model={module}:{function}"
    return as_base(_run(where, folder, lambda: pkgutil.resolve_name(f"{name}:{function}")()))


def _unpickle(path: Path) -> Base:
    import joblib

    if not path.is_file():
        raise InputError(f"There is no model file at {path}.")
    model = _run(f"Loading {path}", Path(), lambda: joblib.load(path))
    return model if isinstance(model, Base) else _quietly(patching_jax.from_sklearn, model)


def _run(what: str, folder: Path, code: Callable[[], Any]) -> Any:
    """The result of the user's `code`, which may import from `folder`, then or later."""
    # Last, so that no file of the user's hides a library that is yet to be imported.
    if (home := str(folder.resolve())) not in sys.path:
        sys.path.append(home)
    try:
        return code()
    except Exception as error:
        raise InputError(f"{what} failed with {type(error).__name__}: {error}") from error


def _quietly(wrap: Callable[..., Base], *arguments: Any) -> Base:
    """The summary has the base's notes, so they need no warning too."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return wrap(*arguments)
