"""Text in a graph: known categories are looked up, and the others hashed as `zlib.crc32` does."""

import functools
import itertools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from patching_jax.export import tracing
from patching_jax.export.graph import MICROSOFT, ML, Graph, Value
from patching_jax.files import cells

# ONNX cannot read the bytes of a string, so a table gives them. It has emoji, but no private use.
_CHARACTERS = (range(1, 0xD800), range(0xF900, 0xFFFF), range(0x1F000, 0x1FB00))
UNKNOWN = -2  # The code of a cell that is to be hashed.
_NOTHING = "\uffff"
_ONES = 0xFFFFFFFF
_CRC_TABLE = np.array([zlib.crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)], np.int64)
# What `cells.name` takes off: the decimals of a whole number, and the guard of a formula.
_WHOLE, _GUARDED = r"\s*-?\d+[.,]0+\s*", r"(?s)\s*'+[=+\-@\t\r\n].*"


class Column(NamedTuple):
    """Its `texts` `[1]`, their `codes` `[1]` as far as they are known, and a `salt` to hash."""

    texts: Value
    codes: Value
    salt: str = ""


def look_up(graph: Graph, cells: Value, codes: Mapping[Any, int], other: int = -1) -> Value:
    """The int64 code of each of `cells`, which are texts or numbers, or else the `other` one."""
    if cells.dtype.hasobject:
        table: dict[str, Any] = {"cats_strings": list(codes), "cats_int64s": list(codes.values())}
        return graph.op(
            "CategoryMapper", cells, dtype="i8", domain=ML, default_int64=other, **table
        )
    keys, values = np.array(list(codes), cells.dtype), np.array([other, *codes.values()], np.int64)

    def find(x: jax.Array) -> jax.Array:
        matches = (x[..., None] == keys) | (jnp.isnan(x)[..., None] & np.isnan(keys))
        return jnp.take(values, matches.any(-1) + matches.argmax(-1), mode="clip")

    return tracing.apply(graph, find, cells)


def slots(graph: Graph, labels: Value, classes: Sequence[Any]) -> Value:
    """The place among `classes` of each row's label."""
    return look_up(graph, labels, {name: slot for slot, name in enumerate(classes)})


def empty(graph: Graph, cells: Value, text: str = "") -> Value:
    """Whether each of `cells` is NaN, or the `text` that stands for an empty cell."""
    if cells.dtype.hasobject:
        return graph.cast(look_up(graph, cells, {text: 1}, 0), bool)
    return graph.elementwise("IsNaN", graph.cast(cells, np.float32), dtype=bool)


def or_hashed(graph: Graph, columns: Sequence[Column], tidy: bool = False) -> Value:
    """The codes `[k]` of `columns`, with the CRC-32 of the salt and the text for those `UNKNOWN`.

    With `tidy`, texts are read as `cells.name` reads them, if they are in Unicode's form NFC.
    """
    codes = graph.concatenate([column.codes for column in columns], 0)
    known, unknown = Graph(f"{codes.name}/known/"), Graph(f"{codes.name}/unknown/")
    texts = unknown.concatenate([column.texts for column in columns], 0)
    digests = _digests(unknown, texts, [zlib.crc32(c.salt.encode()) for c in columns], tidy)
    found = tracing.apply(unknown, lambda a, b: jnp.where(a == UNKNOWN, b, a), codes, digests)
    # Hashing takes a step for each character, so it is skipped if all texts are known.
    wanted = tracing.apply(graph, lambda codes: (codes == UNKNOWN).astype(np.int32), codes)
    return graph.op(
        "If",
        graph.op("Greater", graph.op("ReduceSum", wanted, keepdims=0), np.int32(0)),
        dtype=codes.dtype,
        shape=codes.shape,
        then_branch=unknown.finish({f"{unknown.prefix}codes": found}),
        else_branch=known.finish({f"{known.prefix}codes": codes}),
    )


def _digests(graph: Graph, texts: Value, starts: Sequence[int], tidy: bool) -> Value:
    """The CRC-32 of `texts` `[k]`, each carried on from its one of `starts`."""
    # A scan needs a step, so every text gets a character that stands for no byte.
    padded = graph.op("StringConcat", texts, np.array(_NOTHING, object))
    options: dict[str, Any] = {"mark": 0, "mincharnum": 1, "pad_value": _NOTHING}
    characters = graph.op("Tokenizer", padded, domain=MICROSOFT, separators=[""], **options)
    whole, guarded = (
        graph.cast(graph.op("RegexFullMatch", texts, dtype=bool, pattern=pattern), np.int64)
        for pattern in (_WHOLE, _GUARDED)
    )

    def start(whole: jax.Array, guarded: jax.Array) -> _Reading:
        register = 0 * whole + (np.array(starts, np.int64) ^ _ONES)
        return _Reading(register, register, 0 * whole, whole * tidy, guarded * tidy)

    first = tracing.apply(graph, start, whole, guarded)
    body = Graph(f"{graph.prefix}step/")
    *before, character = (
        body.input(body.prefix + name, np.int64, texts.shape) for name in (*first._fields, "bytes")
    )
    after = tracing.apply(body, _read, _Reading(*before), character)
    names = graph.node(
        "Scan",
        [*first, look_up(graph, characters, _character_bytes(tidy))],
        len(first),
        body=body.finish({f"{body.prefix}next {n}": v for n, v in after._asdict().items()}),
        num_scan_inputs=1,
        scan_input_axes=[2],
    )
    register = Value(_Reading(*names).settled, whole.dtype, texts.shape)
    return graph.elementwise("BitwiseXor", register, np.array(_ONES, np.int64))


class _Reading(NamedTuple):
    """Part of the way through a text. All are int64, as JAX arrays or as the graph's values.

    Attributes:
        register: The CRC's.
        settled: The same before any white space at the end.
        place: 0 before the text has begun, 1 within it, and 2 after its end.
        whole: 1 if it ends at the decimal mark.
        guarded: 1 if its next character is to be left out.
    """

    register: Any
    settled: Any
    place: Any
    whole: Any
    guarded: Any


def _read(before: _Reading, code: jax.Array) -> _Reading:
    """After one more character, whose `code` is as `_character_bytes` gives it."""
    visible, packed = (code > 0) & (code & 1 == 0), jax.lax.div(code, 2)
    ends = (before.whole == 1) & ((packed == ord(".")) | (packed == ord(",")))
    place = jnp.maximum(before.place, visible * (1 - before.guarded) + ends)
    register = before.register
    for _ in range(4):
        entry = jnp.take(_CRC_TABLE, (register ^ packed) & 255, mode="clip")
        following = entry ^ jax.lax.div(register, 256)
        register = jnp.where((packed > 0) & (place == 1), following, register)
        packed = jax.lax.div(packed, 256)
    settled = jnp.where(visible, register, before.settled)
    return _Reading(register, settled, place, before.whole, before.guarded * ~visible)


@functools.cache
def _character_bytes(tidy: bool) -> dict[str, int]:
    """Twice each character's UTF-8, its first byte lowest, plus 1 for white space to be tidied."""
    return {
        chr(point): 2 * int.from_bytes(chr(point).encode(), "little")
        + (tidy & chr(point).isspace())
        for point in itertools.chain(*_CHARACTERS)
        if not (tidy and point in cells.INVISIBLE)
    }
