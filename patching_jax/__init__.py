"""Repair a trained classifier under concept drift, without retraining it.

The names in `__all__` are the public interface. They load on first use, so that importing the
package does not import JAX.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Batch": "learner",
    "Inputs": "learner",
    "Learner": "learner",
    "Prediction": "learner",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
