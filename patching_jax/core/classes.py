"""Class names, and the slots that hold them in a learner's arrays."""

import collections
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from patching_jax.core.errors import InputError, repeats

MAX_CLASSES = 1024

Label: TypeAlias = str | int | bool

_NO_LABEL = re.compile(r"|\?|nan|n/a|null|<na>|\\n|#n/a|#(value|ref|null|num|div/0)!|#name\?")
_PERHAPS_NO_LABEL = ("na", "none", "-")  # Also usual names of classes.
_TRUTHS = {"false": "0", "no": "0", "true": "1", "yes": "1"}
_WHOLE = re.compile(r"(-?\d{1,18})(?:\.0*)?")
_SLIPS = re.compile(r"""(?<=[^\W\d])(?:[\s_-]+(?=[^\W\d_])|[.,;]$)|^["']|["']$""")
_FEW_LETTERS = 12


def read_labels(labels: Iterable[Any], classes: Sequence[Label]) -> list[Label | None]:
    """The class that each of `labels` plainly means, or None where it says that there is none.

    A label that is spelled like one of the known `classes` is that class. Otherwise letter case,
    spacing and the way of writing a whole number or a truth value do not count, and marks such
    as `#N/A` mean no label. Any other label is a new class, in its first spelling.

    >>> read_labels(["FRAUD", "#N/A", "Scam", "scam"], ["fraud", "ok"])
    ['fraud', None, 'Scam', 'Scam']
    >>> read_labels(["TRUE", "0", None], [False, True])
    [True, False, None]
    """
    values = [_plain(label, f"y[{row}]") for row, label in enumerate(labels)]
    meant: dict[Label | None, Label | None] = {None: None} | {name: name for name in classes}
    others = [value for value in dict.fromkeys(values) if value not in meant]
    if not others:
        return [meant[value] for value in values]
    folded = {name: _folded(name) for name in (*classes, *others)}
    two_truths = sorted(_TRUTHS.get(folded[name], folded[name]) for name in classes) == ["0", "1"]
    letters = {text for text in folded.values() if len(text) == 1 and text.isalpha()}
    alphabet = letters if len(letters) > _FEW_LETTERS else ()  # There, "a" is not "A".

    def key(name: Any) -> str:
        text = folded[name]
        return name if text in alphabet else _TRUTHS.get(text, text) if two_truths else text

    counts = collections.Counter(map(key, classes))
    known: dict[str, Label | None] = {key(name): name for name in classes if counts[key(name)] == 1}
    numbered = bool(classes) and not isinstance(classes[0], str)
    for value in others:
        text = folded[value]
        if key(value) in known:
            meant[value] = known[key(value)]
        elif _NO_LABEL.fullmatch(text) or (classes and text in _PERHAPS_NO_LABEL):
            meant[value] = None
        elif _WHOLE.fullmatch(text):  # Among new classes, the codes 07 and 7 may well differ.
            meant[value] = int(text) if numbered else value
        else:
            meant[value] = known[key(value)] = value
    return [meant[value] for value in values]


def check_labels(y: Any, rows: int, what: str = "y") -> list[Label]:
    """`y`, one label for each of `rows` rows, as plain strings or whole numbers."""
    return check_some_labels(y, None, rows, what)[1]


def check_some_labels(
    y: Any, labelled: Any, rows: int, what: str = "y", optional: bool = False
) -> tuple[np.ndarray, list[Label]]:
    """The bool mask `labelled` `[rows]`, all true if it is None, and the labels under it.

    If labels are `optional`, the rows that miss theirs leave the mask.
    """
    values = np.asarray(y, dtype=object)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{what} must be a list of labels, not of the shape {list(values.shape)}.")
    if len(values) != rows:
        raise InputError(f"x has {rows} rows, but {what} has {len(values)} labels.")
    mask = np.ones(rows, bool) if labelled is None or rows == 0 else np.asarray(labelled)
    if mask.dtype != bool or mask.shape != (rows,):
        raise InputError(f"labelled must be {rows} booleans, not {mask.dtype}{list(mask.shape)}.")
    mask = mask & pd.notna(values) if optional else mask
    labels: list[Any] = [_plain(values[row], f"{what}[{row}]") for row in np.flatnonzero(mask)]
    if None in labels:
        row = np.flatnonzero(mask)[labels.index(None)]
        raise InputError(f"{what}[{row}] is missing ({values[row]}). Leave out unlabelled rows.")
    return mask, labels


def check_classes(classes: Any) -> tuple[Label, ...]:
    """A user's list of class names, in the given order."""
    if isinstance(classes, str | set | frozenset) or not hasattr(classes, "__len__"):
        raise InputError(f"classes must be a list of names, in order, not {classes!r}.")
    names = check_labels(list(classes), len(classes), "classes")
    if repeated := repeats(names):
        raise InputError(f"The class {repeated[0]!r} occurs more than once in classes.")
    return to_slots(names, ())[1]


def to_slots(
    labels: Sequence[Label], classes: Sequence[Label], limit: int = MAX_CLASSES
) -> tuple[np.ndarray, tuple[Label, ...]]:
    """The int32 slot `[n]` of each label, and `classes` with new labels appended as they came."""
    slots = {name: slot for slot, name in enumerate(dict.fromkeys([*classes, *labels]))}
    if len(slots) > limit:
        raise InputError(f"The labels make {len(slots):,} classes; the limit is {limit:,}.")
    examples = {isinstance(name, str): name for name in reversed(slots)}
    if len(examples) > 1:
        raise InputError(
            f"Class names mix text ({examples[True]!r}) and numbers ({examples[False]!r}). "
            "Give the labels and the classes the same type."
        )
    return np.array([slots[label] for label in labels], np.int32), tuple(slots)


def in_order(names: Iterable[str]) -> list[str]:
    """The distinct `names` as scikit-learn sorts labels: by value if all are numbers."""
    texts = sorted(set(names))
    values = pd.to_numeric(texts, errors="coerce")
    return texts if np.isnan(values).any() else [texts[i] for i in values.argsort(kind="stable")]


def _folded(label: Any) -> str:
    text = _SLIPS.sub("", unicodedata.normalize("NFKC", str(label)).strip().casefold())
    return str(int(whole[1])) if (whole := _WHOLE.fullmatch(text)) else text


def _plain(value: Any, where: str) -> Label | None:
    """`value` as a string or a whole number of Python's, or None if it is missing."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, str | int):
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return None
    raise InputError(f"{where} is {value!r}, but a label must be text or a whole number.")
