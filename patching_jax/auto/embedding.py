"""From the base's features to what the patches read: hash, standardise, expand at random."""

import dataclasses
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

# Beyond this, sums of squares would overflow.
_LARGEST = 1e15


@dataclasses.dataclass(frozen=True)
class Widths:
    """Bounds on the hashed width `k`, and on the expanded width `e`, which is a power of two."""

    most_hashed: int = 2048
    per_feature: int = 8
    least_expanded: int = 256
    most_expanded: int = 2048


class Projection(NamedTuple):
    """Random numbers that are drawn once and never trained.

    Attributes:
        signs: `[d]`, each -1 or 1.
        directions: `[k + 1, e]`, from `k` hashed features and a constant to `e` expanded ones.
    """

    signs: jax.Array
    directions: jax.Array


class Standardiser(NamedTuple):
    """Where the hashed rows of one concept lie: their `centre` and `scale`, each `[k]`."""

    centre: jax.Array
    scale: jax.Array


def draw(key: jax.Array, features: int, widths: Widths) -> Projection:
    """A projection for rows of so many `features`."""
    expanded = widths.per_feature << (features - 1).bit_length()
    expanded = min(max(expanded, widths.least_expanded), widths.most_expanded)
    sign_key, direction_key = jax.random.split(key)
    shape = min(features, widths.most_hashed) + 1, expanded
    directions = jax.random.normal(direction_key, shape, jnp.float32)
    signs = jax.random.rademacher(sign_key, (features,), jnp.float32)
    return Projection(signs, directions * (2 / expanded) ** 0.5)


def hash_features(projection: Projection, features: jax.Array) -> jax.Array:
    """`[n, d]` to `[n, k]`, by adding up slices with random signs, which keeps distances."""
    chex.assert_shape(features, (None, len(projection.signs)))
    (rows, width), hashed = features.shape, len(projection.directions) - 1
    signed = jnp.clip(features, -_LARGEST, _LARGEST) * projection.signs
    signed = jnp.pad(signed, ((0, 0), (0, -width % hashed)))
    return signed.reshape(rows, -(-width // hashed), hashed).sum(1)


def take_columns(rows: jax.Array, columns: jax.Array) -> jax.Array:
    """`rows[:, columns]`, in the order of the rows: XLA's CPU backend would walk down columns."""
    return rows.at[jnp.arange(len(rows))[:, None], columns].get(mode="promise_in_bounds")


def identity(hashed: int) -> Standardiser:
    """The standardiser that changes nothing."""
    return Standardiser(jnp.zeros(hashed, jnp.float32), jnp.ones(hashed, jnp.float32))


def fit_standardiser(rows: jax.Array, mask: jax.Array) -> Standardiser:
    """Gives the `rows` `[n, k]` under `mask` `[n]` a mean square length of 1."""
    centre = jnp.mean(rows, 0, where=mask[:, None])
    variance = jnp.var(rows, 0, where=mask[:, None])
    varies = variance > 1e-10 * centre**2
    # Without a floor, a unit that happens to be silent in these rows would later drown the rest.
    floor = jnp.nanmedian(jnp.where(varies, variance, jnp.nan))
    floored = variance + jnp.nan_to_num(floor, nan=1.0)
    length = jnp.where(varies.any(), jnp.sum(variance / floored), 1.0)
    return Standardiser(centre, jnp.sqrt(floored * length))


def standardise(standardiser: Standardiser, rows: jax.Array) -> jax.Array:
    """`[n, k]` to unit vectors `[n, k + 1]`; the last entry keeps distance from the centre."""
    placed = jnp.clip((rows - standardiser.centre) / standardiser.scale, -1e6, 1e6)
    placed = jnp.pad(placed, ((0, 0), (0, 1)), constant_values=0.5)
    return placed / jnp.linalg.norm(placed, axis=1, keepdims=True)


def expand(projection: Projection, unit_rows: jax.Array) -> jax.Array:
    """Unit vectors `[n, k + 1]` to random ReLU features `[n, e]`, of length close to 1."""
    return jax.nn.relu(unit_rows @ projection.directions)
