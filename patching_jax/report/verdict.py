"""Whether the patch is better than the base, from rows that both answered before their labels.

A mean over a whole run can hide a bad end behind a good start. So the latest rows are compared with
those before them, and older rows count only as far back as the gain has been steady.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

LEAST_ROWS = 30
_LATEST_ROWS = 250
_BREAK = 3.0  # Standard errors between the gains on the two sides of a split.
_BLOCKS = 20


class Verdict(NamedTuple):
    """A judgement of the latest rows. Scores are in percent, and NaN if there are no rows.

    Attributes:
        word: The judgement.
        rows: How many of the latest rows it rests on.
        accuracy: The repaired model's on them.
        base_accuracy: The base's.
        interval: A 95% interval for the difference, in points.
        weighted: Whether some rows count more than others.
        patched: Whether a patch answers now.
        flattered: Whether the patch had learned from these rows before it answered them.
    """

    word: Literal["better", "worse", "too_early"]
    rows: int
    accuracy: float
    base_accuracy: float
    interval: tuple[float, float]
    weighted: bool = False
    patched: bool = True
    flattered: bool = False

    @property
    def gain(self) -> float:
        """The repaired model's lead, in points."""
        return self.accuracy - self.base_accuracy

    @property
    def sentence(self) -> str:
        """The verdict and its grounds."""
        if self.word != "too_early":
            aside = "" if self.patched else ", and has now stepped aside"
            return f"The patch is {self.word} than the base: {self._evidence}{aside}."
        if self.rows < LEAST_ROWS:
            reason = f"a verdict takes {LEAST_ROWS} labelled rows, and there are {self.rows}"
        elif not self.patched:
            reason = f"no patch is answering, and the base is right on {self.base_accuracy:.1f}%"
            reason += f" of the last {self.rows:,} labelled rows"
        elif self.flattered:
            reason = "the patch had already learned from these very rows"
        else:
            reason = self._evidence
        return f"It is too early to say whether the patch is better: {reason}."

    def to_json(self) -> dict[str, Any]:
        """JSON values, with null for NaN."""

        def number(value: float) -> float | None:
            return None if np.isnan(value) else round(value, 4)

        return {
            "verdict": self.word,
            "sentence": self.sentence,
            "rows": self.rows,
            **{name: number(getattr(self, name)) for name in ("accuracy", "base_accuracy", "gain")},
            "interval": list(map(number, self.interval)),
            "weighted": self.weighted,
            "patched": self.patched,
        }

    @property
    def _evidence(self) -> str:
        low, high = self.interval
        return (
            f"on the last {self.rows:,} labelled rows{', weighted,' * self.weighted} it was right "
            f"on {self.accuracy:.1f}% against {self.base_accuracy:.1f}% "
            f"({self.gain:+.1f} points, 95% interval {low:+.1f} to {high:+.1f})"
        )


def judge(
    right: np.ndarray, weights: np.ndarray, patched: bool = True, flattered: bool = False
) -> Verdict:
    """The verdict on rows in their order, the oldest first.

    Args:
        right: `[n, 2]` bool, whether the repaired model and the base were right.
        weights: `[n]`, how much each row counts.
        patched: Whether a patch answers now. One that does not cannot be better.
        flattered: Nor can one that had met the rows before.
    """
    if not len(right):
        return Verdict("too_early", 0, np.nan, np.nan, (np.nan, np.nan), patched=patched)
    right, weights = right[::-1].astype(float), weights[::-1].astype(float)
    steady = _steady_rows(weights * (right[:, 0] - right[:, 1]))
    verdict = _compare(right[:steady], weights[:steady])
    latest = _compare(right[: min(steady, _LATEST_ROWS)], weights[: min(steady, _LATEST_ROWS)])
    # Older rows may show a loss, but they cannot vouch for a lead.
    if not patched or verdict.word not in ("worse", latest.word):
        verdict = latest
    if verdict.word == "better" and (flattered or not patched):
        verdict = verdict._replace(word="too_early")
    return verdict._replace(patched=patched, flattered=flattered)


def _steady_rows(gains: np.ndarray) -> int:
    """How many of `gains` `[n]`, the newest first, come before a break: binary segmentation."""
    splits = np.arange(LEAST_ROWS, len(gains) - LEAST_ROWS + 1, 10)
    if not (len(splits) and gains.std()):
        return len(gains)
    surplus = np.cumsum(gains - gains.mean())[splits - 1]
    scores = np.abs(surplus) / (gains.std() * np.sqrt(splits * (1 - splits / len(gains))))
    split = splits[scores.argmax()]
    errors = np.concatenate([side - side.mean() for side in np.split(gains, [split])])
    broken = scores.max() > _BREAK * np.sqrt(_inflation(errors))
    return _steady_rows(gains[:split]) if broken else len(gains)


def _inflation(errors: np.ndarray) -> float:
    """How much the likeness of neighbours swells the variance of a mean, if they follow AR(1)."""
    likeness = np.clip(errors[1:] @ errors[:-1] / (errors @ errors or 1), 0, 0.95)
    return float((1 + likeness) / (1 - likeness))


def _compare(right: np.ndarray, weights: np.ndarray) -> Verdict:
    shares = weights / (weights.sum() or 1)
    accuracy, base_accuracy = shares @ right
    gain = accuracy - base_accuracy
    errors = (shares * (right[:, 0] - right[:, 1] - gain)).round(12)
    # One more disagreement than was seen: a few rows that all agree prove no tie.
    variance = _inflation(errors) * (errors @ errors) + shares.max() ** 2
    by_rows = special.ndtri(0.975) * np.sqrt(variance)
    # Slower swings show in the spread of blocks.
    blocks = np.array([block.sum() for block in np.array_split(errors, _BLOCKS)])
    by_blocks = special.stdtrit(_BLOCKS - 1, 0.975) * np.sqrt(_BLOCKS * blocks.var(ddof=1))
    low, high = np.clip(gain + np.array([-1, 1]) * max(by_rows, by_blocks), -1, 1).tolist()
    decided = len(right) >= LEAST_ROWS and not low <= 0 <= high
    return Verdict(
        ("better" if gain > 0 else "worse") if decided else "too_early",
        len(right),
        100 * float(accuracy),
        100 * float(base_accuracy),
        (100 * low, 100 * high),
        weighted=not np.allclose(weights, weights[0]),
    )
