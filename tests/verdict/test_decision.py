import collections
import json

import numpy as np
import pytest

from patching_jax.verdict import evidence
from patching_jax.verdict.decision import decide
from patching_jax.verdict.evidence import Said
from patching_jax.verdict.metrics import Metric


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([(11000, 0.07)], {"better"}),
        ([(2000, 0), (500, 0.18)], {"better"}),
        ([(1500, -0.09)], {"worse"}),
        ([(460, 0.5, 0.6), (100, -0.5, 0.6)], {"worse"}),
        ([(450, 0.5, 0.6), (50, -0.3, 0.4)], {"worse", "too_early"}),
        ([(3000, 0.15), (1000, 0)], {"too_early"}),
    ],
)
def test_the_verdict_is_about_the_present(draw, joined, parts, words):
    runs = (joined([draw(*part) for part in parts]) for _ in range(20))
    assert sum(decide(run).word in words for run in runs) >= 19


def test_a_steady_gain_uses_every_row(draw):
    assert decide(draw(11000, 0.07)).gain.rows == 11000


@pytest.mark.slow
@pytest.mark.parametrize(("run", "spread"), [(1, 0), (20, 0), (1, 1.5)])
def test_reading_it_every_week_finds_no_gain_where_there_is_none(draw, run, spread):
    random, ever = np.random.default_rng(1), collections.Counter()
    for _ in range(30):
        made = draw(3000, 0, run=run)._replace(weights=random.lognormal(0, spread, 3000))
        ever.update({decide(made.take(slice(end))).word for end in range(200, 3001, 200)})
    assert ever["better"] + ever["worse"] <= 2


def rare_class(rows=3000):
    """The base finds a rare class at the cost of false alarms; the patch never names it."""
    random = np.random.default_rng(0)
    truth = 1 * (random.random(rows) < 0.05)
    base = 1 * (random.random(rows) < np.where(truth, 0.7, 0.15))
    return evidence.plain(truth, *(Said(np.eye(2)[one], one) for one in (base, 0 * base)))


def test_giving_a_rare_class_away_is_never_better():
    verdict = decide(rare_class())
    assert verdict.gain.better
    assert (verdict.word, verdict.advice.action) == ("too_early", "keep")
    assert "balanced accuracy" in verdict.sentence
    assert decide(rare_class(), Metric("f1")).word == "worse"


def test_weights_count_and_rows_of_no_weight_do_not():
    made = rare_class()
    verdict = decide(made._replace(weights=np.where(made.truth, 20.0, np.arange(3000) % 10 > 0)))
    assert (verdict.word, verdict.weighted) == ("worse", True)
    assert verdict.gain.rows < 2800


def test_a_loss_in_the_latest_period_is_a_veto(draw):
    made = draw(6200, 0.1)
    last = np.flatnonzero((made.period == 30) & (made.patch.labels == made.truth))[::5]
    made.patch.labels[last] = 1 - made.truth[last]
    assert decide(made.take(slice(6000))).word == "better"
    assert decide(made).word != "better"


@pytest.mark.parametrize(
    ("rows", "options", "reason", "action"),
    [
        (lambda made: slice(0), {}, "there are 0", "wait"),
        (lambda made: slice(29), {}, "there are 29", "wait"),
        (lambda made: slice(None), {"patched": False}, "no patch is answering", "keep"),
        (lambda made: made.truth == 0, {}, "one class", "wait"),
        (lambda made: made.truth == 0, {"metric": Metric("auc")}, "lack a class", "wait"),
    ],
)
def test_what_makes_it_too_early(draw, rows, options, reason, action):
    made = draw(400, 0.8, 0.8)
    verdict = decide(made.take(rows(made)), **options)
    fields = json.loads(json.dumps(verdict.to_json(), allow_nan=False))
    assert (fields["verdict"], fields["recommendation"]) == ("too_early", action)
    assert reason in fields["sentence"]
    assert {"rows", "accuracy", "base_accuracy", "gain", "interval", "weighted"} < set(fields)
