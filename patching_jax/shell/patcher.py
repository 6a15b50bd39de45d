"""`Patcher`: the plain one, as a classifier of scikit-learn's."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

from patching_jax.core import concurrency
from patching_jax.core.classes import check_labels, read_labels, to_slots
from patching_jax.core.errors import InputError, check_choice
from patching_jax.patcher import weighting
from patching_jax.shell.plain import PlainPatcher

UNSORTED = (
    "classes_ is not sorted, as it begins with the base's outputs. scikit-learn's scores of "
    "probabilities, such as log loss and AUC, take it to be. Sort the columns for them."
)


class Patcher(PlainPatcher, ClassifierMixin, BaseEstimator):
    __doc__ = PlainPatcher.__doc__

    @property
    def n_features_in_(self) -> int:
        """The number of cells in a row, once it is known."""
        if self._state.layout.shape is None:
            raise AttributeError("n_features_in_ is unknown until rows have been learned from.")
        return int(np.prod(self._state.layout.shape))

    def score(self, x: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that are predicted as labelled. Nothing is learned."""
        predicted = self.predict(x).tolist()
        labels = check_labels(y, len(predicted))
        if not labels:
            raise InputError("There are no rows to score.")
        meant = read_labels(labels, self._state.classes or sorted(set(predicted)))
        to_slots([*predicted, *filter(pd.notna, meant)], (), limit=2 * len(labels))
        weights = weighting.check_sample_weight(sample_weight, pd.notna(np.array(meant, object)))
        if not weights.any():
            raise InputError("Every row has the weight zero, so there are none to score.")
        return float(
            np.average(np.array(meant, object) == np.array(predicted, object), weights=weights)
        )

    def fit(
        self, x: Any, y: Any, sample_weight: Any = None, *, time: Any = None, ids: Any = None
    ) -> Self:
        """Forgets all that it has learned, any reference too, and then learns as `partial_fit`."""
        with self._changing():
            fresh = self.__sklearn_clone__()
            fresh.partial_fit(x, y, sample_weight=sample_weight, time=time, ids=ids)
            if not fresh._state.ledger.blocks:
                raise InputError("fit needs a labelled row whose weight is not zero.")
            if list(fresh._state.classes) != np.sort(fresh.classes_).tolist():
                warnings.warn(UNSORTED, stacklevel=2)
            self._become(fresh)
        return self

    @concurrency.exclusive
    def set_params(self, **params: Any) -> Self:
        """Starts afresh with other arguments, unless they are the present ones."""
        present = self.get_params()
        for name in params:
            check_choice("parameter", name, present)
        if any(value is not present[name] for name, value in params.items()):
            self._become(type(self)(**present | params))
        return self

    def __sklearn_clone__(self) -> Self:
        """A new one around the same base, which is never changed and so needs no copy."""
        return type(self)(**self.get_params())

    def __sklearn_is_fitted__(self) -> bool:
        """Until it has learned, it answers as the base does."""
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        rows, tags.requires_fit = tags.input_tags, False
        # Cells go to the base unchanged, so it is the base that may refuse them.
        rows.sparse = rows.categorical = rows.string = rows.allow_nan = True
        return tags

    def _become(self, other: Self) -> None:
        self.base, self._attached, self._state = other.base, other._attached, other._state
        self._params, self._doubts = other._params, other._doubts
