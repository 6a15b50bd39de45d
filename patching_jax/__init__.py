"""Repair a trained classifier under concept drift, without retraining it.

The names in `__all__` are the public interface. They load on first use, so that importing the
package does not import JAX.
"""

import importlib
from typing import Any

from patching_jax.core import collector

__version__ = "0.3.0"

_HOMES = {
    # Repairing a model.
    "Patcher": "shell.patcher",
    "backtest": "backtesting.replay",
    "from_flax": "bases.flax_base",
    "from_function": "bases.function_base",
    "from_onnx": "bases.onnx_base",
    "from_scores": "bases.scores",
    "from_sklearn": "bases.sklearn_base",
    "from_torch": "bases.torch_base",
    "from_transformers": "bases.transformers_base",
    "resnet18": "bases.resnet",
    "save_mlflow": "export.mlflow_model",
    "to_river": "shell.river_adapter",
    # Following a moving boundary.
    "BoundaryTracker": "adapt.boundary_tracker",
    # Adding a method.
    "Batch": "core.learner",
    "Inputs": "core.learner",
    "Learner": "core.learner",
    "Prediction": "core.learner",
    "evaluate": "studies.studies",
    "study": "studies.studies",
    "Scenario": "studies.studies",
    "Stream": "studies.streams",
    "friedman": "report.ranking",
    "critical_difference_plot": "report.ranking",
    "base_update_learner": "patching.rivals:base_update",
    "freezing_learner": "patching.rivals:freezing",
    "auto_learner": "auto.learner:auto",
    "baseline_learner": "patching.rivals:baseline",
    "patching_learner": "patching.variants:patching",
    "ridge_learner": "auto.ridge:ridge",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _HOMES[name].partition(":")
    with collector.paused():
        globals()[name] = getattr(
            importlib.import_module(f"{__name__}.{module}"), attribute or name
        )
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
