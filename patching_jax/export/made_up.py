"""Rows to check an export on, when the user gives none."""

import dataclasses
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from patching_jax.bases import encoding, further, sklearn_columns
from patching_jax.bases.onnx_base import OnnxBase
from patching_jax.bases.own import SmallBase
from patching_jax.bases.protocol import Base, Reading
from patching_jax.bases.scores import Scores
from patching_jax.bases.sklearn_base import SklearnBase
from patching_jax.bases.table_features import Number
from patching_jax.core.errors import InputError
from patching_jax.core.validation import Rows
from patching_jax.export import fronts
from patching_jax.patcher.state import PatcherState

_ROWS, _IMAGES = 128, 16
_UNSEEN = "Noch nie da ✓"
_WORDS = "the a not very good bad price rose fell film dull fine report says".split()  # noqa: SIM905


def rows(base: Base, state: PatcherState) -> tuple[Base, Rows]:
    """`base`, and rows that it takes; or else something that stands in for it, and its rows."""
    widths = {state.few.layer: state.few.width} | {c.layer: c.width for c in state.candidates}
    learned, errors = [widths[layer] for layer in state.answering_layers], []
    names = state.layout.columns or base.columns or getattr(base, "own", None)
    shape: Any = (len(names),) if names else state.layout.shape or base.input_shape
    shape, random = shape if shape and all(shape) else None, np.random.default_rng(0)
    for attempt in _attempts(base, names, shape, random):
        try:
            with warnings.catch_warnings(action="ignore"):
                layers = state.answering_layers or [*fronts.taps(base, attempt, state).values()]
                found = encoding.encode(base, attempt, layers).features.values()
            if learned in ([], [part.shape[1] for part in found]):
                return base, attempt
        except Exception as error:  # The user's model may raise anything.
            errors.append(f"the base fails on made-up ones ({error})")
    if not state.outputs or not fronts.is_tapped(base) or isinstance(base, further.Further):
        raise needs_rows(errors[0] if errors and shape else "the shape of a row is not known yet")
    features = random.standard_normal((_ROWS, sum(learned) or 1))
    probs = random.dirichlet(np.ones(state.outputs), _ROWS)
    return _Outputs(learned or [1]), np.hstack([features, probs], dtype=np.float32)


def needs_rows(reason: str) -> InputError:
    """The error for an export that cannot do with made-up rows."""
    return InputError(
        f"The export needs some of your rows, since {reason}. Give them as export(path, x), or "
        "with --stream."
    )


@dataclasses.dataclass
class _Outputs(Base):
    """Its rows are a model's outputs: flat features of these `widths`, and then probabilities."""

    widths: list[int]

    def read(self, x: Any, layers: Sequence[str]) -> Reading:
        *found, probs = np.split(x, np.cumsum(self.widths), 1)
        return found[: len(layers)], probs, None


def _attempts(base: Base, names: Any, shape: Any, random: np.random.Generator) -> Iterator[Rows]:
    """Numbers and whole numbers of any `shape`, in a table first with gaps; and then texts."""
    if shape:
        numbers = random.random((_ROWS if len(shape) < 3 else _IMAGES, *shape), np.float32)
        takes_bytes = np.uint8 in base.input_dtypes.values()
        whole = (256 * numbers).astype(np.uint8) if takes_bytes else numbers.round().astype(int)
        known = _cells(base, names or range(math.prod(shape)), random)
        kinds = [whole] if takes_bytes and not known else [numbers, whole]
        # A pipeline that takes whole numbers alone may as well have been fitted on text.
        for cells in [numbers] if isinstance(further.model_of(base), SklearnBase) else kinds:
            if not (names or known):
                yield cells
                continue
            table = pd.DataFrame(np.resize(cells, (_ROWS, cells[0].size)), columns=names)
            table = pd.DataFrame(dict(table.items()) | known).infer_objects()
            for one in (table.mask(random.random(table.shape) < 0.1), table):
                yield one if names else one.to_numpy().reshape(-1, *shape)
    yield _texts(base, random)


def _cells(base: Base, columns: Sequence[Any], random: np.random.Generator) -> dict[Any, Any]:
    """Cells for those of its `columns` of which the model knows the values or their spread."""

    def draw(choices: Sequence[Any]) -> np.ndarray:
        return random.choice(np.array(choices, object), _ROWS)

    def holds_text(name: str) -> bool:
        if name not in (seen := base.holds_text or {}):
            raise needs_rows(f"it is not known whether {name!r} holds text")
        return seen[name]

    made: dict[int, Any] = {}
    if base.input_shape == ():
        made = {0: _texts(base, random)}
    elif isinstance(base, further.Further):
        texts, numbers = ["a", _UNSEEN, None], [0, 1.5, np.nan]
        made = {n: draw(texts if holds_text(n) else numbers) for n in columns if n not in base.own}
        return made | _cells(base.model, base.own, random)
    elif isinstance(base, Scores):
        made = dict(enumerate(random.dirichlet(np.ones(max(len(columns), 2)), _ROWS).T))
    elif isinstance(base, SmallBase):
        order, centre, scale = base.scaling
        spread = iter((centre + scale * random.normal(size=(_ROWS, len(order)))).T[order.argsort()])
        for index, known in enumerate(base.categories):
            made[index] = next(spread) if known is None else draw([*known, "", _UNSEEN])
    elif isinstance(base, OnnxBase) and (base.columns or base.inputs.empty):
        for index, name in enumerate(np.resize(list(base.input_dtypes), len(columns))):
            if (kind := base.input_dtypes[name].kind) != "f" or base.inputs.known[name]:
                made[index] = draw(base.inputs.known[name] or (["a"] if kind == "O" else [0, 1]))
    elif isinstance(base, SklearnBase):
        names = base.columns or ()
        for name in base.input_dtypes:
            whole = name in base.inputs.hashed and not holds_text(name)
            made[names.index(name)] = draw([0, 1]) if whole else _texts(base, random)
        for part, read in reversed(base.inputs.readers):
            for index, column in sklearn_columns.described(part).items():
                place = names.index(read[index]) if names else index
                if isinstance(column, Number):
                    made[place] = column.centre + column.scale * random.uniform(-0.5, 0.5, _ROWS)
                elif names or not base.steps or hasattr(part, "categories_"):
                    made[place] = draw(column.known or made.get(place, [0, 1]))
    return {name: made[index] for index, name in enumerate(columns) if index in made}


def _texts(base: Base, random: np.random.Generator) -> np.ndarray:
    """Texts of words that the model knows, if it says."""
    words = []
    if isinstance(base, SklearnBase):
        words = [w for part, _ in base.inputs.readers for w in getattr(part, "vocabulary_", ())]
    elif isinstance(base, OnnxBase):
        found = (one for node in base.file.model.graph.node for one in node.attribute)
        pools = (one.strings for one in found if one.name == "pool_strings")
        words = [word.decode(errors="replace") for word in next(pools, ())]
    return np.array(list(map(" ".join, random.choice(words or _WORDS, (_ROWS, 4)))), object)
