"""Reads tables of users in this process, which holds their ids and spills their pairs."""

from collections import defaultdict
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from bigloco.ingestion.pairs import Pairs, known_only
from bigloco.kernels.text import Text
from bigloco.serving import numbering
from bigloco.serving.setup import Setup
from bigloco.serving.spilling import spill
from bigloco.store.ids import Ids, StoredIds
from bigloco.store.matrix import Matrix
from bigloco.tables.likes import Inputs, PairBatch
from bigloco.tables.schema import Schema
from bigloco.tables.writer import may_be_guarded, unguarded


class TableRows:
    """The users that tables name, numbered as they come, and their pairs of each kind."""

    def __init__(self, setup: Setup, stored: StoredIds | None, only: str | None) -> None:
        """`stored` are users whose ids are not held. With `only`, other users' rows are skipped."""
        self._setup, self._allowance, self._stored = setup, setup.allowance, stored
        self._only = None if only is None else Ids(Text.of([only]))
        self.users = Ids()
        self.pairs: dict[str, Pairs] = defaultdict(
            partial(Pairs, setup.runtime, setup.allowance.spare, sharing=2)
        )
        #: The ids of the columns of each kind of pair, unless those have the job's numbers.
        self._columns: dict[str, Ids] = defaultdict(Ids)
        self.dropped_likes = self.exclusions = 0

    def read_users(self, table: Any) -> None:
        for batch in self._setup.reader.read(table, Schema("--users", ("user",))):
            self._allowance.number(self.users, self._unguarded(batch["user"]))

    def read_likes(self, likes: Inputs, known: Ids) -> None:
        """The ids of pages that the model lacks are kept for one user only: they may be many."""
        found, sample = False, list[str]()
        for batch in likes.batches():
            if self._only is None or not found:
                numbers = known.find(batch.things, batch.space)
                # A profile's columns were matched by name, and its answers may all be new.
                found = found or numbers.max(initial=-1) >= 0 or batch.kind == "profiles"
                sample = sample or numbering.examples(Ids(batch.things))
            if self._only is None:
                self.dropped_likes += int((numbers < 0).sum()) * (len(known) > 0)
                self._add("likes", batch, numbers)
            else:
                self._add_with_own_ids("likes", batch)
        if sample and not found and len(known):
            raise numbering.none_known("page", sample, known)

    def read_purchases(self, kind: str, purchases: Inputs) -> None:
        for batch in purchases.batches():
            self._add_with_own_ids(kind, batch)

    def read_exclusions(self, table: Any, items: Ids) -> None:
        # Whether a user is among the stored ones is not known until those go by.
        number = (
            self.users.find if self._stored is None else partial(self._allowance.number, self.users)
        )
        for batch in self._setup.reader.read(table, Schema("--exclude", ("user", "item"))):
            rows = number(self._unguarded(batch["user"]))
            columns = items.find(unguarded(batch["item"], items))
            self.pairs["exclude"].add(known_only({"row": rows, "indices": columns}))
            self.exclusions += len(rows)

    def spill(self, kind: str, places: np.ndarray, columns: int) -> tuple[Matrix, StoredIds | None]:
        """The pairs of one kind with each user at their place, and any ids of their columns."""
        ids, rated = self._columns.get(kind), kind == "ratings"
        width = columns if ids is None else len(ids)
        matrix = spill(self.pairs.pop(kind), places, width, latest_wins=rated)
        return matrix, None if ids is None else ids.save(self._setup.runtime.new_folder())

    def _add_with_own_ids(self, kind: str, batch: PairBatch) -> None:
        if self._only is not None:
            mine = np.flatnonzero(self._only.find(batch.owners) == 0)
            batch = batch._replace(
                owners=batch.owners.take(mine),
                things=batch.things.take(mine),
                values=None if batch.values is None else batch.values[mine],
                times=None if batch.times is None else batch.times[mine],
                unpaired=batch.unpaired.take(np.flatnonzero(self._only.find(batch.unpaired) == 0)),
            )
        self._add(
            kind, batch, self._allowance.number(self._columns[kind], batch.things, batch.space)
        )

    def _add(self, kind: str, batch: PairBatch, columns: np.ndarray) -> None:
        fields = {"row": self._allowance.number(self.users, batch.owners), "indices": columns}
        self._allowance.number(self.users, batch.unpaired)
        if batch.values is not None:
            fields["data"] = batch.values
        if batch.times is not None and kind == "ratings":  # The latest rating stands.
            fields["time"] = batch.times
        self.pairs[kind].add(known_only(fields))

    def _unguarded(self, listed: Text) -> Text:
        if ord("'") not in listed.data:
            return listed
        return unguarded(listed, self.users if self._stored is None else self._guardable)

    @cached_property
    def _guardable(self) -> Ids:
        """The few users whose ids our own CSV files would alter, or seem to have altered."""
        assert self._stored is not None
        found = Ids()
        for ids in chain([self.users], (piece for _, piece in numbering.id_pieces(self._stored))):
            self._allowance.number(found, ids.text.take(np.flatnonzero(may_be_guarded(ids.text))))
        return found
