"""What `bases.table_features` and `bases.encoding` do to features in NumPy, for a graph.

Both sides compute in float64 and round once, so that the patch gets the very same numbers.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax.bases import table_features
from patching_jax.bases.pooling import MAX_FEATURES, POOLED_WIDTH
from patching_jax.bases.table_features import EMPTY, GAP_FLAGS, HASHED_WIDTH, LARGEST, Number


def numbers(cells: jax.Array, columns: Sequence[Number]) -> jax.Array:
    """`Number.features` of `[n, d]`."""
    centre, scale, tamed = map(np.array, zip(*columns, strict=True))
    z = (cells.astype(jnp.float64) - centre) / scale
    z = jnp.where(jnp.isnan(z), 0, z)
    return jnp.where(tamed, 2 * jnp.arcsinh(z / 2), z)


def narrowed(features: jax.Array) -> jax.Array:
    """The last step of `of_table`."""
    features = features.clip(-LARGEST, LARGEST).astype(jnp.float32)
    return features if features.shape[1] <= HASHED_WIDTH else hashed(features)


def of_array(table: jax.Array, described: Mapping[int, Any]) -> jax.Array:
    """`of_table` for an array of numbers `[n, d]`."""
    if table.shape[1] > HASHED_WIDTH:
        return hashed(table)
    return narrowed(numbers(table, [described.get(i, Number()) for i in range(table.shape[1])]))


def hashed(rows: jax.Array, width: int = HASHED_WIDTH) -> jax.Array:
    """`[n, d]` to `[n, width]`."""
    signs = table_features.signs(np.arange(rows.shape[1])).astype(np.int8)
    return _folded(filled(rows).astype(jnp.float64) * signs, width).astype(jnp.float32)


def bounded(features: jax.Array) -> jax.Array:
    """`[n, d]`, hashed if they are more than a learner takes."""
    return features if features.shape[1] <= MAX_FEATURES else hashed(features, POOLED_WIDTH)


def with_gaps(features: jax.Array, gaps: jax.Array) -> jax.Array:
    """`features` `[n, d]` and the flags of the `gaps` `[n, columns]`."""
    return jnp.hstack([features, _folded(gaps.astype(jnp.float32), min(gaps.shape[1], GAP_FLAGS))])


def filled(features: jax.Array) -> jax.Array:
    """`features` with `EMPTY` for NaN."""
    return jnp.where(jnp.isnan(features), EMPTY, features)


def _folded(rows: jax.Array, width: int) -> jax.Array:
    padded = jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % width)))
    return padded.reshape(len(rows), -1, width).sum(1)
