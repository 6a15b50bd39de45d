"""The base that `repair` trains on a table, whole: gaps, categories, scaling and perceptron."""

import zlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax.bases.own import SmallBase
from patching_jax.core.validation import Rows
from patching_jax.export import text, tracing
from patching_jax.export.graph import ML, Front, Graph
from patching_jax.files import cells, one_hot
from patching_jax.files.one_hot import SPARE_SLOTS


def front(graph: Graph, base: SmallBase, rows: Rows, layers: Sequence[str], names: Any) -> Front:
    """Takes an input for each of the columns `names`, or else one array `rows`."""
    columns: list[text.Column] = []
    numbers, tidied, codes = [], {}, None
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
        for usual, slot in slots.items():  # An untidy text is known by its column and its digest.
            tidied[len(columns) << 32 | zlib.crc32((salt + usual).encode())] = slot
        columns.append(text.Column(given, text.look_up(graph, given, slots, text.UNKNOWN), salt))
    if columns:
        digests = text.or_hashed(graph, columns, tidy=True)
        keys = graph.elementwise("Add", digests, np.arange(len(columns), dtype=np.int64) << 32)
        table: dict[str, Any] = {"keys_int64s": [*tidied], "values_int64s": [*tidied.values()]}
        found = graph.op("LabelEncoder", keys, domain=ML, default_int64=-1, **table)
        codes = graph.concatenate([column.codes for column in columns], 0), found, digests
    features, probs = tracing.apply(graph, _read, numbers, codes, base=base)
    return [features] * len(layers), probs, None


def _read(columns: list[jax.Array], codes: Any, base: SmallBase) -> tuple[Any, Any]:
    """`SmallBase.read`, from the `columns` of numbers and any `codes` of the others.

    Those are the slots of usual texts, those of texts that are usual once tidy, and digests.
    """
    gaps, numeric = base.gaps, [i for i, known in enumerate(base.categories) if known is None]
    numbers = jnp.hstack([jnp.zeros((1, 0), jnp.float32), *columns])
    empty, parts = jnp.isnan(numbers), [numbers]
    if gaps:
        parts = [jnp.where(empty, np.array([gaps.fills[i] for i in numeric], "f"), numbers)]
    if codes:
        usual, tidied, digests = codes
        sizes = np.array([len(known) for known in base.categories if known is not None])
        hashed = sizes + SPARE_SLOTS - 1 - jax.lax.rem(digests, np.int64(SPARE_SLOTS))
        slots = jnp.where(usual >= 0, usual, jnp.where(tidied >= 0, tidied, hashed))
        owners = np.arange(len(sizes)).repeat(sizes)
        parts.append(slots[:, owners] == np.concatenate([np.arange(size) for size in sizes]))
        parts.append(((slots - sizes)[..., None] == np.arange(SPARE_SLOTS)).any(1))
    if gaps and gaps.flagged is not None:
        flags = np.equal.outer(numeric, gaps.flagged).astype(np.float32)
        parts += [empty @ flags, (empty & ~flags.any(1)).any(1, keepdims=True)]
    return base.forward(jnp.hstack(parts, dtype=jnp.float32))
