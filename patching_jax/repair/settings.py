"""What the user asks of `repair`, `predict` or `query`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from patching_jax.files.table import Options


@dataclasses.dataclass(frozen=True)
class Settings:
    """The flags of the same names, which docs/repair.md describes.

    Those from `train` on shape a new state. A stored one has settled them.
    """

    stream: Path
    state: Path
    options: Options = dataclasses.field(default_factory=Options)
    model: Path | None = None
    class_weight: str | Mapping[str, float] | None = None
    feedback: str | None = None
    reference: Path | None = None
    trust_unlabelled: bool | None = None
    train: Path | None = None
    feature_columns: Sequence[str] = ()
    classes: Sequence[str] = ()
    method: str | None = None
    seed: int = 0
    layer: str | None = None
    backbone: str = "resnet18"
    image_size: int | None = None
    pixels: str = "unit"

    @property
    def observes(self) -> bool:
        """Whether a flag asks for something to be made of rows without labels."""
        return bool(self.reference or self.trust_unlabelled)
