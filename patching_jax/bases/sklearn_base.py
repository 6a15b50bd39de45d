"""A classifier with scikit-learn's interface as a base."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import utils
from sklearn.base import BaseEstimator

from patching_jax.bases import boosters, outputs, sklearn_columns, sklearn_digest, table_features
from patching_jax.bases.protocol import Base, Reading, running
from patching_jax.bases.rule import Rule
from patching_jax.bases.sklearn_inputs import Inputs
from patching_jax.core import validation
from patching_jax.core.classes import check_classes
from patching_jax.core.errors import InputError

_CHECKED_ROWS, _TOLERANCE = 64, 1e-3


class SklearnBase(Base):
    """What `from_sklearn` returns. Its features are what goes into the model's last step.

    Attributes:
        steps: The transformers before the `last` step.
        described: What the last step knows of its columns.
        flags: The number of columns whose gaps are flagged.
        overrules: Whether it gives only scores, which its labels need not follow.
        spells: Whether CatBoost's category 7 has the features of "7", as it has in a file.
    """

    rule: Rule
    spells = True

    def __init__(self, model: Any) -> None:
        self.model, self.last = model, sklearn_columns.unwrapped(model)[-1]
        self.steps = sklearn_columns.transformers(model)
        self.described = sklearn_columns.described(self.last)
        self.inputs = inputs = Inputs(model)
        self.columns, self.input_shape = inputs.columns, inputs.shape
        self.input_dtypes = {n: np.dtype(object) for n in self.columns or () if n in inputs.texts}
        self.classes = check_classes(model.classes_)
        self.fingerprint = sklearn_digest.digest(model)
        tags = isinstance(self.last, BaseEstimator) and utils.get_tags(self.last).input_tags
        takes_gaps = self.steps or not tags or tags.allow_nan
        self.flags = inputs.shape[0] if inputs.shape and takes_gaps else 0
        states, plain = hasattr(model, "predict_proba"), sklearn_columns.has_plain_rule(model)
        binary = states and len(self.classes) == 2
        thresholds = sklearn_columns.stated_thresholds(model) if binary else ()
        self.rule = Rule(thresholds, known=plain or not states)
        self.overrules = hasattr(model, "decision_function") and not (states or plain)
        self._shared, self._decider = sklearn_columns.opened(model)
        self._margins = sklearn_columns.gives_margins(model)
        self._checked = False
        self.holds_text = inputs.holds_text if inputs.hashed else None

    def tabular(self, layer: str) -> bool:
        return self.input_shape != ()

    def block_rows(self, x: Any) -> int:
        return table_features.BLOCK_ROWS

    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        named = self.inputs.named(x)
        typed = self.inputs.typed(named)
        coded = self.inputs.coded(typed)
        with running(x):
            shared = _through(self._shared, coded)
            probs, labels = self._ask(self._decider, shared)
            table = self._table(typed, shared) if layers else None
        if np.isfinite(probs).all():
            self._check(x, named, probs)
            self.rule.see(probs, labels)
            self.rule.probe(lambda rows: self._ask(self._decider, rows), shared, probs)
        found = [table_features.of_table(table, self.described) for _ in layers]
        if self.flags:
            found = [table_features.with_gaps(values, validation.gaps(x)) for values in found]
        return found, outputs.narrowed(probs), labels

    def table(self, x: Any) -> Any:
        """What the last step gets for the rows `x`: a frame, an array or sparse rows `[n, d]`."""
        typed = self.inputs.typed(self.inputs.named(x))
        return self._table(typed, _through(self._shared, self.inputs.coded(typed)))

    def stated(self, x: Any) -> np.ndarray:
        """`predict_proba` as the model gives it, or else what stands in for it, `[n, c]`."""
        if not hasattr(self.model, "predict_proba"):
            return self.read(x, [])[1]
        rows = self.inputs.coded(self.inputs.typed(self.inputs.named(x)))
        return np.asarray(self.model.predict_proba(_copy(rows)))

    def probabilities(self, stated: Any) -> Any:
        """What is `stated`, in NumPy or JAX, as distributions: one against all gives none."""
        xp = stated.__array_namespace__()
        if self._margins:
            return outputs.to_probabilities(stated[:, 1:], "logits")
        sums = stated.sum(1, keepdims=True)
        off = (abs(sums - 1) > 1e-4) & (sums > 0) & (stated.min(1, keepdims=True) >= 0)
        return stated / xp.where(off, sums, 1)

    def _table(self, typed: Any, shared: Any) -> Any:
        """`table`, from the rows as they are `typed` and as the `shared` steps leave them."""
        if self.steps:
            table = _through(self.steps[len(self._shared) :], shared)
        else:
            table = self.inputs.spelled(typed) if self.spells else typed
        if isinstance(table, pd.DataFrame) or scipy.sparse.issparse(table):
            return table
        return np.asarray(table).reshape(len(table), -1)

    def _ask(self, model: Any, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities `[n, c]` and the slots `[n]` of the labels that `model` gives."""
        classes = np.asarray(self.model.classes_)
        if hasattr(model, "predict_proba"):
            stated = np.asarray(model.predict_proba(_copy(rows)))
            labels = _predict(model, _copy(rows), stated)
            return self.probabilities(stated), outputs.slots(labels, classes)
        labels = outputs.slots(model.predict(_copy(rows)), classes)
        pairwise = len(classes) > 2 and getattr(self.last, "decision_function_shape", "") == "ovo"
        if pairwise or not hasattr(model, "decision_function"):
            return outputs.of_labels(labels, len(classes)), labels
        scores = np.asarray(model.decision_function(_copy(rows)))
        return outputs.favouring(outputs.to_probabilities(scores, "logits"), labels), labels

    def _check(self, x: Any, named: Any, probs: np.ndarray) -> None:
        """Once, compares `probs` with those of the whole model on the user's own full rows."""
        if self._checked or not len(rows := np.flatnonzero(validation.gaps(x).sum(1) == 0)):
            return
        rows = rows[:_CHECKED_ROWS]
        given = [named[i] for i in rows] if self.input_shape == () else validation.take(named, rows)
        try:
            with warnings.catch_warnings(action="ignore"):
                own = self._ask(self.model, given)[0]
                differ = np.abs(own - probs[rows]).max(1) > _TOLERANCE
                # A model that answers at random proves nothing.
                wrong = differ.any() and np.allclose(own, self._ask(self.model, given)[0])
        except Exception:  # Then it takes them only once they are cast.
            wrong = False
        if wrong:
            typed = self.inputs.coded(self.inputs.typed(given))
            raise InputError(
                f"The base differs from the model itself on {differ.sum()} of {len(rows)} rows. "
                f"{_cause(given, typed)} Wrap the model with from_function."
            )
        self._checked = True


def from_sklearn(model: Any) -> SklearnBase:
    """A base from a fitted classifier or Pipeline; LightGBM's, XGBoost's and CatBoost's too.

    A `Booster` knows its classes as 0, 1, 2 and so on.

    The model is not copied, so do not fit it again. One without `predict_proba` keeps its labels,
    and the softmax of its `decision_function` stands in for probabilities.
    """
    if isinstance(model, type) or not hasattr(model, "predict"):
        raise InputError(f"from_sklearn takes a fitted classifier, not a {type(model).__name__}.")
    model = boosters.as_classifier(model)
    if getattr(model, "classes_", None) is None or not len(model.classes_):
        raise InputError(
            f"This {type(model).__name__} has no classes_: it is not fitted, or is no classifier "
            "with scikit-learn's interface. from_function takes any other."
        )
    if np.ndim(model.classes_[0]) or getattr(model, "multilabel_", False):
        raise InputError("The model gives several labels a row. A base gives one.")
    return SklearnBase(model)


def _predict(model: Any, rows: Any, probs: np.ndarray) -> Any:
    """`model.predict(rows)`. If it asks for their `probs`, as forests do, they cost nothing."""
    if not isinstance(model, BaseEstimator | boosters.Booster) or hasattr(model, "__del__"):
        return model.predict(rows)

    def predict_proba(X: Any, *more: Any, **options: Any) -> Any:
        same = X is rows and not more and not any(options.values())
        return probs.copy() if same else model.predict_proba(X, *more, **options)

    twin = object.__new__(type(model))
    vars(twin).update(vars(model), predict_proba=predict_proba)
    return twin.predict(rows)


def _through(steps: Sequence[Any], rows: Any) -> Any:
    rows = _copy(rows) if steps else rows
    for step in steps:
        rows = step.transform(rows)
    return rows


def _copy(rows: Any) -> Any:
    """Any part of a model may work in place."""
    return rows.copy() if hasattr(rows, "copy") else rows


def _cause(given: Any, typed: Any) -> str:
    if isinstance(given, pd.DataFrame):
        if not isinstance(typed, pd.DataFrame):
            return "It reads columns by name, but does not list them in feature_names_in_."
        if cast := [name for name in given if not given[name].equals(typed[name])]:
            return f"The column {cast[0]!r} has another type or other categories than in training."
    return "Its answer for a row depends on the other rows, or on more than its steps."
