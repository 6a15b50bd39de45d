"""The base that `repair` trains on a table, whole: gaps, categories, scaling and perceptron."""

import functools
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax.bases.own import SmallBase
from patching_jax.core.validation import Rows
from patching_jax.export import text, tracing
from patching_jax.export.graph import Front, Graph
from patching_jax.files import cells, one_hot
from patching_jax.files.one_hot import SPARE_SLOTS


def front(graph: Graph, base: SmallBase, rows: Rows, layers: Sequence[str], names: Any) -> Front:
    """Takes an input for each of the columns `names`, or else one array `rows`."""
    numbers, columns, tidied = [], [], []
    if names is None:
        numbers = [graph.reshape(graph.input("rows", "f", rows.shape[1:]), [len(base.categories)])]
    for index, (name, known) in enumerate(zip(names or (), base.categories, strict=False)):
        given = graph.input(name, np.float32 if known is None else object, [1])
        if known is None:
            numbers.append(given)
            continue
        usual = np.array([*known, "", *cells.NAMELESS], object)
        meant = cells.names(usual)
        meant = np.where(meant == "", base.gaps.fills[index], meant) if base.gaps else meant
        slots = dict(zip(usual, one_hot.expand(meant, [known]).argmax(1).tolist(), strict=True))
        salt = one_hot.salt(known)
        columns.append(text.Column(given, text.look_up(graph, given, slots, text.UNKNOWN), salt))
        tidied.append({zlib.crc32((salt + usual).encode()): slot for usual, slot in slots.items()})
    digests = text.or_hashed(graph, columns, tidy=True)
    codes = [
        (column.codes, text.look_up(graph, digest, slots), digest)
        for column, digest, slots in zip(columns, digests, tidied, strict=True)
    ]
    features, probs = tracing.apply(graph, functools.partial(_read, base), numbers, codes)
    return [features] * len(layers), probs, None


def _read(base: SmallBase, columns: list[jax.Array], codes: list[Any]) -> tuple[Any, Any]:
    """`SmallBase.read`, from the `columns` of numbers and the `codes` of the others.

    Those are the slot of a usual text, that of one which is usual once it is tidy, and a digest.
    """
    gaps, numeric = base.gaps, [i for i, known in enumerate(base.categories) if known is None]
    numbers = jnp.hstack([jnp.zeros((1, 0), jnp.float32), *columns])
    empty, parts, spare = jnp.isnan(numbers), [numbers], []
    if gaps:
        parts = [jnp.where(empty, np.array([gaps.fills[i] for i in numeric], "f"), numbers)]
    for (usual, tidied, digest), known in zip(codes, filter(None, base.categories), strict=True):
        hashed = len(known) + SPARE_SLOTS - 1 - jax.lax.rem(digest, np.int64(SPARE_SLOTS))
        slot = jnp.where(usual >= 0, usual, jnp.where(tidied >= 0, tidied, hashed))
        parts.append(slot == np.arange(len(known)))
        spare.append(slot - len(known))
    parts += [(jnp.stack(spare) == np.arange(SPARE_SLOTS)).any(0)] if codes else []
    if gaps and gaps.flagged is not None:
        flags = np.equal.outer(numeric, gaps.flagged).astype(np.float32)
        parts += [empty @ flags, (empty & ~flags.any(1)).any(1, keepdims=True)]
    return base.forward(jnp.hstack(parts, dtype=jnp.float32))
