"""The scores of a method's answers on a real stream, and their tables in Markdown."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

# A sure and wrong answer costs 9.2, not infinity.
LEAST_PROBABILITY = 1e-4
# The share of a stream that settings may be chosen on.
TUNING_SHARE = 0.4

# Each score's title, its decimals, and the sign that makes more better.
_SCORES = {
    "accuracy": ("accuracy (%)", 1, 1),
    "log_loss": ("log loss", 3, -1),
    "auc": ("AUC (%)", 1, 1),
}


def scores(labels: np.ndarray, probs: np.ndarray) -> dict[str, float]:
    """Of all the answers, and of those after the tuning share (`*_last60`).

    Args:
        labels: `[n]` for the whole stream, negative where there is none.
        probs: `[m, classes]`, the answers to its last `m` rows.
    """
    rows = np.arange(len(labels) - len(probs), len(labels))
    y = labels[rows]
    found: dict[str, float] = {}
    for suffix, first in [("", 0), ("_last60", int(TUNING_SHARE * len(labels)))]:
        scored = (y >= 0) & (rows >= first)
        found |= {name + suffix: value for name, value in _scores(y[scored], probs[scored]).items()}
    return found


def markdown(results: pd.DataFrame) -> str:
    """For each setting and score, a table of streams by methods, as means over seeds."""
    return "\n\n".join(
        block
        for setting, runs in results.groupby("setting", sort=False)
        for block in _blocks(str(setting), runs)
    )


def _scores(y: np.ndarray, probs: np.ndarray) -> dict[str, float]:
    two = probs.shape[1] == len(set(y)) == 2
    return {
        "accuracy": 100 * np.mean(probs.argmax(1) == y),
        "log_loss": -np.log(probs[np.arange(len(y)), y].clip(LEAST_PROBABILITY)).mean(),
        "auc": 100 * roc_auc_score(y, probs[:, 1]) if two else np.nan,
    }


def _blocks(setting: str, runs: pd.DataFrame) -> Iterator[str]:
    seeds = runs.groupby(["method", "stream"], sort=False).size().groupby("method", sort=False)
    counts = [f"{name} {' to '.join(map(str, sorted({n.min(), n.max()})))}" for name, n in seeds]
    yield f"## {setting.capitalize()} labels"
    yield (
        "In brackets, the last 60% of each stream. The best of a row is bold.\n"
        f"Seeds for each stream: {', '.join(counts)}."
    )
    methods = list(runs.method.unique())
    for score, (title, decimals, sign) in _SCORES.items():
        if len(known := runs.dropna(subset=score)):
            whole, last = (_cells(known, score + end, decimals, sign) for end in ("", "_last60"))
            cells = (whole + " (" + last.fillna("-") + ")").reindex(columns=methods).fillna("")
            lines = [[title, *methods], ["---", *["---:"] * len(methods)], *cells.itertuples()]
            yield "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cells(runs: pd.DataFrame, score: str, decimals: int, sign: int) -> pd.DataFrame:
    """Streams by methods, as text. Only a method that ran on every stream has a mean."""
    means = runs.groupby(["stream", "method"])[score].mean().unstack()
    means = pd.concat([means, means.mean(skipna=False).to_frame("mean").T]).round(decimals)
    text = means.map(lambda value: f"{value:.{decimals}f}", na_action="ignore").astype("string")
    best = (sign * means).eq((sign * means).max(axis=1), axis=0)
    return text.mask(best, "**" + text + "**")
