"""Which layers to try, by the heuristics of Kauschke and Lehmann (2019), section 4.1."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Tap(NamedTuple):
    """A value inside a network.

    Attributes:
        name: What `layer=` calls it.
        shape: The shape for one row, channels last.
        depth: How many dense or convolutional layers have run by then.
    """

    name: str
    shape: tuple[int, ...]
    depth: int

    @property
    def positions(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def candidates(taps: Sequence[Tap]) -> tuple[str, ...]:
    """The paper's two candidates and one earlier stage, as far as the network has them.

    Args:
        taps: The network's values in the order of their computation, from its input on.
    """
    hidden = [tap for tap in taps if tap.depth < max(taps[-1].depth, 1)]
    maps = [tap for tap in hidden if tap.depth > 0 and tap.positions > 1]
    chosen = _convolutional(hidden, maps) if maps else _fully_connected(hidden)
    return tuple(dict.fromkeys(tap.name for tap in chosen))


def _fully_connected(taps: Sequence[Tap]) -> list[Tap]:
    """The first and second hidden layers, then what goes into the first."""
    activated = {tap.depth: tap for tap in taps}  # The last value at each depth.
    return [activated[depth] for depth in (1, 2, 0) if depth in activated]


def _convolutional(taps: Sequence[Tap], maps: Sequence[Tap]) -> list[Tap]:
    """The last pooling, the last convolution or residual block, then the stage before."""
    tail = [tap for tap in taps if tap.depth == maps[-1].depth]
    shape = next(tap.shape for tap in tail if tap.positions > 1)
    convolution = [tap for tap in tail if tap.shape == shape][-1]
    # Of the values as small as the last one, a map is better than its flattened copy.
    pooling = max(
        (tap for tap in reversed(tail) if tap.size == tail[-1].size),
        key=lambda tap: tap.positions > 1,
    )
    alike = [tap for tap in maps if len(tap.shape) == len(shape)]
    if finer := [tap for tap in alike if tap.positions > convolution.positions]:
        # A stage ends at its widest: narrower maps of that resolution lie inside a block.
        earlier = [min(reversed(finer), key=lambda tap: (tap.positions, -tap.shape[-1]))]
    else:
        earlier = [tap for tap in alike if tap.depth <= 0.75 * convolution.depth][-1:]
    return [pooling, convolution, *earlier]
