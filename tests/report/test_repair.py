import re

import numpy as np
import pytest
from sklearn import calibration, metrics

from patching_jax.repair import changes
from patching_jax.repair.scoring import Tally
from patching_jax.report import repair, verdict
from patching_jax.report.scorecard import Broken, Finding, Reference, Scorecard


def sure(answers, classes=3):
    return 0.7 * np.eye(classes)[answers] + 0.3 / classes


def test_the_page_shows_the_counts_that_it_is_given():
    truth = np.repeat([0, 1], 10)
    base, repaired = [0] * 9 + [1] + [0] * 6 + [1, 1, 2, 2], [0] * 10 + [1] * 7 + [2] * 3
    scores = Tally(3).add(truth, sure(np.array([base, repaired]))).scores()
    card = Scorecard(
        methods=("baseline", "auto"),
        ends=np.array([10, 20, 30]),
        labelled=np.array([10, 0, 10]),
        hits=np.array([[9, 0, 2], [10, 0, 7]]),
        classes=["cat", "$d<o>g$", "fox"],
        verdict=verdict.Verdict("worse", 40, 50.0, 70.0, (-30.0, -10.0)),
        scores=scores,
        latest=scores,
        findings=[Finding(1200, "drift", "It has <drifted>.")],
        broken=[Broken("<17>", "$d<o>g$", "fox", (0.9, 0.6), "a: <1>")],
        reference=Reference(50, 2, Tally(3).scores()),
    )
    page = repair.render("pets.csv", card, ["Left out column '<i>'."])
    assert re.search("</h1>\n<p[^>]*>The patch is worse than the base: on the last 40 ", page)
    assert "right on 85.0% and the base alone on 55.0%" in page
    assert "broke 1 of the base&#x27;s right answers, and fixed 7" in page
    assert "2 of the 50 reference rows (4.0%)" in page
    rows = [re.findall("<td>(.*?)</td>", row) for row in re.findall("<tr><td>.*?</tr>", page)]
    dog = "$d&lt;o&gt;g$"
    assert rows[0] == ["accuracy (%)", "55.0", "85.0"]
    assert rows[5:] == [
        [dog, "10", "66.7", "100.0", "20.0", "70.0", "6", "1", "cat (60%)", "fox (30%)"],
        ["cat", "10", "60.0", "100.0", "90.0", "100.0", "1", "0", f"{dog} (10%)", "none"],
        ["&lt;17&gt;", f"{dog} (90%)", "fox (60%)", "a: &lt;1&gt;"],
        ["1,200", "It has &lt;drifted&gt;."],
    ]
    assert "<i>" not in page


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_gathered_in_batches_are_scikit_learns(classes):
    random = np.random.default_rng(0)
    probs = random.dirichlet(np.ones(classes), (2, 600))
    truth = (random.random((600, 1)) > probs[1].cumsum(axis=1)).sum(axis=1)
    tally = Tally(classes).add(truth[:250], probs[:, :250]).add(truth[250:], probs[:, 250:])
    for method, p in enumerate(probs):
        came, said = (truth, p[:, 1]) if classes == 2 else (p.argmax(1) == truth, p.max(1))
        true, given = calibration.calibration_curve(came, said, n_bins=10)
        sizes = np.unique((10 * said).astype(int), return_counts=True)[1]
        expected = {
            "auc": 100
            * metrics.roc_auc_score(truth, said if classes == 2 else p, multi_class="ovr"),
            "log_loss": metrics.log_loss(truth, p),
            "calibration": 100 * np.average(np.abs(true - given), weights=sizes),
        }
        found = {name: tally.scores().values[name][method] for name in expected}
        assert found == pytest.approx(expected, 1e-3)


def test_an_event_says_what_changed_and_no_more():
    def scored(truth, base, offset=0):
        cells = np.stack([np.arange(100) % 10, np.arange(100) % 10 + offset], axis=1)
        return changes.Scored(np.arange(100), truth, sure(np.stack([base, truth], 1)), cells)

    truth = np.arange(100) % 2
    before, names = scored(truth, truth), (["cat", "dog", "fox"], ["a", "b"])
    told = changes.described(Finding(0, "drift", ""), before, scored(truth, 2 * truth, 9), *names)
    assert told.detail == (
        "A new concept began. On the next 100 labelled rows, the base was right on 50% (before: "
        "100%) and the repaired model on 100%. The base took 100% of the class 'dog' for 'fox' "
        "(before: 0%). The columns that moved most: 'b'."
    )
    cats = scored(0 * truth, 0 * truth)
    told = changes.described(Finding(0, "return", ""), before, cats, *names)
    assert told.detail.endswith("50% to 100% of the labels. No single column has clearly moved.")
