"""One command's tables: how they are opened, and which of their pairs the store takes in."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bigloco.errors import InputError
from bigloco.ingestion.batches import digest_of, repeated_files, repeated_tables
from bigloco.ingestion.runs import Run, read_runs, runs_by_table
from bigloco.ingestion.workers import Workers
from bigloco.runtime.location import Location, locate
from bigloco.runtime.progress import log
from bigloco.store.facts import StoreFacts
from bigloco.store.readings import Reading, presumed_readings
from bigloco.tables.likes import Inputs, open_features, open_likes, open_purchases
from bigloco.tables.reader import Reader
from bigloco.tables.source import sources_of


class Intake(NamedTuple):
    """The pairs that are new to a store, and what it must remember of how they came."""

    runs: list[Run]
    #: The names of the tables that the store has had before.
    repeated: list[str]
    sources: list[str]
    readings: dict[str, Reading]
    batches: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Tables:
    """The arguments of `ingest` that name tables of pairs or say how to take them."""

    pages: Any
    friends: Any
    profiles: Any
    items: Any
    ratings: Any
    item_features: Any
    item_profiles: Any
    remove_pages: Any
    remove_items: Any
    mutual_friends: bool
    batch: str | None

    @property
    def given(self) -> list[Any]:
        likes = (self.pages, self.friends, self.profiles, self.remove_pages)
        items = (
            self.items,
            self.ratings,
            self.item_features,
            self.item_profiles,
            self.remove_items,
        )
        return [table for table in (*likes, *items) if table is not None]

    def files(self) -> list[Location]:
        """The files and folders that a cluster's workers must see. Pipes are read here."""
        paths = [
            os.fspath(one.data) for table in self.given for one in sources_of(table) if one.is_path
        ]
        places = [locate(path) for path in paths if not path.startswith("/dev/")]
        return [place for place in places if place.exists()]

    def read(self, reader: Reader, workers: Workers, old: StoreFacts | None) -> Intake:
        inputs = self._open(reader, old)
        sources, readings = inputs[0].sources, inputs[-1].readings
        removals = self._open_removals(reader, sources, readings)
        runs = read_runs(workers, inputs, removals, apart=bool(old))
        _refuse_purchases_as_likes(runs)
        if not old:
            _refuse_empty(runs, inputs)
        elif old.sources:
            spaces = {run.table.space for run in runs if run.table.kind == "pages"}
            for name in (sources[at] for at in sorted(spaces) if at >= len(old.sources)):
                log.warning(
                    f"{name!r} is a new source, with ids of its own. To add to an old one "
                    f"instead, write --pages {old.sources[0]}=FILE."
                )
        batches = dict(old.batches) if old else {}
        new, repeated = self._without_repeats(runs, batches)
        workers.exchange.discard(packet for run in set(runs) - set(new) for packet in run.packets)
        return Intake(new, repeated, sources, readings, batches)

    def _without_repeats(
        self, runs: list[Run], batches: dict[str, str]
    ) -> tuple[list[Run], list[str]]:
        """The runs that are new to the store, and the names of the other tables and files."""
        tables, files = repeated_tables(runs, self.batch, batches), repeated_files(runs, batches)
        files = {one for one in files if one[0] not in tables and self.batch is None}
        counts = Counter(table.label for table, _ in files)
        named = [table.label for table in tables]
        for what in named + [f"{n:,} of the files in {label}" for label, n in counts.items()]:
            log.warning(
                f"The store has had the rows of {what} before, so they are skipped. "
                "If they are new events, pass --batch with a new name."
            )
        new = [
            run
            for run in runs
            if run.table not in tables and files.isdisjoint((run.table, one) for one in run.files)
        ]
        return new, named + sorted(file for _, file in files)

    def _open(self, reader: Reader, old: StoreFacts | None) -> list[Inputs]:
        """The tables of likes, purchases and features, read as the store's earlier ones were."""
        liked = open_likes(
            reader,
            pages=self.pages,
            friends=self.friends,
            profiles=self.profiles,
            sources=old.sources if old else (),
            readings=(old.readings or presumed_readings(old.sources, old.valued)) if old else None,
            may_add=True,
            mutual_friends=self.mutual_friends,
        )
        bought = open_purchases(
            reader, items=self.items, ratings=self.ratings, readings=liked.readings
        )
        described = open_features(
            reader,
            features=self.item_features,
            profiles=self.item_profiles,
            readings=bought.readings,
        )
        return [liked, bought, described]

    def _open_removals(
        self, reader: Reader, sources: list[str], readings: dict[str, Reading]
    ) -> list[Inputs]:
        if self.remove_pages is not None and not sources:
            raise InputError("The store has no likes for --remove-pages to take out.")
        unliked = open_likes(
            reader,
            pages=self.remove_pages,
            sources=sources,
            readings=readings,
            mutual_friends=self.mutual_friends,
            removing=True,
        )
        returned = open_purchases(reader, items=self.remove_items, readings=readings, removing=True)
        return [unliked, returned]


def _refuse_empty(runs: list[Run], inputs: Sequence[Inputs]) -> None:
    filled = {run.table.place for run in runs}
    for number, one in enumerate(inputs):
        for table, label in enumerate(one.labels):
            if (number, table) not in filled:
                raise InputError(f"{label} holds no rows of data, so there is nothing to ingest.")


def _refuse_purchases_as_likes(runs: list[Run]) -> None:
    seen: dict[tuple[Location, int], str] = {}
    for table, some in runs_by_table(runs).items():
        if table.is_file and not table.removing:
            same = (locate(table.label), digest_of(some, pairs_only=True))
            kinds = {seen.setdefault(same, table.kind), table.kind}
            if "pages" in kinds and kinds & {"items", "ratings"}:
                raise InputError(
                    f"{table.label} is given both as likes and as purchases, so a model would "
                    "only learn that each item predicts itself. Give it as purchases alone: "
                    "they inform the lists of the users who made them."
                )
