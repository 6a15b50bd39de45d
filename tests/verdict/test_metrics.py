import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from patching_jax.core.errors import InputError
from patching_jax.verdict import evidence
from patching_jax.verdict.evidence import Said
from patching_jax.verdict.metrics import Metric

NAMES = ["accuracy", "balanced_accuracy", "f1", "auc", "log_loss", "precision_at_5"]


def noisy(classes, rows=60):
    random = np.random.default_rng(classes)
    truth = random.integers(0, classes, rows)
    probs = softmax((np.eye(classes)[truth] + random.normal(size=(rows, classes))).round(), axis=1)
    said = Said(probs, probs.argmax(axis=1))
    made = evidence.plain(truth, said, said, np.arange(rows) // 20)
    return made._replace(weights=random.uniform(0.5, 3, rows))


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_are_those_of_scikit_learn(classes):
    made = noisy(classes)
    truth, (probs, labels), own = made.truth, made.base, {"sample_weight": made.weights}
    ranked, average = (probs[:, 1], "binary") if classes == 2 else (probs, "macro")
    expected = {
        "accuracy": 100 * metrics.accuracy_score(truth, labels, **own),
        "balanced_accuracy": 100 * metrics.balanced_accuracy_score(truth, labels, **own),
        "f1": 100 * metrics.f1_score(truth, labels, average=average, **own),
        "auc": 100 * metrics.roc_auc_score(truth, ranked, multi_class="ovr", **own),
        "log_loss": metrics.log_loss(truth, probs, **own),
    }
    assert {n: Metric(n).score(made, made.base) for n in expected} == pytest.approx(expected)
    first = 100 * metrics.f1_score(truth == 0, labels == 0, **own)
    assert Metric("f1", positive=0).score(made, made.base) == pytest.approx(first)


def test_precision_is_of_the_top_rows_of_each_period():
    chance = np.array([0.9, 0.8, 0.7, 0.1, 0.3, 0.2, 0.5])
    said = Said(np.stack([1 - chance, chance], axis=1), np.zeros(7, int))
    made = evidence.plain(np.array([1, 0, 1, 0, 1, 1, 1]), said, said, [0, 0, 0, 1, 1, 1, 2])
    assert Metric("precision_at_2").score(made, said) == 80
    assert Metric("precision_at_1", positive=0).score(made, said) == pytest.approx(100 / 3)


@pytest.mark.parametrize(("classes", "positive"), [(2, None), (3, 2)])
@pytest.mark.parametrize("name", NAMES)
def test_influence_is_the_derivative_by_a_rows_weight(name, classes, positive):
    made, metric = noisy(classes), Metric(name, positive)
    nudge = 1e-6 * np.random.default_rng(0).normal(size=made.rows)
    nudged = made._replace(weights=made.weights * (1 + nudge))
    change = metric.score(nudged, made.base) - metric.score(made, made.base)
    assert metric.influence(made, made.base).rows @ nudge == pytest.approx(change, rel=1e-3)


def test_rows_that_lack_a_class_give_no_score_that_needs_it():
    made = noisy(2)
    made = made.take(made.truth == 0)
    lacking = {name for name in NAMES if np.isnan(Metric(name).score(made, made.base))}
    assert lacking == {"f1", "auc"}


@pytest.mark.parametrize(
    ("name", "message"),
    [("acuracy", "'accuracy'"), ("precision_at_K", "number"), ("precision_at_0", "number")],
)
def test_unknown_metrics_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        Metric(name)


def test_precision_over_many_classes_needs_the_positive_one():
    with pytest.raises(InputError, match="positive"):
        Metric("precision_at_5").check(3)
