"""What a fitted scikit-learn model, or one with that interface, knows of its columns."""

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn import calibration, compose, ensemble, frozen, impute, multiclass, pipeline
from sklearn import model_selection as selection

from patching_jax.bases import boosters
from patching_jax.bases.table_features import TREES, Category, Column, Number, split_columns

# The modules whose classifiers answer the likeliest class, or by a threshold that they state.
_PLAIN = re.compile(
    r"catboost|imblearn|lightgbm|patching_jax|xgboost|sklearn\.(calibration|discriminant_analysis|"
    r"ensemble|frozen|linear_model\._logistic|model_selection|naive_bayes|neural_network|"
    r"neighbors\._classification|pipeline|tree)"
)


def unwrapped(model: Any) -> list[Any]:
    """`model` and the first model inside each wrapper, such as a search, down to the classifier."""
    inner = [model[-1]] if isinstance(model, pipeline.Pipeline) else _members(model)
    return [model, *unwrapped(inner[0])] if inner else [model]


def opened(model: Any) -> tuple[list[Any], Any]:
    """The steps that all answers share, and the part of `model` that then gives them."""
    if inspect.getattr_static(model, "predict") is not vars(pipeline.Pipeline)["predict"]:
        return [], model
    steps, inner = opened(model[-1])
    return [step for _, step in model.steps[:-1] if hasattr(step, "transform")] + steps, inner


def stated_thresholds(model: Any) -> Iterator[float]:
    """Probabilities of the second class that the settings of `model` and its parts suggest."""
    if gives_margins(model):
        yield float(special.expit(0.5))
    for part in _deciders(model):
        if boosters.library(part) == "catboost":
            yield float(dict(part.get_metadata()).get("binclass_probability_threshold", 0.5))
        flipped = hasattr(part, "pos_label") and part.pos_label == model.classes_[0]
        for name, value in getattr(part, "__dict__", {}).items():
            if re.search("thresh|cutoff", name) and isinstance(value, float | np.floating):
                of_score = getattr(part, "response_method", None) == "decision_function"
                threshold = float(special.expit(value) if of_score else value)
                yield 1 - threshold if flipped else threshold


def has_plain_rule(model: Any) -> bool:
    """Whether its labels follow from its scores, or from probabilities and `stated_thresholds`."""
    modules = [type(part).__module__ for part in _deciders(model)]
    if hasattr(model, "predict_proba"):
        return all(map(_PLAIN.match, modules))
    return all(
        name.startswith(("sklearn", "imblearn")) and "threshold" not in name for name in modules
    )


def transformers(model: Any) -> list[Any]:
    """The steps that a row passes on its way to the classifier. Samplers act only in training."""
    pipelines = [part for part in unwrapped(model) if isinstance(part, pipeline.Pipeline)]
    return [step for part in pipelines for _, step in part.steps[:-1] if hasattr(step, "transform")]


def inputs(model: Any) -> tuple[list[str], int]:
    """The names of the columns that one part was fitted on, if any, and their number, or 0."""
    if boosters.library(model) == "catboost":
        names = model.feature_names_
        return [] if names == list(map(str, range(len(names)))) else names, len(names)
    names = getattr(model, "feature_names_in_", ())
    return list(map(str, names)), int(getattr(model, "n_features_in_", 0))


def gives_margins(model: Any) -> bool:
    """Whether `predict_proba` gives 1 - m and m for a logit m, as XGBoost's can."""
    *outer, last = unwrapped(model)
    plain = all(isinstance(p, pipeline.Pipeline) or hasattr(p, "best_estimator_") for p in outer)
    return plain and getattr(last, "objective", None) == "binary:logitraw"


def readers(model: Any, names: Sequence[str]) -> Iterator[tuple[Any, Sequence[str]]]:
    """The parts of `model` that first read the columns `names`, each with those that it gets."""
    if isinstance(model, pipeline.Pipeline):
        for _, step in model.steps:
            if step is not None and not isinstance(step, str):
                yield from readers(step, names)
                if not isinstance(step, impute.SimpleImputer) or step.add_indicator:
                    return
                names = [names[i] for i in _kept(step)] if names else names
    elif isinstance(model, compose.ColumnTransformer) and names:
        index = pd.Series(names, names)
        for _, part, which in model.transformers_:
            ends = [which.start, which.stop] if isinstance(which, slice) else np.ravel(which)
            picker = index.loc if any(isinstance(end, str) for end in ends) else index.iloc
            if part != "drop" and len(ends):
                yield from readers(part, np.ravel(picker[which]).tolist())
    elif isinstance(model, pipeline.FeatureUnion):
        for _, part in model.transformer_list:
            yield from readers(part, names)
    elif members := _members(model):
        for member in members:
            yield from readers(member, names)
        if getattr(model, "passthrough", False):
            yield "passthrough", names
    else:
        yield model, names


def described(model: Any) -> dict[int, Column]:
    """The columns, by position, whose categories or whose spread one step or classifier knows."""
    if boosters.library(model) == "lightgbm":
        return boosters.lightgbm_columns(model.booster_)
    if boosters.library(model) == "xgboost":
        return boosters.xgboost_columns(model.get_booster())
    if isinstance(model, ensemble.HistGradientBoostingClassifier):
        return _histogram_boosting(model)
    if hasattr(model, "categories_"):
        return {i: Category(tuple(known)) for i, known in enumerate(model.categories_)}
    if isinstance(model, ensemble.BaggingClassifier):  # Its trees number the columns their own way.
        return {}
    members = getattr(model, "estimators_", [model])
    members = members.ravel() if isinstance(members, np.ndarray) else members
    trees = [member.tree_ for member in members[:TREES] if hasattr(member, "tree_")]
    return split_columns(
        split for tree in trees for split in zip(tree.feature, tree.threshold, strict=True)
    )


def _deciders(model: Any) -> Iterator[Any]:
    """`model`, and those inside it that have a say in how probabilities become labels."""
    for part in unwrapped(model):
        yield part
        if isinstance(part, ensemble.StackingClassifier):
            yield from _deciders(part.final_estimator_)
            return
        if isinstance(part, calibration.CalibratedClassifierCV | ensemble.VotingClassifier):
            return


def _members(model: Any) -> list[Any]:
    """The fitted models to which a wrapper hands its rows whole."""
    match model:
        case frozen.FrozenEstimator():
            return [model.estimator]
        case calibration.CalibratedClassifierCV():
            return [model.calibrated_classifiers_[0].estimator]
        case selection.FixedThresholdClassifier() | selection.TunedThresholdClassifierCV():
            return [getattr(model, "estimator_", model.estimator)]
        case ensemble.VotingClassifier() | ensemble.StackingClassifier():
            return model.estimators_
        case multiclass.OneVsRestClassifier():
            return model.estimators_[:1]
    return [model.best_estimator_] if hasattr(model, "best_estimator_") else []


def _kept(imputer: impute.SimpleImputer) -> np.ndarray:
    """An imputer drops the columns that were always empty."""
    return np.flatnonzero(pd.notna(imputer.statistics_) | imputer.keep_empty_features)


def _histogram_boosting(model: Any) -> dict[int, Column]:
    edges = model._bin_mapper.bin_thresholds_
    if model.is_categorical_ is None:
        return dict(enumerate(map(Number.split_at, edges)))
    known = model._preprocessor.named_transformers_["encoder"].categories_
    columns = [Category(tuple(names[pd.notna(names)])) for names in known]
    order = np.argsort(~model.is_categorical_, kind="stable").tolist()  # It puts categories first.
    return dict(zip(order, [*columns, *map(Number.split_at, edges[len(known) :])], strict=True))
