"""A drifting stream, held as indices into one image set and rendered a batch at a time.

So many seeds of a stream cost little more memory than one, and can all stay on a device.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import ndimage

FLIP = 180.0


class Views(NamedTuple):
    """Rows of any leading shape: which image (int32), turned by how many degrees, and its label."""

    image: Any
    angle: Any
    label: Any


@dataclasses.dataclass(frozen=True)
class Layout:
    """What all seeds of a scenario have in common. Positions count rows from the very start.

    Attributes:
        classes: The number of outputs of the base.
        init: The rows before this position train the base.
        change_points: Where the concept changes.
        concepts: The name of the concept before the first change point, and after each.
        batch_size: Rows per batch.
        rotates: Whether any angle is other than 0 or `FLIP`.
    """

    classes: int
    init: int
    change_points: tuple[int, ...]
    concepts: tuple[str, ...]
    batch_size: int
    rotates: bool = False

    @property
    def first_batch(self) -> int:
        """The number of the first batch without a training row; `Stream.batches` starts there."""
        return -(-self.init // self.batch_size)

    @property
    def drift_batch(self) -> int | None:
        """The index in `Stream.batches` of the batch that holds the first change point."""
        if not self.change_points:
            return None
        return self.change_points[0] // self.batch_size - self.first_batch

    @property
    def probed(self) -> tuple[str, ...]:
        """The concepts, each once, in the order of `Stream.probes`."""
        return tuple(dict.fromkeys(self.concepts))


class Stream(NamedTuple):
    """One seed of a scenario.

    Attributes:
        layout: Its sizes.
        training: `[init]` rows for the base, all upright.
        batches: `[batches, batch_size]` rows to test on and then train on.
        probes: `[concepts, rows]`, the same held-out images under each concept, if asked for.
    """

    layout: Layout
    training: Views
    batches: Views
    probes: Views | None


def render(images: jax.Array | np.ndarray, rows: Views, rotates: bool) -> jax.Array:
    """The uint8 pixels `[n, h, w, c]` of `rows` `[n]` of `images`; see `Layout.rotates`."""
    chosen = jnp.asarray(images[rows.image])
    if rotates:
        return jax.vmap(_rotate)(chosen, rows.angle)
    return jnp.where((rows.angle == FLIP)[:, None, None, None], chosen[:, ::-1, ::-1], chosen)


def _rotate(image: jax.Array, degrees: jax.Array) -> jax.Array:
    """Turns `image` `[h, w, c]` anticlockwise about its centre, with bilinear interpolation."""
    middle_row, middle_column = ((side - 1) / 2 for side in image.shape[:2])
    row, column = jnp.indices(image.shape[:2])
    down, right = row - middle_row, column - middle_column
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    source = [middle_row + cos * down + sin * right, middle_column - sin * down + cos * right]
    turn = jax.vmap(lambda plane: ndimage.map_coordinates(plane, source, order=1), 2, 2)
    return turn(image.astype(jnp.float32)).round().astype(jnp.uint8)
