"""A repair and its model as one MLflow model, which takes the user's own rows."""

import hashlib
import importlib.metadata
import io
import json
import os
import re
import sys
import tempfile
import types
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import scipy.sparse

import patching_jax
from patching_jax.bases import further
from patching_jax.core import validation
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Layout
from patching_jax.export import feeding
from patching_jax.export.summary import Exported

_PACKAGE = patching_jax.__name__
_SERVED_CODE = ("bases/*.py", "core/*.py", "export/feeding.py", "export/serving.py")
_ALWAYS = ("cloudpickle", "narwhals", "numpy", "onnxruntime", "pandas", "scipy")
# What the bases import, whatever the model is made of.
_FOR_BASES = {"sklearn_base": "sklearn", "transformers_base": "PIL"}
_MOST_COLUMNS = 1024


def save_mlflow(
    patcher: Any,
    path: str | os.PathLike[str],
    x: Any = None,
    y: Any = None,
    *,
    stored_rows: bool = False,
    columns: Sequence[str] = (),
    requirements: Sequence[str] = (),
) -> Exported:
    """Writes a folder for `mlflow.pyfunc.load_model`, which needs neither JAX nor this package.

    Its `predict` takes rows as the patcher does, and gives the columns `label` and `p_CLASS`.

    Args:
        patcher: The `Patcher`.
        path: The folder. An earlier MLflow model there is replaced once the new one is whole.
        x: As for `Patcher.export`.
        y: As for `Patcher.export`.
        stored_rows: Likewise.
        columns: Your names for columns that the model has renamed. By default those of `x`.
        requirements: Further lines for requirements.txt, for what your own code imports.
    """
    try:
        import mlflow.pyfunc
        import onnx

        from patching_jax.bases import onnx_graph
        from patching_jax.export import serving
    except ImportError as error:
        raise InputError("An MLflow model needs the extra: pip install '.[mlflow]'.") from error
    if not hasattr(patcher, "export"):
        raise InputError(f"save_mlflow takes a Patcher, not a {type(patcher).__name__}.")
    target = Path(path).resolve()
    if (target.is_file() or any(target.glob("*"))) and not (target / "MLmodel").is_file():
        raise InputError(f"{path} exists, and is not an MLflow model. Name a new folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    beside = tempfile.TemporaryDirectory(".partial", f".{target.name}.", target.parent)
    with beside as name, warnings.catch_warnings():
        scratch = Path(name)
        (data := scratch / "repair").mkdir()
        exported = patcher.export(data / serving.EXPORT, x, y, stored_rows=stored_rows)
        model = onnx.load(exported.path)
        described = {entry.key: entry.value for entry in model.metadata_props}
        layout = Layout.from_json(json.loads(described["rows"]))
        classes = json.loads(described["classes"])
        base = further.attach(patcher.base, layout.columns)[0]
        layout = layout._replace(columns=layout.columns or getattr(base, "own", None))
        inputs = onnx_graph.inputs(model.graph)
        layers = [exported.layers.get(n, n) for n in feeding.FEATURES if n in inputs]
        content, modules = _pickled((feeding.Feeder(base, inputs, layers), layout))
        (data / serving.FEEDER).write_bytes(content)
        pinned, own_code = _needs(modules)
        package = _copy_code(scratch)
        warnings.filterwarnings("ignore", ".*An input example")  # That would be a row.
        mlflow.pyfunc.save_model(
            scratch / "new",
            loader_module=f"{package.name}.export.serving",
            data_path=str(data),
            code_paths=[str(package), *own_code],
            signature=_signature(base, layout, x, columns, inputs, classes),
            pip_requirements=[*pinned, *requirements],
        )
        if target.exists():
            target.rename(scratch / "old")
        (scratch / "new").rename(target)
    size = sum(file.stat().st_size for file in target.rglob("*") if file.is_file())
    return exported._replace(path=Path(path), size=size, inputs={"rows": "your own"}, layers={})


def _pickled(value: Any) -> tuple[bytes, set[str]]:
    """The pickle of `value`, and the modules that loading it imports."""
    modules: set[str] = set()

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, obj: Any) -> Any:
            if isinstance(obj, types.ModuleType):
                modules.add("jax" if obj is patching_jax else obj.__name__)
                return NotImplemented
            reduced = super().reducer_override(obj)
            if reduced is NotImplemented and callable(obj):  # It goes by its name.
                modules.add(getattr(obj, "__module__", None) or "builtins")
            return reduced

    try:
        Pickler(file := io.BytesIO()).dump(value)
    except Exception as error:  # The user's model may raise anything.
        raise InputError(f"The model cannot be pickled for MLflow ({error}).") from error
    return file.getvalue(), modules


def _needs(modules: set[str]) -> tuple[list[str], list[str]]:
    """The pinned requirements for importing `modules`, and the paths of the user's own code."""
    names = {*_ALWAYS, *(module.partition(".")[0] for module in modules)}
    names.update(name for base, name in _FOR_BASES.items() if f"{_PACKAGE}.bases.{base}" in modules)
    if "jax" in names:
        raise InputError(
            "The base's function uses JAX, which an MLflow model does without. Wrap the model "
            "with from_flax or from_onnx, and the export holds it whole."
        )
    installed, projects, paths = importlib.metadata.packages_distributions(), {"mlflow-skinny"}, []
    for name in sorted(names - sys.stdlib_module_names - {_PACKAGE, "__main__"}):
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        if name in installed:
            projects.update(installed[name])
        elif file.suffix == ".py":
            paths.append(str(file.parent if file.stem == "__init__" else file))
    # An index knows no local versions, such as "+cpu".
    versions = {name: importlib.metadata.version(name).partition("+")[0] for name in projects}
    return sorted(f"{name}=={version}" for name, version in versions.items()), paths


def _copy_code(folder: Path) -> Path:
    """The code that serves, as a package whose name no other version of it has."""
    root = Path(patching_jax.__file__).parent
    files = sorted(file for pattern in _SERVED_CODE for file in root.glob(pattern))
    texts = {file.relative_to(root): file.read_text("utf-8") for file in files}
    package = folder / f"{_PACKAGE}_{hashlib.sha256(repr(texts).encode()).hexdigest()[:12]}"
    for name, text in {Path("__init__.py"): "", Path("export/__init__.py"): "", **texts}.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        text = re.sub(rf"\bfrom {_PACKAGE}\b", f"from {package.name}", text)
        (package / name).write_text(text, "utf-8")
    return package


def _signature(
    base: Any, layout: Layout, x: Any, columns: Sequence[str], inputs: Any, classes: Sequence[Any]
) -> Any:
    """Cells have any type: MLflow would refuse integers as doubles, and categories as strings."""
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema, TensorSpec

    rows = None if x is None or base.takes_images else validation.as_rows(x)
    shape = layout.shape or base.input_shape or (1,)
    specs: list[Any]
    if names := layout.columns:
        given = validation.check_columns(columns or getattr(rows, "columns", ()))
        found = validation.match_columns(names, given)
        spelled = {name: given[place] for name, place in found.items()}
        specs = [ColSpec(AnyType(), spelled.get(name, name)) for name in names]
    elif len(shape) == 1 and shape[0] <= _MOST_COLUMNS and not scipy.sparse.issparse(rows):
        specs = [ColSpec(AnyType())] * shape[0]
    else:
        dtype = np.uint8 if base.takes_images else next(iter(inputs.values()))[0]
        sizes = (-1, *(size or -1 for size in shape))
        specs = [TensorSpec(np.dtype(getattr(rows, "dtype", dtype)), sizes)]
    label = {str: "string", bool: "boolean", int: "long"}[type(classes[0])]
    probs: list[Any] = [ColSpec("double", f"p_{name}") for name in classes]
    return ModelSignature(Schema(specs), Schema([ColSpec(label, "label"), *probs]))
