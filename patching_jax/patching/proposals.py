"""Two rules that the paper proposes but does not run. Both watch the base's accuracy."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.storage.trees import stored_as

# Section 5: a patch trained before the drift is kept if the base stays above this accuracy.
_RELATED = 0.5
# Section 6.5 gives no test for "the original concept"; this is the paper's level for recovery.
_RETURNED = 0.9


@stored_as("rows_before", "hits_before", "latest")
class Watch(NamedTuple):
    """The base's record: labelled rows and hits before the drift, and its latest accuracy."""

    rows_before: jax.Array
    hits_before: jax.Array
    latest: jax.Array


def start() -> Watch:
    """An empty record."""
    return Watch(jnp.zeros(()), jnp.zeros(()), jnp.zeros(()))


def record(watch: Watch, base_right: jax.Array, labelled: jax.Array, drifted: jax.Array) -> Watch:
    """Adds a batch; `base_right` and `labelled` are `[n]` bool."""
    rows, hits = labelled.sum(), (base_right & labelled).sum()
    return Watch(
        watch.rows_before + jnp.where(drifted, 0, rows),
        watch.hits_before + jnp.where(drifted, 0, hits),
        jnp.where(rows > 0, hits / jnp.maximum(rows, 1), watch.latest),
    )


def is_related(watch: Watch) -> jax.Array:
    """Whether the latest batch is close enough to the old concept to keep a pre-trained patch."""
    return watch.latest > _RELATED


def has_returned(watch: Watch) -> jax.Array:
    """Whether the base did about as well on the latest batch as before the drift."""
    recovered = watch.latest * watch.rows_before >= _RETURNED * watch.hits_before
    return recovered & (watch.rows_before > 0)
