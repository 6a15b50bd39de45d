import re

import numpy as np

from patching_jax.report import repair


def test_the_page_shows_the_counts_that_it_is_given():
    confusion = np.array([[[9, 1, 0], [6, 2, 2], [0, 0, 0]], [[10, 0, 0], [0, 7, 3], [0, 0, 0]]])
    card = repair.Scorecard(
        methods=("baseline", "auto"),
        ends=np.array([10, 20, 30]),
        labelled=np.array([10, 0, 10]),
        hits=np.array([[9, 0, 2], [9, 0, 8]]),
        classes=["cat", "$d<o>g$", "fox"],
        confusion=confusion,
        findings=[repair.Finding(1200, "drift", "It has <drifted>.")],
    )
    page = repair.render("pets.csv", card, ["Left out column '<i>'."])
    assert "right on 85.0% and the base alone on 55.0%" in page
    assert [re.findall("<td>(.*?)</td>", row) for row in re.findall("<tr><td>.*?</tr>", page)] == [
        ["$d&lt;o&gt;g$", "10", "20.0", "70.0", "+50.0", "cat (60%)", "fox (30%)"],
        ["cat", "10", "90.0", "100.0", "+10.0", "$d&lt;o&gt;g$ (10%)", "none"],
        ["It has &lt;drifted&gt;.", "1,200"],
    ]
    assert "<i>" not in page
