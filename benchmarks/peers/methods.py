"""The paper's ten methods as a plain loop over models, for whichever framework supplies them."""

from collections.abc import Callable
from typing import Any, Protocol

from benchmarks import work

Encode = Callable[[Any], tuple[Any, Any]]
Step = Callable[[Any, Any], dict[str, float]]


class Model(Protocol):
    """A network with its optimiser. Arrays are the framework's own, or NumPy's."""

    def predict(self, x: Any) -> Any:
        """The class of each row."""

    def fit(self, x: Any, y: Any) -> None:
        """One shuffled pass in minibatches of 64."""


def ten_methods(
    encode: Encode,
    new_patch: Callable[[int], Model],
    freezing: Model,
    base_update: Model,
    shared: bool,
) -> Step:
    """The stream. `encode` gives a chunk's features and the base's classes, once for all methods.

    Each variant owns its patch and estimator, unless `shared`: then, as in patching-jax, networks
    that would be trained identically are trained once.
    """
    roles = {
        name: (patch, estimator) if shared else (name, estimator and name)
        for name, (patch, estimator) in work.VARIANTS.items()
    }
    patches = {role: new_patch(work.CLASSES) for role in {patch for patch, _ in roles.values()}}
    estimators = {role: new_patch(2) for role in {judge for _, judge in roles.values() if judge}}

    def step(x: Any, y: Any) -> dict[str, float]:
        features, base = encode(x)
        wrong = base != y
        answers = {role: model.predict(features) for role, model in patches.items()}
        routed = {role: model.predict(features) == 1 for role, model in estimators.items()}
        right = {
            "baseline": ~wrong,
            "freezing": freezing.predict(features) == y,
            "base_update": base_update.predict(x) == y,
        }
        rows, targets = {}, {}
        for name, (patch, judge) in roles.items():
            patched = answers[patch] == y
            sent = routed[judge] if judge else y >= 0
            right[name] = (sent & patched) | (~sent & ~wrong)
            rows[patch] = {"incl": None, "semi": wrong | sent, "excl": wrong}[name[:4]]
            targets[judge] = wrong if name.endswith("baseee") else patched

        for role, model in patches.items():
            if rows[role] is None:
                model.fit(features, y)
            elif rows[role].any():
                model.fit(features[rows[role]], y[rows[role]])
        for role, model in estimators.items():
            model.fit(features, targets[role] * 1)
        freezing.fit(features, y)
        base_update.fit(x, y)
        return {name: float(hits.sum()) / len(y) for name, hits in right.items()}

    return step


def architectures(encode: Encode, patches: dict[str, Model]) -> Step:
    """The stream with an inclusive patch of each architecture."""

    def step(x: Any, y: Any) -> dict[str, float]:
        features, _ = encode(x)
        right = {name: model.predict(features) == y for name, model in patches.items()}
        for model in patches.values():
            model.fit(features, y)
        return {name: float(hits.sum()) / len(y) for name, hits in right.items()}

    return step
