"""A handle on a model in storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from bigloco.model.facts import ModelFacts, parse_facts
from bigloco.runtime.location import PathLike
from bigloco.store.ids import StoredIds
from bigloco.store.matrix import Matrix
from bigloco.store.snapshot import Snapshot, pinned


@dataclass(frozen=True)
class StoredModel:
    snapshot: Snapshot

    @cached_property
    def facts(self) -> ModelFacts:
        return parse_facts(self.snapshot.facts)

    @property
    def items(self) -> StoredIds:
        return StoredIds.open(self.snapshot, "items")

    @property
    def input_ids(self) -> StoredIds:
        """The ids of its pages or, for a warm model, of its users."""
        return StoredIds.open(self.snapshot, "users" if self.facts.is_warm else "pages")

    @property
    def bought(self) -> Matrix:
        """What a warm model saw its users buy."""
        return Matrix.open(self.snapshot, "bought", self.facts.items)


@contextmanager
def pinned_model(path: PathLike) -> Iterator[StoredModel]:
    with pinned(path, "model") as snapshot:
        yield StoredModel(snapshot)
