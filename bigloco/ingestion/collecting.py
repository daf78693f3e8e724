"""Gathers the pairs of a new store: the old one's, if any, and those of the user's tables."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.building import stored_entries
from bigloco.ingestion.id_budget import IdBudget
from bigloco.ingestion.pairs import Pairs, entries, known_only
from bigloco.kernels.text import Text
from bigloco.runtime.executor import Runtime
from bigloco.runtime.progress import log
from bigloco.store.arrays import checksum
from bigloco.store.ids import Ids
from bigloco.store.matrix import Fields
from bigloco.store.store import FRIENDS, RELATIONS, Store
from bigloco.tables.reader import Batch, Reader
from bigloco.tables.schema import Schema
from bigloco.tables.source import Source

_KINDS = ("users", "pages", "items")


class Collection:
    """Ids with provisional numbers, and the pairs between them."""

    def __init__(self, runtime: Runtime, reader: Reader, old: Store | None) -> None:
        self.reader, self.old = reader, old
        self.ids = {kind: old.stored_ids(kind).load() if old else Ids() for kind in _KINDS}
        #: How many ids of each kind the old store had.
        self.settled = {kind: len(ids) for kind, ids in self.ids.items()}
        self.sources: list[str] = list(old.facts.sources) if old else []
        self.revision = old.facts.revision + 1 if old else 0
        self.room = IdBudget(runtime, list(self.ids.values()))
        reader.reserve = self.room.hold
        self.pairs = {name: Pairs(runtime, self.room, sharing=2) for name in RELATIONS}
        self.forgotten = np.zeros(0, np.intp)
        #: A checksum of everything read, by which a retried command is recognised.
        self.fingerprint = 0

    def keep_old_pairs(self, forget: Any) -> None:
        """Take in the old store, less the users in `forget` and all friendships with them."""
        assert self.old
        users, pages = (
            np.arange(self.settled[kind], dtype=np.int32) for kind in ("users", "pages")
        )
        for batch in self.reader.read(forget, Schema("--forget", ("user",))):
            listed = batch["user"]
            found = self.ids["users"].find(listed)
            users[found[found >= 0]] = -1
            self._remember("--forget", batch)
            if len(strangers := np.flatnonzero(found < 0)):
                log.warning(
                    f"{len(strangers):,} users in --forget are not in the store, such as "
                    f"{listed.take(strangers[:3]).to_list()}."
                )
            if FRIENDS in self.sources:
                found = self.ids["pages"].find(listed, self.sources.index(FRIENDS))
                pages[found[found >= 0]] = -1
        self.forgotten = np.flatnonzero(users < 0)
        for name in filter(self.old.has, RELATIONS):
            for old in stored_entries(self.old.relation(name).by_user):
                columns = pages[old["indices"]] if name == "likes" else old["indices"]
                self.pairs[name].add(
                    known_only({**old, "row": users[old["row"]], "indices": columns})
                )

    def read_pages(self, source: Source, schema: Schema, space: int, mutual: bool) -> None:
        if self.old and self.old.facts.sources and space >= len(self.old.facts.sources):
            log.warning(
                f"{source.label} starts a new source, {self.sources[space]!r}, with ids of its "
                f"own. To add to an old one instead, write --pages {self.sources[0]}=FILE."
            )

        def add(batch: Batch) -> None:
            user, page = batch["user"], batch[schema.required[1]]
            for one, other in [(user, page), (page, user)][: 1 + mutual]:
                self._add("likes", self._numbered(batch, one, "pages", other, space))

        self._remember((space, mutual), {})
        self._read(source, schema, add)

    def read_items(self, source: Source, schema: Schema) -> None:
        def add(batch: Batch) -> None:
            found = self._numbered(batch, batch["user"], "items", batch["item"])
            if "rating" in batch:
                self._add("ratings", found)
                found = {name: array for name, array in found.items() if name != "data"}
            self._add("purchases", found)

        self._read(source, schema, add)

    def _numbered(
        self, batch: Batch, users: Text, kind: str, things: Text, space: int = 0
    ) -> Fields:
        rows = self.room.number(self.ids["users"], users)
        return entries(batch, rows, self.room.number(self.ids[kind], things, space))

    def _read(self, source: Source, schema: Schema, add: Callable[[Batch], None]) -> None:
        rows = 0
        for batch in self.reader.read(source, schema):
            rows += batch["user"].size
            add(batch)
            self._remember(schema.option, batch)
        if not rows and not self.old:
            raise InputError(
                f"{source.label} holds no rows of data, so there is nothing to ingest."
            )

    def _remember(self, role: Any, batch: Batch) -> None:
        arrays = [
            one
            for column in batch.values()
            for one in (column if isinstance(column, Text) else [column])
        ]
        sums = [checksum(array.view(np.uint8)) for array in arrays]
        self.fingerprint = checksum(repr([self.fingerprint, role, sums]).encode())

    def is_retry(self) -> bool:
        """Whether this repeats the store's last change, and would add to its values again."""
        summed = any("data" in self.pairs[name].names for name in ("likes", "purchases"))
        return bool(self.old and summed and self.fingerprint == self.old.facts.last_input)

    def _add(self, relation: str, found: Fields) -> None:
        if self.old:
            found = {**found, "revision": np.full(len(found["row"]), self.revision, np.int32)}
        self.pairs[relation].add(found)
