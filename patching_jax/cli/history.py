"""The model and the whole labelled file that the verb `backtest` names."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from patching_jax.backtesting import replay
from patching_jax.bases import sklearn_columns
from patching_jax.bases.further import Further
from patching_jax.bases.protocol import Base
from patching_jax.bases.sklearn_base import SklearnBase, from_sklearn
from patching_jax.cli import given, models, sequence
from patching_jax.cli.feed import Feed
from patching_jax.cli.settings import Settings
from patching_jax.core import validation
from patching_jax.core.classes import Label, read_labels
from patching_jax.core.errors import InputError
from patching_jax.files import rows
from patching_jax.files.stream import Stream, open_rows
from patching_jax.report.backtest import Outcome


def replayed(settings: Settings, plan: replay.Plan) -> Outcome:
    """Loads `--model`, reads `--stream` as that model takes it, and runs the `plan` on them."""
    if (model := given.model(settings, models.read)) is None:
        raise InputError("Name the classifier with --model, or its scores with --score_columns.")
    fitted = getattr(model, "classes_", None) is not None
    base = model if isinstance(model, Base) else from_sklearn(model) if fitted else None
    names: Sequence[str] = ()
    # Training takes the columns that a fitted model drops, too.
    columns = settings.feature_columns or sklearn_columns.inputs(model)[0] or None
    if base is None:
        stream = open_rows(settings.stream, settings, columns, reading="exact")
        feed = Feed(stream.layout)
    else:
        reopen = functools.partial(given.open_for_model, base, seed=settings.seed, columns=columns)
        base, feed, _ = opened = reopen(settings.knowing(settings.classes or base.classes or ()))
        names, stream = given.with_classes(opened, settings, reopen)
    if not stream.classes:
        raise InputError(f"{stream.path} has no labels. See --label_column.")
    sequence.arrange(stream, feed, settings, settings.seed, False)
    records = rows.join(list(stream.rows()))
    if stream.id_column and (repeated := pd.Series(records.keys).duplicated().to_numpy()).any():
        stream.notes.append(f"Left out {repeated.sum():,} rows whose ids had come before.")
        records = records.take(~repeated)
    x, renamed = feed(records.x, (base and base.columns) or feed.columns), {}
    if isinstance(model, Base):
        model = base
    else:  # Its settings, such as class weights, may name its classes.
        x, renamed, names = _for_training(model, base, x), _own_classes(base, names, stream), ()
    (positive,) = read_labels([settings.positive], list(renamed))
    plan = plan._replace(metric=settings.metric, threshold=settings.threshold, classes=names)
    plan = plan._replace(positive=renamed.get(str(positive), settings.positive))
    time = stream.times and stream.times.take(records.ids)
    weights = None if stream.weights is None else stream.weights[records.ids]
    segments = sequence.segments(stream, settings.segment_columns)
    segments = {name: column[records.ids] for name, column in segments.items()}
    y = [renamed.get(name, name) for name in records.labels]
    outcome = replay.replay(model, x, y, time, segments, plan, weights)
    outcome.notes += stream.notes
    return outcome


def _own_classes(base: Base | None, names: Sequence[str], stream: Stream) -> dict[str, Label]:
    """The class to train on for each label: the fitted model's, or a number if all are numbers."""
    own = dict(zip(names, (base and base.classes) or (), strict=True))
    new = [name for name in stream.classes if name not in own]
    whole = all(re.fullmatch("0|-?[1-9][0-9]*", name) for name in new)
    if whole and not any(isinstance(label, str) for label in own.values()):
        return own | {name: int(name) for name in new}
    return own


def _for_training(model: Any, base: Base | None, x: Any) -> Any:
    """The file's cells in the types that `fit` needs. A Pipeline encodes its own text."""
    if not isinstance(x, pd.DataFrame):
        return x
    if isinstance(base, Further):
        x, base = validation.as_rows(x, sklearn_columns.inputs(model)[0] or base.own), base.model
    if any(hasattr(step, "build_analyzer") for _, step in getattr(model, "steps", ())[:2]):
        return np.array(validation.as_texts(x), object)
    categories = [] if isinstance(model, Pipeline) else [n for n in x if x[n].dtype.kind == "O"]
    if isinstance(base, SklearnBase):
        x = base.inputs.named(x) if len(base.inputs.columns or ()) == x.shape[1] else x
        if base.inputs.hashed:
            return base.inputs.coded(x)
        categories = list(base.inputs.categories) or categories
    return x.astype(dict.fromkeys(categories, "category"))
