"""From the base's features to what the patches read: fold, standardise, expand at random."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_MAX_FOLDED = 2048
_MIN_EXPANDED, _MAX_EXPANDED = 256, 2048
# Beyond this, sums of squares would overflow.
_LARGEST = 1e15


class Projection(NamedTuple):
    """Random numbers that are drawn once and never trained.

    Attributes:
        signs: `[d]`, each -1 or 1.
        directions: `[k + 1, e]`, from `k` folded features and a constant to `e` expanded ones.
    """

    signs: jax.Array
    directions: jax.Array


class Frame(NamedTuple):
    """Where the folded rows of one concept lie: their `centre` and `scale`, each `[k]`."""

    centre: jax.Array
    scale: jax.Array


def widths(features: int) -> tuple[int, int]:
    """The folded width `k` and the expanded width `e` for so many `features`."""
    expanded = 8 << (features - 1).bit_length()
    return min(features, _MAX_FOLDED), min(max(expanded, _MIN_EXPANDED), _MAX_EXPANDED)


def draw(key: jax.Array, features: int) -> Projection:
    """A projection for rows of so many `features`."""
    folded, expanded = widths(features)
    sign_key, direction_key = jax.random.split(key)
    directions = jax.random.normal(direction_key, (folded + 1, expanded), jnp.float32)
    signs = jax.random.rademacher(sign_key, (features,), jnp.float32)
    return Projection(signs, directions * (2 / expanded) ** 0.5)


def fold(projection: Projection, features: jax.Array) -> jax.Array:
    """`[n, d]` to `[n, k]`, by adding up slices with random signs, which keeps distances."""
    rows, width = features.shape
    folded, _ = widths(width)
    signed = jnp.clip(features, -_LARGEST, _LARGEST) * projection.signs
    signed = jnp.pad(signed, ((0, 0), (0, -width % folded)))
    return signed.reshape(rows, -(-width // folded), folded).sum(1)


def unit_frame(folded: int) -> Frame:
    """The frame that changes nothing."""
    return Frame(jnp.zeros(folded, jnp.float32), jnp.ones(folded, jnp.float32))


def fit_frame(rows: jax.Array, mask: jax.Array) -> Frame:
    """The frame in which the `rows` `[n, k]` under `mask` `[n]` have a mean square length of 1."""
    centre = jnp.mean(rows, 0, where=mask[:, None])
    variance = jnp.var(rows, 0, where=mask[:, None])
    varies = variance > 1e-10 * centre**2
    # Without a floor, a unit that happens to be silent in these rows would later drown the rest.
    floor = jnp.nanmedian(jnp.where(varies, variance, jnp.nan))
    floored = variance + jnp.nan_to_num(floor, nan=1.0)
    length = jnp.where(varies.any(), jnp.sum(variance / floored), 1.0)
    return Frame(centre, jnp.sqrt(floored * length))


def standardise(frame: Frame, rows: jax.Array) -> jax.Array:
    """`[n, k]` to unit vectors `[n, k + 1]`; the last entry keeps distance from the centre."""
    placed = jnp.clip((rows - frame.centre) / frame.scale, -1e6, 1e6)
    placed = jnp.pad(placed, ((0, 0), (0, 1)), constant_values=0.5)
    return placed / jnp.linalg.norm(placed, axis=1, keepdims=True)


def expand(projection: Projection, unit_rows: jax.Array) -> jax.Array:
    """Unit vectors `[n, k + 1]` to random ReLU features `[n, e]`, of length close to 1."""
    return jax.nn.relu(unit_rows @ projection.directions)
