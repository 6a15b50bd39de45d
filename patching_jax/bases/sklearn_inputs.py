"""Rows in the container and the types that a scikit-learn model was fitted on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.base import BaseEstimator

from patching_jax.bases import boosters, sklearn_columns
from patching_jax.bases.table_features import Category
from patching_jax.core import validation
from patching_jax.core.errors import InputError


class Inputs:
    """What a `model` takes, as far as its parts say.

    Attributes:
        columns: The names of those that it reads, if it was fitted on names.
        shape: The shape of one row, if it is known; `()` for one text.
        readers: The parts that first read the columns, each with the names of those it gets.
        categories: By column, the categories beyond which a cell counts as empty.
        texts: The columns that hold text.
        hashed: CatBoost's columns of categories, which may hold text or whole numbers.
        holds_text: Which of the two they have held.
        cut: XGBoost's columns of whose categories it has kept only the beginning.
    """

    def __init__(self, model: Any) -> None:
        steps = sklearn_columns.transformers(model)
        outer = [model, steps[0]] if steps else sklearn_columns.unwrapped(model)
        found = [sklearn_columns.inputs(part) for part in outer]
        names = next((names for names, _ in found if names), [])
        width = next((width for _, width in found if width), None)
        self.readers = list(sklearn_columns.readers(model, names))
        used = {name for _, columns in self.readers for name in columns}
        self.columns = tuple(name for name in names if name in used) or None
        width = len(self.columns) if self.columns else width
        self.shape = (width,) if width else () if _takes_prose(steps) else None
        self._unnamed = bool(width) and (
            isinstance(model, BaseEstimator) or boosters.library(model)
        )
        self.categories: dict[str, pd.CategoricalDtype] = {}
        self.hashed: list[str] = []
        self.holds_text: dict[str, bool] = {}
        self.texts: set[str] = set()
        self._prose: set[str] = set()
        self._flags: set[str] = set()
        self._untouched: set[str] = set()
        self._none_is_empty: set[str] = set()
        self.cut: dict[str, boosters.CutNames] = {}
        self._boosted, self._lists = False, 0
        for part, columns in self.readers if names else ():
            self._note(part, columns)

    def _note(self, part: Any, columns: Sequence[str]) -> None:
        library = boosters.library(part)
        self._boosted |= library in ("lightgbm", "xgboost")
        if library == "lightgbm":
            self._lists = len(part.booster_.pandas_categorical or ())
        elif library == "xgboost":
            self.cut |= {columns[i]: c for i, c in boosters.cut_names(part.get_booster()).items()}
        elif library == "catboost":
            self.hashed += [columns[i] for i in part.get_cat_feature_indices()]
            self._prose.update(columns[i] for i in part.get_text_feature_indices())
        elif getattr(part, "func", None) or not type(part).__module__.startswith("sklearn"):
            self._untouched.update(columns)  # The user's code may count on their types.
        if hasattr(part, "build_analyzer"):
            self._prose.update(columns)
        if getattr(part, "missing_values", np.nan) is None:
            self._none_is_empty.update(columns)
        self.texts.update(self._prose, self.cut, self.hashed)
        for i, column in sklearn_columns.described(part).items():
            if isinstance(column, Category) and column.known:
                if any(isinstance(value, str) for value in column.known):
                    self.texts.add(columns[i])
                if any(value is None for value in column.known):
                    self._none_is_empty.add(columns[i])
                if isinstance(column.known[0], bool) and not library:  # Flags with gaps.
                    self._flags.add(columns[i])
                if library:
                    self.categories[columns[i]] = pd.CategoricalDtype(list(column.known))

    def named(self, x: Any) -> Any:
        """The same cells as a list of texts or under the model's names, where it takes them so."""
        if self.shape == ():
            return validation.as_texts(x)
        if not self.columns:
            return x
        if isinstance(x, np.ndarray) and (x.dtype == object or not self._boosted):
            # LightGBM and XGBoost take an array of numbers to hold the codes of their categories.
            return pd.DataFrame(x.reshape(len(x), -1), columns=self.columns).infer_objects()
        if isinstance(x, pd.DataFrame) and tuple(x.columns.tolist()) != self.columns:
            if set(x.columns) == set(self.columns):
                return x[list(self.columns)]
            return x.set_axis(self.columns, axis=1)  # The user has named them, in order.
        return x

    def typed(self, x: Any) -> Any:
        """What `named` gives, in the types that the model needs."""
        if not isinstance(x, pd.DataFrame):
            return x
        if not self.columns:
            if not (self._unnamed and isinstance(x.columns[0], str)):
                return x
            return validation.with_plain_numbers(x).to_numpy()
        x = validation.with_plain_numbers(x, self.texts | self._untouched | self._none_is_empty)
        if not (self._boosted or self.texts or self._flags or self._none_is_empty):
            return x
        kinds = dict(zip(self.columns, x.dtypes.tolist(), strict=True))
        # LightGBM gives its lists of categories to such columns in turn, if there are as many.
        complete = 0 < self._lists == sum(dtype.kind == "O" for dtype in kinds.values())
        cast = {
            name: column
            for name, dtype in kinds.items()
            if (dtype.kind == "O" or not complete)
            and (column := self._cast(x, name, dtype)) is not None
        }
        return x.assign(**cast) if cast else x

    def coded(self, x: Any) -> Any:
        """What `typed` gives, with categories spelled as only the model needs them."""
        if not isinstance(x, pd.DataFrame) or not (self.cut or self.hashed):
            return x
        cast = {name: names.categorical(x[name]) for name, names in self.cut.items()}
        spelled = self.spelled(x)
        return x.assign(**cast, **{name: spelled[name].fillna("") for name in self.hashed})

    def spelled(self, x: Any) -> Any:
        """Rows with CatBoost's categories as text. It refuses floats, and takes 7 for "7"."""
        for name in self.hashed if isinstance(x, pd.DataFrame) else ():
            codes, values = pd.factorize(x[name])
            if len(values):
                self.holds_text[name] = isinstance(values[0], str)
            texts = [str(int(v) if isinstance(v, float) and v % 1 == 0 else v) for v in values]
            x = x.assign(**{name: pd.Series(np.array([*texts, None])[codes], x.index, object)})
        return x

    def _cast(self, x: pd.DataFrame, name: str, dtype: Any) -> Any:
        """The column in the type that the model needs for it, or None if it has that."""
        if name in self._prose:
            return x[name].astype(object).fillna("") if x[name].hasnans else None
        if name in self._none_is_empty and dtype != np.object_:
            return x[name].astype(object).where(x[name].notna(), None)
        wanted = self.categories.get(name)
        if wanted is None:
            if self._boosted and dtype.kind == "O" and not isinstance(dtype, pd.CategoricalDtype):
                return x[name].astype("category")
            empty = name in self.texts and dtype.kind == "f" and x[name].isna().all()
            return x[name].astype(object) if empty or name in self._flags else None
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.equals(wanted.categories):
            return None
        cells = x[name].astype(object)
        given = cells.dropna()[:1].tolist()
        if given and isinstance(given[0], str) != (name in self.texts):
            raise InputError(
                f"The column {name!r} holds {given[0]!r}, but the model was fitted "
                f"on categories such as {wanted.categories.tolist()[0]!r}."
            )
        # A new category counts as empty, as in LightGBM. XGBoost would refuse the whole batch.
        return pd.Categorical.from_codes(wanted.categories.get_indexer(cells), dtype=wanted)


def _takes_prose(steps: Sequence[Any]) -> bool:
    """Whether the first of `steps` reads free text, but for functions that may tidy it."""
    steps = [step for step in steps if not isinstance(step, preprocessing.FunctionTransformer)]
    readers = (part for step in steps[:1] for part, _ in sklearn_columns.readers(step, ()))
    return any(hasattr(part, "build_analyzer") for part in readers)
