"""The replay of a run: each batch answered by a patch that has learned the batches before it."""

import numpy as np
import pandas as pd

from patching_jax.core.times import Times
from patching_jax.report import page, periods
from patching_jax.verdict import evidence
from patching_jax.verdict.metrics import LEAST_PROBABILITY, Metric

# A replay has a record for each labelled row: its place in the order followed, its batch, the slot
# of its label, and for the base and then the patch, the answer and the probability of the label.
FIELDS = [("place", int), ("batch", int), ("truth", int), ("labels", int, 2), ("given", "f4", 2)]

_FINAL_BATCHES, _MOST_POINTS, _LEAST_TIMES = 5, 60, 4


def right(replay: np.recarray) -> pd.DataFrame:
    """100 where the base or the patch was right, by the number of the batch."""
    hits = 100.0 * (replay.labels == replay.truth[:, None])
    return pd.DataFrame(hits, pd.Index(replay.batch, name="batch"), ["base", "patch"])


def about(replay: np.recarray, batch_size: int) -> str:
    """The result in one sentence."""
    if not len(replay):
        return "No row has a new label, so the rows were answered but not scored."
    base, patch = right(replay).mean()
    return (
        f"Scored {len(replay):,} rows in a replay, as if labels had come after every "
        f"{batch_size:,} rows: the patch was right on {patch:.1f}% and the base on {base:.1f}%."
    )


def section(replay: np.recarray, batch_size: int, times: Times | None) -> list[page.Html]:
    """That sentence, and a chart over the `times` of the places."""
    blocks = page.section("Replay of this run", about(replay, batch_size))
    if not len(replay):
        return blocks
    pooled = -(-(np.ptp(replay.batch) + 1) // _MOST_POINTS)
    ends = pd.Series(replay.place).groupby(replay.batch // pooled).transform("max").to_numpy()
    points = pd.Index(ends, name="row")
    # Points of one time become one. With too few times, they stand at their rows instead.
    if times and len(set(at := times.values[ends])) > _LEAST_TIMES:
        points = pd.Index(pd.to_datetime(at, unit="s") if times.dated else at, name="time")
    figure = periods.chart(right(replay).groupby(points).mean(), Metric())
    caption = "Labels that come later do less good, so the verdict does not rest on this."
    return [*blocks, page.figure(figure, caption, narrow=True)]


def tables(
    replay: np.recarray, classes: int, batch_size: int, method: str, seed: int
) -> dict[str, pd.DataFrame]:
    """`results` and `curves`, in percent but for the log loss."""
    hits = right(replay).set_axis(pd.Index(["baseline", method], name="method"), axis=1)
    given, truth = replay.given.astype(float), replay.truth
    results = {
        "seed": seed,
        "avg_acc": hits.mean(),
        "final_acc": hits.loc[hits.index.unique()[-_FINAL_BATCHES:]].mean(),
        "rows": len(hits),
        "log_loss": pd.DataFrame(-np.log(given.clip(LEAST_PROBABILITY)), None, hits.columns).mean(),
        "balanced_acc": hits.groupby(truth).mean().mean(),
    }
    if classes == 2:
        second = np.where(truth[:, None], given, 1 - given).T
        sides = [evidence.Said(np.stack([1 - p, p], 1), truth) for p in second]
        results["auc"] = [Metric("auc").score(evidence.plain(truth, s, s), s) for s in sides]
    results["protocol"] = f"replay with labels after every {batch_size} rows"
    curves = hits.groupby("batch").mean().melt(value_name="accuracy", ignore_index=False)
    curves = curves.reset_index().assign(seed=seed)[["method", "seed", "batch", "accuracy"]]
    return {"results": pd.DataFrame(results).reset_index(), "curves": curves}
