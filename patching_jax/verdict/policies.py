"""Which policy to recommend, given what each would have served."""

from collections.abc import Mapping

import numpy as np

from patching_jax.verdict import gains
from patching_jax.verdict.advice import Action, Advice
from patching_jax.verdict.evidence import Evidence
from patching_jax.verdict.gains import Gain
from patching_jax.verdict.metrics import Metric

# What choosing each policy means, the cheapest to keep up first.
POLICIES: Mapping[str, Action] = {
    "frozen": "keep",
    "recalibrated": "recalibrate",
    "patched": "patch",
    "retrained": "retrain",
    "retrained_patched": "retrain",
}
_FROZEN, _NONE_BEAT = "the frozen model's ", "No policy clearly beat the frozen model"
_LEAST_ROWS = 200  # On fewer, the want of a clear gain says nothing for the model.


def recommend(rivals: Mapping[str, Evidence], metric: Metric) -> tuple[str, Advice]:
    """The cheapest policy whose interval overlaps the best one's, and the reason.

    In the evidence of each of the `rivals`, the base is the frozen model. A policy is in the
    running only if it clearly beats that, at no clear cost in balanced accuracy.
    """
    found = {name: gains.gain(rivals[name], metric) for name in POLICIES if name in rivals}
    ahead = {name: gain for name, gain in found.items() if gain.better}
    balanced = {name: gains.gain(rivals[name], Metric("balanced_accuracy")) for name in ahead}
    fit = {name: gain for name, gain in ahead.items() if not balanced[name].worse}
    barred = "".join(
        f" The {name} policy is ruled out by its balanced accuracy, {balanced[name]}."
        for name in ahead
        if name not in fit
    )
    if not fit:
        return "frozen", _no_gain(found, metric, barred)
    bar = max(gain.interval[0] for gain in fit.values())
    chosen = next(name for name, gain in fit.items() if gain.interval[1] >= bar)
    reason = f"On {fit[chosen].rows:,} rows, {_against_frozen(chosen, fit[chosen])}."
    if (best := max(fit, key=lambda name: fit[name].value)) != chosen:
        reason += (
            f" The {best} policy reached {metric.show(fit[best].patch)}{metric.unit},"
            " but it is more work and the two intervals overlap."
        )
    return chosen, Advice(POLICIES[chosen], reason + barred)


def _no_gain(found: Mapping[str, Gain], metric: Metric, barred: str) -> Advice:
    if not found:
        return Advice("keep", "No other policy was run.")
    best, gain = max(found.items(), key=lambda pair: pair[1].value)
    if np.isnan(gain.value):
        return Advice("wait", f"The served rows lack a class that the {metric.title} needs.")
    if barred:
        return Advice("keep", f"{_NONE_BEAT} at no cost to a class.{barred}")
    if gain.rows < _LEAST_ROWS:
        return Advice("wait", f"The {gain.rows} served rows cannot tell the policies apart.")
    nearest = f" At best, {_against_frozen(best, gain)}." * (gain.value > 0)
    return Advice("keep", f"{_NONE_BEAT} on {gain.rows:,} rows.{nearest}")


def _against_frozen(name: str, gain: Gain) -> str:
    return f"the {name} policy's {gain.metric.title} was {gain.told(_FROZEN)}"
