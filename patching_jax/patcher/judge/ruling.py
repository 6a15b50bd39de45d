"""What the judge has decided, and how that makes one answer of what the members say.

The pool lies half way between a mixture, which one confident member cannot sink, and the geometric
pool, which favours what they agree on. Labels come from it by logit adjustment (Menon et al.,
2021), so that calibration does not give a rare class away. Only the base's own answer is adjusted,
so that this holds however a member's probabilities wander.

Shapes: `n` rows, `c` classes. Arrays are NumPy's or, in an export, JAX's.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from patching_jax.core import padding
from patching_jax.few_labels.router import CORE, NEW

POOLED = ("base", "tempered", "patch", "trees")
BASE, TEMPERED, PATCH, TREES = range(4)

_LEAST_PROBABILITY = 1e-6
_VETO = 1e-3  # In the geometric pool, no member can rule a class out by more than this.
_SLIGHT = 0.25


class Routing(NamedTuple):
    """Who answers rows of the reference's kind, and rows of a new kind.

    Attributes:
        share: The part that the patch for few labels has in new rows. The pool has the rest.
        sharpness: What turns that patch's scores into logits.
        drifted: The `router.depth` down to which old rows go to the pool, and not to the base.
    """

    share: float = 0.0
    sharpness: float = 1.0
    drifted: int = CORE


class Ruling(NamedTuple):
    """Who answers.

    Attributes:
        shares: The part of each of the `POOLED` members in the pool.
        sharpness: The inverse of the tempered base's temperature.
        gains: What a class's probability counts for where the base answers it; 1 if missing.
        routing: Which rows the pool answers.
        spared: Whether each class keeps at least the base's probability.
    """

    shares: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0)
    sharpness: float = 1.0
    gains: tuple[float, ...] = ()
    routing: Routing = Routing()
    spared: tuple[bool, ...] = ()

    @property
    def patched(self) -> bool:
        """Whether a member that learns has a share in the pool."""
        return any(self.shares[PATCH:])

    @property
    def routes(self) -> bool:
        """Whether a row's kind bears on its answer."""
        return self.routing.share > 0 or self.routing.drifted < CORE

    def by_member(self) -> dict[str, float]:
        """Each member's part in the answers to rows that are not left to the base."""
        few = self.routing.share
        pooled = {name: share * (1 - few) for name, share in zip(POOLED, self.shares, strict=True)}
        return pooled | {"few_labels": few}

    def pool(self, base: Any, said: Sequence[Any]) -> Any:
        """`[n, c]` from the `base`'s `[n, c]` and what patch and trees `said`, each `[n, c]`."""
        soft = tempered(base, self.sharpness) if self.shares[TEMPERED] else base
        parts = [(s, p) for s, p in zip(self.shares, (base, soft, *said), strict=True) if s]
        if len(parts) == 1:
            return parts[0][1]
        xp = base.__array_namespace__()
        linear = sum(share * probs for share, probs in parts)
        agreed = xp.exp(sum(share * xp.log(probs + _VETO) for share, probs in parts)) - _VETO
        agreed = xp.maximum(agreed, 0) + np.float32(1e-12)
        return (linear + agreed / agreed.sum(1, keepdims=True)) / 2

    def probabilities(self, base: Any, said: Sequence[Any], few: tuple[Any, Any] | None) -> Any:
        """The answer `[n, c]`. If it `routes`, `few` holds depths `[n]` and scores `[n, c]`."""
        xp, probs = base.__array_namespace__(), self.pool(base, said)
        if few is not None:
            (depth, scores), (share, sharpness, drifted) = few, self.routing
            probs = xp.where(depth[:, None] <= drifted, probs, base)
            if share:
                mixed = share * sharpened(scores, sharpness) + (1 - share) * probs
                probs = xp.where(depth[:, None] == NEW, mixed, probs)
        return spare(probs, base, np.array(self.spared)) if any(self.spared) else probs

    def labels(self, probs: Any, own: Any) -> Any:
        """The slots `[n]` for the answer's `probs` `[n, c]`, given the base's `own` `[n]`."""
        # The gains suit the pool. The patch for few labels leans to even shares by itself.
        if not self.gains or self.routing.share > _SLIGHT:
            return probs.argmax(1)
        gains = padding.pad_to(np.array(self.gains, np.float32), probs.shape[1], fill=1)
        is_own = own[:, None] == np.arange(len(gains), dtype=np.int32)
        return probs.__array_namespace__().where(is_own, probs * gains, probs).argmax(1)


PATCH_ALONE = Ruling((0.0, 0.0, 1.0, 0.0))


def tempered(probs: Any, sharpness: float) -> Any:
    """`probs` `[n, c]` at another temperature. The likeliest class stays."""
    xp = probs.__array_namespace__()
    odds = xp.exp(np.float32(sharpness) * xp.log(xp.maximum(probs, np.float32(_LEAST_PROBABILITY))))
    return odds / odds.sum(1, keepdims=True)


def sharpened(scores: Any, sharpness: float) -> Any:
    """Probabilities `[n, c]` from the `scores` `[n, c]` of the patch for few labels."""
    logits = np.float32(sharpness) * (scores - scores.max(1, keepdims=True))
    odds = scores.__array_namespace__().exp(logits)
    return smoothed(odds / odds.sum(1, keepdims=True), scores.shape[1])


def smoothed(probs: Any, classes: int, part: float = 0.02) -> Any:
    """`probs`, with a `part` of them spread evenly over the `classes`."""
    return (1 - part) * probs + part / classes


def spare(probs: Any, base: Any, spared: np.ndarray) -> Any:
    """`probs` `[n, c]`, in which the classes `spared` `[c]` keep at least the `base`'s."""
    reserved = base * spared
    # What is not reserved is shared out in proportion to what each class still lacks.
    lacking = (probs - reserved).clip(0) + np.float32(1e-12)
    rest = (1 - reserved.sum(1, keepdims=True)).clip(0)
    return reserved + rest * lacking / lacking.sum(1, keepdims=True)
