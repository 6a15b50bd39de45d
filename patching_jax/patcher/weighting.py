"""How much each labelled row counts: its sample weight times the weight of its class."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from patching_jax.core import padding
from patching_jax.core.classes import Label, check_classes, to_slots
from patching_jax.core.errors import InputError

ClassWeight: TypeAlias = str | dict[Label, float] | None

_LARGEST = 1e100
_HALF_LIFE = 4096  # Rows.
_ENOUGH_LABELS = 10


class Weighting(NamedTuple):
    """The weights of classes, and the running totals that scale all weights to a mean of 1.

    Attributes:
        class_weight: None, `"balanced"`, or the weights of some classes; the others have 1.
        rows: The recent rows. Older ones count for less.
        totals: `[c]`, their sample weights, summed by class.
        labels: `[c]`, the labels of each class since the patches began.
    """

    class_weight: ClassWeight = None
    rows: float = 0.0
    totals: np.ndarray = np.zeros(0)
    labels: np.ndarray = np.zeros(0, np.int64)

    def add(self, classes: int, slots: np.ndarray, sample_weight: np.ndarray) -> "Weighting":
        """The totals after further rows, given their `slots` and `sample_weight`, each `[n]`."""
        kept = 0.5 ** (len(slots) / _HALF_LIFE)
        totals, labels = (padding.pad_to(old, classes) for old in (self.totals, self.labels))
        return self._replace(
            rows=kept * self.rows + len(slots),
            totals=kept * totals + np.bincount(slots, sample_weight, classes),
            labels=labels + np.bincount(slots, minlength=classes),
        )

    def factors(self, classes: Sequence[Label]) -> np.ndarray:
        """`[c]`, what the sample weights of each class are multiplied by, once rows are added."""
        totals = padding.pad_to(self.totals, len(classes))
        if self.class_weight == "balanced":
            weights = 1 / np.maximum(totals, totals.sum() / _LARGEST or 1)
        else:
            weights = self.stated(classes)
        return weights * self.rows / (weights @ totals or 1)

    def stated(self, names: Sequence[Label]) -> np.ndarray:
        """The weight `[n]` that the user has given to each of the classes `names`, or else 1."""
        given = self.class_weight if isinstance(self.class_weight, dict) else {}
        return np.array([given.get(name, 1.0) for name in names], float)

    def spared(self, classes: Sequence[Label]) -> np.ndarray:
        """`[c]` bool: the classes that weigh much, but have too few labels to judge a patch by."""
        if self.class_weight is None or not self.rows:
            return np.zeros(len(classes), bool)
        heavy = self.factors(classes) * self.totals.sum() / self.rows > 1.5
        return heavy & (padding.pad_to(self.labels, len(classes)) < _ENOUGH_LABELS)


def are_weights(values: np.ndarray) -> np.ndarray:
    """Whether each of `values` `[n]` can be a weight."""
    return (values >= 0) & (values <= _LARGEST)


def check_class_weight(class_weight: Any, classes: Sequence[Label]) -> ClassWeight:
    """A user's `class_weight`, for a model that knows `classes`, if it knows any yet."""
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return class_weight
    if not isinstance(class_weight, Mapping):
        raise InputError(
            f'class_weight must be "balanced" or a dictionary of weights, not {class_weight!r:.80}.'
        )
    weights = dict(zip(check_classes(list(class_weight)), class_weight.values(), strict=True))
    for name, weight in weights.items():
        if not (isinstance(weight, numbers.Real) and 0 <= float(weight) <= _LARGEST):
            raise InputError(
                f"class_weight gives {name!r} the weight {weight!r}. A weight must be a finite "
                "number, 0 or more."
            )
    # As in scikit-learn, a class that is yet to come may be named only if all the others are.
    unknown = to_slots(list(weights), classes)[1][len(classes) :]
    if unknown and not set(classes) <= set(weights):
        raise InputError(
            f"class_weight names {unknown[0]!r}, which is not among the classes "
            f"{list(classes)!r:.200}. To weight a class that is yet to come, name all of those too."
        )
    if classes and not any(weights.get(name, 1) for name in (*classes, *weights)):
        raise InputError("class_weight gives every class the weight 0.")
    return {name: float(weight) for name, weight in weights.items()}


def check_sample_weight(sample_weight: Any, labelled: np.ndarray) -> np.ndarray:
    """A user's weights as `[n]` float64. They are 0 for the rows that are not `labelled` `[n]`."""
    try:
        weights = np.asarray(1 if sample_weight is None else sample_weight, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"sample_weight must hold numbers ({error}).") from error
    if weights.shape not in ((), labelled.shape):
        raise InputError(
            f"x has {len(labelled)} rows, but sample_weight has the shape {list(weights.shape)}."
        )
    weights = np.where(labelled, weights, 0)
    for row in np.flatnonzero(~are_weights(weights))[:1]:
        raise InputError(
            f"sample_weight[{row}] is {weights[row]}. A weight must be a finite number, 0 or more."
        )
    return weights
