import re

import numpy as np

from patching_jax.files.rows import Records
from patching_jax.patcher.events import event
from patching_jax.report import advice, changes, examples, replay, scores
from patching_jax.verdict import decision, evidence
from patching_jax.verdict.metrics import Metric

PETS = ["cat", "dog", "fox"]


def sure(answers):
    return evidence.Said(0.7 * np.eye(3)[answers] + 0.1, np.array(answers))


def replayed(truth, base, patch):
    places, labels = np.arange(len(truth)), np.stack([base, patch], 1)
    given = np.where(labels == truth[:, None], 0.8, 0.1)
    return np.rec.fromarrays([places, places // 10, truth, labels, given], replay.FIELDS)


def test_the_page_shows_the_counts_that_it_is_given():
    truth, classes = np.repeat([0, 1], 10), ["cat", "$d<o>g$", "fox"]
    base, patch = [0] * 9 + [1] + [0] * 6 + [1, 1, 2, 2], [0] * 10 + [1] * 7 + [2] * 3
    rows = evidence.plain(truth, sure(base), sure(patch))
    reference = evidence.plain(np.full(4, -1), sure([0, 0, 1, 1]), sure([0, 0, 1, 2]))
    broken = Records(*[np.array(["<17>"])] * 4), evidence.plain([0], sure([0]), sure([2]))
    page = "\n".join(
        [
            *advice.opening(decision.decide(rows).advice),
            *scores.overall(rows, Metric()),
            *scores.by_class(rows, classes, Metric()),
            *examples.broken(*broken, classes, None),
            *scores.on_reference(reference, Metric()),
            *replay.section(replayed(truth, base, patch), 10, None),
            *changes.section([changes.Finding(1200, "drift", "It has <drifted>.")]),
        ]
    )
    assert re.match("<p[^>]*><strong>Wait for more labels", page)
    assert "right on 85.0% and the base on 55.0%" in page
    assert "1 of the 4 reference rows (25.0%)" in page
    lines = [re.findall("<td>(.*?)</td>", row) for row in re.findall("<tr><td>.*?</tr>", page)]
    dog = "$d&lt;o&gt;g$"
    assert lines[0] == ["accuracy (%)", "55.0", "85.0", "+30.0"]
    assert lines[4:] == [
        [dog, "10", "6", "1", "66.7", "100.0", "20.0", "70.0", "cat (60%)", "fox (30%)"],
        ["cat", "10", "1", "0", "60.0", "100.0", "90.0", "100.0", f"{dog} (10%)", "none"],
        ["&lt;17&gt;", "cat (80%)", "fox (80%)"],
        ["1,200", "It has &lt;drifted&gt;."],
    ]
    assert "<o>" not in page


def test_an_event_says_what_changed_and_no_more():
    truth = np.arange(100) % 2
    before, drift = (PETS, replayed(truth, truth, truth)), event("drift", 0, concept=1)
    assert changes.described(drift, *before, replayed(truth, 2 * truth, truth), ["b"]) == (
        "A new concept began. On the next 100 labelled rows, the base was right on 50% (before: "
        "100%) and the patch on 100%. The base took 100% of the class 'dog' for 'fox' "
        "(before: 0%). The columns that moved most: 'b'."
    )
    told = changes.described(event("return", 0, concept=0), *before, replayed(*[0 * truth] * 3))
    assert told.endswith("The class 'cat' went from 50% to 100% of the labels.")
    told = changes.described(
        event("new_class", 0, name="dog"), *before, replayed(truth, 0 * truth, truth)
    )
    assert told.endswith("The base takes it mostly for 'cat', and the patch found 100% of them.")
