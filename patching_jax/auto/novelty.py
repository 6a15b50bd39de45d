"""Notices classes that the base was not trained on, whether or not it has outputs for them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.core.learner import Batch

_LABELS_NEEDED = 8
# An untrained output is never a serious candidate, and is next to nothing on its own rows. Under
# renamed classes a trained one fails the first test; a rare, hard one fails the second.
_PEAK_BELOW = 0.25
_OWN_PEAK_BELOW = 0.04
# After a heavy drift a trained output can also lie low for a while, so few rows need a lower peak.
_FEW_ROWS, _EARLY_PEAK_BELOW = 1000, 0.02


class Novelty(NamedTuple):
    """For each class slot, `[c]`.

    Attributes:
        peak: The highest probability that the base gave it on any labelled row; 1 once reported.
        labels: How many rows had this label, as far as that matters.
        own_peak: The highest on those rows.
        first_row: The first of them.
    """

    peak: jax.Array
    labels: jax.Array
    own_peak: jax.Array
    first_row: jax.Array


def start(classes: int) -> Novelty:
    """Nothing seen yet."""
    return Novelty(*(jnp.zeros(classes, kind) for kind in ("float32", "int32") * 2))


def observe(novelty: Novelty, batch: Batch, seen: jax.Array) -> tuple[Novelty, jax.Array]:
    """Also returns `[c]`: the first row of each class now known to be new, and -1 for the rest.

    Rows are counted among the labelled ones, of which `seen` came before `batch`.
    """
    labelled, probs = batch.labelled[:, None], jnp.asarray(batch.inputs.base_probs, "f4")
    hits = labelled & (batch.labels[:, None] == jnp.arange(len(novelty.peak)))
    hits &= novelty.labels + jnp.cumsum(hits, 0) <= _LABELS_NEEDED
    row = seen + jnp.cumsum(batch.labelled, dtype=jnp.int32) - 1
    first = (novelty.labels == 0) & hits.any(0)
    first_row = jnp.where(first, row[hits.argmax(0)], novelty.first_row)
    labels = novelty.labels + hits.sum(0, dtype=jnp.int32)
    own = jnp.maximum(novelty.own_peak, jnp.where(hits, probs, 0).max(0))
    peak = jnp.maximum(novelty.peak, jnp.where(labelled, probs, 0).max(0))

    # An output that exists could be low by chance, so it takes several labels to call it untrained.
    limit = jnp.where(row[-1] < _FEW_ROWS, _EARLY_PEAK_BELOW, _PEAK_BELOW)
    untrained = (labels == _LABELS_NEEDED) & (peak < limit) & (own < _OWN_PEAK_BELOW)
    new = jnp.where(peak == 0, labels > 0, untrained)
    return Novelty(jnp.where(new, 1, peak), labels, own, first_row), jnp.where(new, first_row, -1)
