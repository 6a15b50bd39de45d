"""A `Patcher` that takes the rows of files, and spells its classes as files do."""

from pathlib import Path

import numpy as np

from patching_jax.bases.protocol import Base
from patching_jax.errors import InputError
from patching_jax.files import cells
from patching_jax.files.rows import Records
from patching_jax.files.schema import Schema
from patching_jax.patcher.shell import Patcher
from patching_jax.patcher.state import Answers, PatcherState
from patching_jax.repair import given
from patching_jax.repair.feed import Feed

_REMEMBERED_STREAMS = 32


class FilePatcher(Patcher):
    """The model behind the verbs. Whoever makes or loads one sets its `feed`."""

    feed: Feed

    @property
    def names(self) -> list[str]:
        """The classes as files spell them, in the order of the probabilities."""
        return [cells.name(label) for label in self._state.classes]

    @property
    def seed(self) -> int:
        """The seed that the state was made with."""
        return self._state.runner.seed

    @property
    def stored_feed(self) -> Feed | None:
        """How the state's earlier files were read; None if it has met none."""
        return _stored_feed(self._state)

    @property
    def followed(self) -> list[str]:
        """The digests of the last files that it has learned from."""
        return self._state.repair["followed"] if self._state.repair else []

    def answer(self, batch: Records) -> Answers:
        """Its probabilities and the base's, each `[n, c]`."""
        return self._answer(self.feed(batch.x))

    def follow(self, batch: Records) -> Answers:
        """`answer`, and then learns from the labels. From Python, classes may be integers."""
        known = dict(zip(self.names, self._state.classes, strict=True))
        if not isinstance(self._state.classes[0], str):
            known = {n: int(n) for n in batch.labels if n.removeprefix("-").isdecimal()} | known
        y = np.array([known.get(name, name) for name in batch.labels], object)
        return self.predict_then_fit(self.feed(batch.x), y, batch.labelled)

    def save_after(self, digest: str, path: Path) -> None:
        """Stores the model, and what later files need to be read like the one with `digest`."""
        followed = [*self.followed, digest][-_REMEMBERED_STREAMS:]
        self._state = self._state._replace(
            repair={"feed": self.feed.to_json(), "followed": followed}
        )
        self.save(path)

    @staticmethod
    def _missing_base(path: Path, state: PatcherState) -> Base:
        feed = _stored_feed(state)
        if feed and isinstance(feed.layout, Schema) and feed.layout.base_classes:
            return given.precomputed(feed.layout)
        raise InputError(f"{path} does not hold its base. Name that with --model.")


def _stored_feed(state: PatcherState) -> Feed | None:
    return Feed.from_json(state.repair["feed"]) if state.repair else None
