"""The experts, one to a file. Saved states name them, so none is ever deleted."""

from patching_jax.auto.expert import Expert
from patching_jax.auto.experts import base, neighbours, network, readout, recent, shares, trees

DEFAULT: dict[str, Expert] = {
    "base": base.Base(),
    "readout": readout.Readout(),
    "network": network.Network(),
    "recent": recent.Recent(),
    "neighbours": neighbours.Neighbours(),
    "trees": trees.Trees(),
    "shares": shares.Shares(),
}
