"""The latest labelled rows, for experts to learn from and for a new concept's first lessons."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from patching_jax.auto import embedding
from patching_jax.core.learner import Batch

BLOCK = 64
# A row that comes more often than this is a habit of the stream, and not a file sent again.
_MOST_COPIES = 32
# The share of a block's copies with another label from which it is labelled anew, not sent again.
_RELABELLED = 0.05
# The share of copies from which a block is no sample of the stream, with its own share of repeats.
_RESENT = 0.75


class Examples(NamedTuple):
    """Labelled rows.

    Attributes:
        hashed: `[n, k]`.
        base_probs: `[n, c]`.
        labels: `[n]`.
        weights: `[n]`, zero where there is no row.
        late: `[n]` bool, for rows that are older than others before them.
        repeated: `[n]` bool, for copies of earlier rows.
        resent: `[n]` bool, for copies in a block of hardly anything else, whatever their labels.
        digests: `[n]` uint32, equal for equal features.
    """

    hashed: jax.Array
    base_probs: jax.Array
    labels: jax.Array
    weights: jax.Array
    late: jax.Array
    repeated: jax.Array
    resent: jax.Array
    digests: jax.Array

    @property
    def timely(self) -> jax.Array:
        """`[n]` bool, the rows that tell how the stream is now."""
        return (self.weights > 0) & ~self.late & ~self.repeated


class Window(NamedTuple):
    """Rings whose sizes are powers of two. Labelled row `i` has the place `i` modulo the size.

    Attributes:
        rows: The last `w` rows.
        votes: What each expert said, `[h, v, c]`, before it learned each of the last `h`.
        losses: `[h, 2]`, of the base and of the answer.
        seen: `[]` int32, the labelled rows so far. Everything still works once it overflows.
        held: `[]` int32, how many of them are in `rows`.
        waiting: `[]` int32, how many of the newest are still to be learned.
        rewound: `[]` int32, how many of those were learned once, under the concept before.
    """

    rows: Examples
    votes: dict[str, jax.Array]
    losses: jax.Array
    seen: jax.Array
    held: jax.Array
    waiting: jax.Array
    rewound: jax.Array

    @property
    def end(self) -> jax.Array:
        """The number of the first row that is still waiting."""
        return self.seen - self.waiting


def empty(size: int, history: int, hashed: int, classes: int, votes: Mapping[str, int]) -> Window:
    """A window for `size` rows, and for so many `votes` of each expert on `history` of them."""
    rows = Examples(
        jnp.zeros((size, hashed), jnp.float32),
        jnp.zeros((size, classes), jnp.float32),
        *(jnp.zeros(size, kind) for kind in ("i4", "f4", "bool", "bool", "bool", "u4")),
    )
    said = {name: jnp.zeros((history, v, classes), jnp.float32) for name, v in votes.items()}
    return Window(rows, said, jnp.zeros((history, 2), jnp.float32), *jnp.zeros(4, jnp.int32))


def labelled_block(
    projection: embedding.Projection,
    batch: Batch,
    first: jax.Array,
    size: int = BLOCK,
) -> Examples:
    """`size` of the labelled rows of `batch`, from the `first` of them on, and then filler."""
    wanted = first + 1 + jnp.arange(size)
    chosen = jnp.searchsorted(jnp.cumsum(batch.labelled), wanted, method="compare_all")
    weights = batch.labelled if batch.weights is None else batch.weights
    late = jnp.zeros_like(batch.labelled) if batch.late is None else batch.late
    parts = batch.inputs.features, batch.inputs.base_probs, batch.labels, weights, late
    features, base_probs, labels, weights, late = (
        jnp.take(jnp.asarray(part, kind), chosen, axis=0, fill_value=0)
        for part, kind in zip(parts, ("f4", "f4", "i4", "f4", "bool"), strict=True)
    )
    hashed = embedding.hash_features(projection, features)
    unmarked = jnp.zeros_like(late)
    return Examples(hashed, base_probs, labels, weights, late, unmarked, unmarked, digest(hashed))


def digest(rows: jax.Array) -> jax.Array:
    """`[n, k]` float32 to `[n]` uint32."""
    bits = jax.lax.bitcast_convert_type(rows, jnp.uint32)
    mixed = (bits ^ bits >> 15) + jnp.arange(rows.shape[1], dtype=jnp.uint32) * 0x3C6EF372
    for multiplier in (0x2C1B3C6D, 0x297A2D39):
        mixed = (mixed ^ mixed >> 13) * multiplier
    return (mixed ^ mixed >> 16).sum(1, dtype=jnp.uint32)


def push(window: Window, block: Examples, count: jax.Array) -> Window:
    """Appends the first `count` rows of `block`, and marks those that repeat an earlier row.

    A block that is labelled anew is evidence as a whole. Its changed rows alone would be no fair
    sample.
    """
    before = jnp.tri(BLOCK, k=-1, dtype=bool) & (block.weights > 0)
    copies, changed = jnp.zeros(BLOCK, int), jnp.zeros(BLOCK, bool)
    for earlier, among in ((window.rows, window.rows.weights > 0), (block, before)):
        twins = (block.digests[:, None] == earlier.digests) & among
        copies += twins.sum(1)
        changed |= jnp.any(twins & (block.labels[:, None] != earlier.labels), 1)
    copied = (copies > 0) & (block.weights > 0)
    relabelled = jnp.sum(changed & copied) > _RELABELLED * copied.sum()
    copied &= copies < _MOST_COPIES
    resent = copied & (copied.sum() > _RESENT * count)
    block = block._replace(repeated=copied & ~relabelled, resent=resent)
    return window._replace(
        rows=write(window.rows, window.seen, block, jnp.arange(BLOCK) < count),
        seen=window.seen + count,
        held=jnp.minimum(window.held + count, len(window.rows.labels)),
        waiting=window.waiting + count,
    )


def read(rings: Any, numbers: jax.Array) -> Any:
    """What a pytree of a window's `rings` holds of the rows with these `numbers` `[n]`."""
    return jax.tree.map(lambda ring: ring.take(_places(numbers, len(ring)), 0, mode="clip"), rings)


def record(
    window: Window, votes: dict[str, jax.Array], losses: jax.Array, count: jax.Array
) -> Window:
    """Notes how the oldest `count` waiting rows were answered, which ends their wait."""
    mask = jnp.arange(BLOCK) < count
    votes, losses = write((window.votes, window.losses), window.end, (votes, losses), mask)
    waiting, rewound = window.waiting - count, jnp.maximum(window.rewound - count, 0)
    return window._replace(votes=votes, losses=losses, waiting=waiting, rewound=rewound)


def rewind(window: Window, rows: jax.Array) -> Window:
    """Makes the last `rows` rows before `end` wait again."""
    return window._replace(waiting=window.waiting + rows, rewound=window.rewound + rows)


def ages(window: Window, size: int) -> jax.Array:
    """`[size]`, how many rows before `end` have followed the row in each place of such a ring."""
    return _places(window.end - 1 - jnp.arange(size, dtype=jnp.int32), size)


def usable(window: Window) -> jax.Array:
    """`[w]`, the weight of the row in each place, or zero if it is still waiting."""
    weights = window.rows.weights
    return jnp.where(ages(window, len(weights)) < window.held - window.waiting, weights, 0)


def write(rings: Any, first: jax.Array, blocks: Any, mask: jax.Array) -> Any:
    """Puts the rows of `blocks` under `mask` `[BLOCK]` into `rings`, from the number `first` on."""

    (size,) = {len(ring) for ring in jax.tree.leaves(rings)}
    first = _places(first, size)

    def write_slice(turn: jax.Array, rings: Any) -> Any:
        start = jnp.where(turn == 0, jnp.minimum(first, size - BLOCK), 0)
        offsets = _places(start + jnp.arange(BLOCK) - first, size)
        wanted = (offsets < BLOCK) & read(mask, offsets)

        def overwrite(ring: jax.Array, new: jax.Array) -> jax.Array:
            old = jax.lax.dynamic_slice_in_dim(ring, start, BLOCK, allow_negative_indices=False)
            part = jnp.where(wanted.reshape(-1, *[1] * (ring.ndim - 1)), new, old)
            return jax.lax.dynamic_update_slice_in_dim(
                ring, part, start, 0, allow_negative_indices=False
            )

        return jax.tree.map(overwrite, rings, read(blocks, offsets))

    # A block that wraps around takes a second slice. A scatter would be a loop over its rows.
    return jax.lax.fori_loop(0, 1 + (first > size - BLOCK), write_slice, rings)


def _places(numbers: jax.Array, size: int) -> jax.Array:
    """`numbers % size` in one operation. XLA would repeat a remainder's six for every reader."""
    assert size.bit_count() == 1
    return numbers & (size - 1)
