"""Notices classes that the base was not trained on, whether or not it has outputs for them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.learner import Batch

_UNTRAINED_BELOW = 0.02
_LABELS_NEEDED = 8


class Novelty(NamedTuple):
    """For each class slot, `[c]`.

    Attributes:
        peak: The highest probability that the base gave it on any labelled row; 1 once reported.
        labels: How many rows had this label, as far as that matters.
        first_row: The first of them.
    """

    peak: jax.Array
    labels: jax.Array
    first_row: jax.Array


def start(classes: int) -> Novelty:
    """Nothing seen yet."""
    counts = jnp.zeros(classes, jnp.int32)
    return Novelty(jnp.zeros(classes, jnp.float32), counts, jnp.zeros_like(counts))


def observe(novelty: Novelty, batch: Batch, seen: jax.Array) -> tuple[Novelty, jax.Array]:
    """Also returns `[c]`: the first row of each class now known to be new, and -1 for the rest.

    Rows are counted among the labelled ones, of which `seen` came before `batch`.
    """
    labelled = batch.labelled[:, None]
    hits = labelled & (batch.labels[:, None] == jnp.arange(len(novelty.peak)))
    row = seen + jnp.cumsum(batch.labelled) - 1
    first = (novelty.labels == 0) & hits.any(0)
    first_row = jnp.where(first, row[hits.argmax(0)], novelty.first_row)
    labels = jnp.minimum(novelty.labels + hits.sum(0), _LABELS_NEEDED)
    peak = jnp.maximum(novelty.peak, jnp.where(labelled, batch.inputs.base_probs, 0).max(0))
    # An output that exists could be low by chance, so it takes several labels to call it untrained.
    new = jnp.where(peak == 0, labels > 0, (peak < _UNTRAINED_BELOW) & (labels == _LABELS_NEEDED))
    return Novelty(jnp.where(new, 1, peak), labels, first_row), jnp.where(new, first_row, -1)
