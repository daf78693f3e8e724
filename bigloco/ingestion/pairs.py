"""Numbered pairs on their way from a table to a matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.sorting import Rows, Spool, Tally, group_by_row, merge_repeats
from bigloco.runtime.executor import Runtime
from bigloco.store.matrix import FIELDS, Fields
from bigloco.store.store import FRIENDS
from bigloco.tables import schema
from bigloco.tables.reader import Batch
from bigloco.tables.source import Source, sources_of


@dataclass
class Pairs:
    """The entries of one matrix, in any order and with repeats."""

    runtime: Runtime
    room: Callable[[], float]
    #: How many matrices wait in memory beside this one.
    sharing: int = 1
    size: int = 0
    names: set[str] = field(default_factory=lambda: {"indices"})

    def __post_init__(self) -> None:
        self._spool = Spool(self.runtime.new_folder(), lambda: self.room() / self.sharing)
        self._tally = Tally()
        self._some_lack_values = False

    @property
    def fields(self) -> list[str]:
        return [name for name in FIELDS if name in self.names]

    def add(self, entries: Fields) -> None:
        if len(entries["row"]):
            self.size += len(entries["row"])
            self.names.update(entries)
            self._some_lack_values |= "data" not in entries
            if self._some_lack_values and "data" in self.names:
                self.names.add("implied")
            self._tally.add(entries["row"], int(entries["row"].max()) + 1)
            self._spool.append(entries)

    def by_user(
        self, users: int, columns: int, order: np.ndarray | None = None, latest_wins: bool = False
    ) -> Iterator[Rows]:
        """The rows of `users`, rearranged into `order`, with repeats merged. Works once."""
        counts, batches = self._tally.counts(users), self._spool.drain()
        self._tally = Tally()
        if order is not None:
            numbers, counts = inverse(order, users), counts[order]
            batches = ({**batch, "row": numbers[batch["row"]]} for batch in batches)
        rows = group_by_row(batches, counts, self.fields, self.room(), self.runtime.new_folder())
        return merge_repeats(rows, columns, latest_wins)


def inverse(order: np.ndarray, size: int) -> np.ndarray:
    """For each of `size` old numbers, its place in `order`, or -1."""
    numbers = np.full(size, -1, np.int32)
    numbers[order] = np.arange(len(order), dtype=np.int32)
    return numbers


def entries(batch: Batch, rows: np.ndarray, columns: np.ndarray) -> Fields:
    """A batch's entries, less those with a row or column of -1."""
    extras = {"data": batch.get("value", batch.get("rating")), "time": batch.get("time")}
    return known_only(
        {"row": rows, "indices": columns} | {k: v for k, v in extras.items() if v is not None}
    )


def known_only(fields: Fields) -> Fields:
    known = (fields["row"] | fields["indices"]) >= 0
    return fields if known.all() else {name: array[known] for name, array in fields.items()}


def page_sources(
    pages: Any, friends: Any, known: list[str], *, may_add: bool
) -> Iterator[tuple[Source, schema.Schema, int]]:
    """Each table of pages or friends with its id space, which indexes `known`.

    Tables without a name take, in order, the sources that no other table names.
    """
    tables, theirs = sources_of(pages), [name for name in known if name != FRIENDS]
    if not may_add and not theirs:
        theirs = list(known)
    given = [table.name for table in tables]
    free = [name for name in theirs if name not in given]
    if 0 < given.count(None) < len(free):
        raise InputError(
            f"There are {len(theirs)} sources of pages: {', '.join(theirs)}. Give a table for "
            f"each, in that order, or name the ones you give, as in --pages {theirs[0]}=FILE."
        )
    if may_add and theirs and given.count(None) > len(free):
        raise InputError(
            f"The store's sources of pages are {', '.join(theirs)}, and there are more tables than "
            f"that. Name the source of each, old or new, as in --pages {theirs[0]}=FILE."
        )
    made_up = (f"pages{n + 1}" if n else "pages" for n in count(len(theirs)))
    names = chain(free, (name for name in made_up if name not in given + theirs))
    named = [(table, schema.PAGES, table.name or next(names)) for table in tables]
    for table, kind, name in named + [
        (one, schema.FRIENDS, FRIENDS) for one in sources_of(friends)
    ]:
        if name not in known and (not may_add or len(known) > 255):
            raise InputError(
                f"{table.label} would be the source {name!r}, but the sources here are "
                f"{', '.join(known)}. To give several files for one source, repeat its name, "
                f"as in --pages {known[0]}=FILE."
            )
        if name not in known:
            known.append(name)
        yield table, kind, known.index(name)
