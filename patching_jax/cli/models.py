"""The model that `--model` names: an ONNX, joblib or booster's file, or `module:function`."""

from pathlib import Path
from typing import Any

import joblib

import patching_jax
from patching_jax.bases import boosters
from patching_jax.bases.protocol import Base, as_base
from patching_jax.core import user_code
from patching_jax.core.errors import InputError

_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".h5", ".keras", ".py")


def read(path: Path, layer: str | None) -> Any:
    """The base in a model's file, or whatever a joblib file or a function of the user's gives."""
    if not path.exists() and user_code.REFERENCE.fullmatch(str(path)):
        return user_code.run(f"--model={path}", user_code.find(str(path), "--model"))
    if path.suffix.lower() in _PICKLES:
        raise InputError(
            f"--model takes an ONNX file, a .joblib file, a model file of LightGBM, XGBoost or "
            f"CatBoost, or module:function, and {path} is none. "
            "Write a function that loads the model and returns it as a base."
        )
    if not path.is_file():
        raise InputError(f"There is no model file at {path}.")
    if path.suffix.lower() == ".joblib":
        return user_code.run(f"Loading {path}", lambda: joblib.load(path))
    if (booster := boosters.load(path)) is None:
        return patching_jax.from_onnx(path, layer)
    return patching_jax.from_sklearn(booster)


def load(path: Path, layer: str | None) -> Base:
    """As `read`, but always a base."""
    model = read(path, layer)
    if path.suffix.lower() == ".joblib" and not isinstance(model, Base):
        model = patching_jax.from_sklearn(model)
    if layer not in (None, as_base(model).layer):
        raise InputError(f"--layer is for ONNX files. For {path}, the base settles the layer.")
    return model
