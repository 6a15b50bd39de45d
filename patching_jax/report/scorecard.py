"""What a run of `repair` has found. An axis of 2 is the base and then the repaired model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from patching_jax.files.rows import Records
from patching_jax.report.verdict import Verdict


class Finding(NamedTuple):
    """An event of the patcher, at the `row` where it took effect, in the order followed."""

    row: int
    kind: str
    detail: str


class Scores(NamedTuple):
    """How both did on some labelled rows of `c` classes.

    Attributes:
        values: Scores `[2]` by name, in percent but for the log loss.
        confusion: `[2, c, c]`, the rows of each class that got each answer.
        flips: `[2, c]`, the rows of each class that only this one got right.
        bins: `[2, bins, 3]`, by the probability given: the rows, the sum of those probabilities,
            and how many came true. It is the second class's of two, or else the answer's.
    """

    values: Mapping[str, np.ndarray]
    confusion: np.ndarray
    flips: np.ndarray
    bins: np.ndarray

    @property
    def rows(self) -> int:
        """How many rows they rest on."""
        return int(self.confusion[0].sum())


class Broken(NamedTuple):
    """A row that the base got right and the repaired model wrong, each with that `confidence`."""

    row: str
    label: str
    answer: str
    confidence: tuple[float, float]
    cells: str


class Reference(NamedTuple):
    """The final model on `rows` reference rows, of which it `changed` some answers."""

    rows: int
    changed: int
    scores: Scores


class Scorecard(NamedTuple):
    """A run of `b` batches.

    Attributes:
        methods: The names of the two.
        ends: `[b]`, the rows of the stream up to the end of each batch.
        labelled: `[b]`, the rows that could be scored.
        hits: `[2, b]`, the rows that each got right.
        classes: The names of the classes.
        verdict: On the state's latest rows, which may reach back into earlier runs.
        scores: On all rows of the run.
        latest: On those of its rows that the verdict is about.
        findings: The events.
        broken: The latest answers that the patch broke.
        reference: The effect on the rows of `--reference`.
        order: The file's rows in the order in which they were followed, if that is another.
        typical: Images or texts that stand for the latest shift.
    """

    methods: tuple[str, str]
    ends: np.ndarray
    labelled: np.ndarray
    hits: np.ndarray
    classes: Sequence[str]
    verdict: Verdict
    scores: Scores
    latest: Scores
    findings: Sequence[Finding] = ()
    broken: Sequence[Broken] = ()
    reference: Reference | None = None
    order: np.ndarray | None = None
    typical: Records | None = None

    @property
    def events(self) -> Sequence[Finding]:
        """The findings, at the rows of the file."""
        if (order := self.order) is None:
            return self.findings
        return [one._replace(row=int(order.take(one.row, mode="clip"))) for one in self.findings]

    def accuracy(self, batches: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`[2]`, the percentage of the scored rows of `batches` that each method got right."""
        return 100 * self.hits[:, batches].sum(axis=1) / (self.labelled[batches].sum() or np.nan)
