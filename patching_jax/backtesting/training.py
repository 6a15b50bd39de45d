"""Training a clone of the user's model, with more weight on recent rows where it takes that."""

import contextlib
import inspect
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from patching_jax.backtesting.history import History

HALF_LIFE = 0.15  # As a share of the history's rows.


def weights(history: History, rows: slice, ageing: bool = True) -> np.ndarray:
    """The weights of `rows`, with a mean of 1 before `ageing` halves those of earlier ones."""
    own = np.ones(rows.stop - rows.start) if history.weights is None else history.weights[rows]
    ages = np.arange(len(own))[::-1] * ageing
    return own / own.mean() * 0.5 ** (ages / (HALF_LIFE * len(history.truth)))


def unfitted(model: Any) -> Any:
    """A clone of `model`."""
    try:
        return clone(model)
    except RuntimeError:  # CatBoost copies its lists, for which `clone` gives it up.
        return type(model)(**model.get_params(deep=False))


def fit(model: Any, history: History, stop: int, ageing: bool) -> tuple[Any, bool]:
    """A clone of `model` fitted to the rows before `stop`, and whether it took their `weights`."""
    rows, keyword = slice(0, stop), weight_keyword(model)

    def fitted(**more: Any) -> Any:
        fresh = unfitted(model)
        fresh.fit(history.rows(rows).copy(), history.labels(rows), **more)  # It may work in place.
        return fresh

    if keyword and (ageing or history.weights is not None):
        with contextlib.suppress(Exception):  # A wrapper may refuse what its signature takes.
            return fitted(**{keyword: weights(history, rows, ageing)}), True
    return fitted(), False


def weight_keyword(model: Any) -> str | None:
    """The argument of `model.fit` that is likely to take the rows' weights, if there is one."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return (keyword := weight_keyword(last)) and f"{name}__{keyword}"
    parameters = inspect.signature(model.fit).parameters
    if "sample_weight" in parameters:
        return "sample_weight"
    if not any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
        return None
    inner = getattr(model, "estimator", None)  # A search hands its arguments on.
    return weight_keyword(inner) if hasattr(inner, "fit") else "sample_weight"
