"""Examined tables as a list of pieces, which can be read one after another or side by side."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc

from bigloco.kernels.text import Text
from bigloco.runtime import progress
from bigloco.runtime.executor import one_ahead
from bigloco.store.readings import Layout, Reading
from bigloco.tables.cells import as_arrow, as_numpy
from bigloco.tables.checking import Batch
from bigloco.tables.parts import Report
from bigloco.tables.profiles import pages_of
from bigloco.tables.reader import Reader, Tally
from bigloco.tables.table import Section, Table

Kind = Literal["pages", "friends", "profiles", "items", "ratings", "features", "item-profiles"]
_PROFILE_CELLS = 1 << 17


class PairBatch(NamedTuple):
    """Some pairs of one table. A batch of profiles holds one row at most for each owner."""

    kind: Kind
    #: The id space of `things`: the number of the source, or 0 for items.
    space: int
    #: Each pair's user, or its item in a table of features.
    owners: Text
    #: Each pair's page, item or feature.
    things: Text
    #: float32 values or ratings, and int64 milliseconds, where the table has them.
    values: np.ndarray | None
    times: np.ndarray | None
    #: The owners of rows that hold no pair, such as an empty list or a blank profile.
    unpaired: Text


@dataclass(frozen=True)
class Piece:
    """Part of a table, which can be read without the other parts."""

    kind: Kind
    space: int
    #: Which of the command's tables it belongs to.
    table: int
    section: Section
    mutual: bool = False
    layout: Layout | None = None
    #: For profiles, the rows that a later one replaces, if those have been looked for.
    replaced: np.ndarray | None = None

    @property
    def label(self) -> str:
        return self.section.label

    @property
    def portable(self) -> bool:
        """Whether it can be pickled, and read again or by another process."""
        return self.section.part.portable

    @property
    def size(self) -> int:
        """Roughly its bytes as stored, or 0 if unknown."""
        return self.section.part.size

    def read(self, report: Report) -> Iterator[PairBatch]:
        """At a bad row it stops, and leaves it to `Inputs.settle` to raise the error."""
        roles, done = self.section.plan.schema.required, 0
        for batch in self.section.batches(report):
            owners = batch[roles[0]]
            if self.layout:
                rows = _last_rows(owners)
                if self.replaced is not None:
                    rows = rows[~np.isin(rows + done, self.replaced)]
                done += owners.size
                yield from self._profiles(self.layout, batch, owners, rows)
                continue
            rest = (batch.get("value", batch.get("rating")), batch.get("time"))
            things, unpaired = batch[roles[1]], batch.get("unpaired", Text.of([]))
            yield PairBatch(self.kind, self.space, owners, things, *rest, unpaired)
            if self.mutual:
                yield PairBatch(self.kind, self.space, things, owners, *rest, Text.of([]))

    def _profiles(
        self, layout: Layout, batch: Batch, owners: Text, rows: np.ndarray
    ) -> Iterator[PairBatch]:
        step = max(_PROFILE_CELLS // len(batch), 1)
        for some in (rows[start : start + step] for start in range(0, len(rows), step)):
            columns = {r[1:]: c.take(as_arrow(some)) for r, c in batch.items() if r[0] == "="}
            which, pages = pages_of(layout, columns, self.section.plan.decimal_comma)
            blank = owners.take(np.delete(some, which))
            yield PairBatch(
                self.kind, self.space, owners.take(some[which]), pages, None, None, blank
            )


@dataclass
class Inputs:
    """A command's tables of one relation, examined and matched to their sources."""

    reader: Reader
    #: The known sources and readings, with those that these tables add.
    sources: list[str]
    readings: dict[str, Reading]
    pieces: list[Piece] = field(default_factory=list)
    _tallies: list[Tally] = field(default_factory=list)
    #: How many pieces of each table are yet to be settled.
    _left: list[int] = field(default_factory=list)

    @property
    def labels(self) -> list[str]:
        """What each table is called, by `Piece.table`. An empty one has no piece."""
        return [tally.table.source.label for tally in self._tallies]

    def batches(self) -> Iterator[PairBatch]:
        """Read every piece in order, in this process."""
        for table, pieces in groupby(self.pieces, lambda piece: piece.table):
            with progress.stage(f"Reading {self.labels[table]}") as advance:
                for piece in pieces:
                    report = Report()
                    for batch in one_ahead(self._saving_bad_rows(piece, report)):
                        advance(batch.owners.size)
                        yield batch
                    self.settle(piece, report)

    def _saving_bad_rows(self, piece: Piece, report: Report) -> Iterator[PairBatch]:
        for batch in piece.read(report):
            self._tallies[piece.table].save_bad_rows(piece.section, report)
            yield batch

    def settle(self, piece: Piece, report: Report) -> None:
        """Take in a piece's report. Call it once for each piece, in their order."""
        self._tallies[piece.table].settle(piece.section, report)
        self._left[piece.table] -= 1
        if not self._left[piece.table]:
            self._tallies[piece.table].warn()

    def add(
        self,
        table: Table,
        kind: Kind,
        space: int,
        mutual: bool = False,
        layout: Layout | None = None,
    ) -> None:
        number, sections = len(self._tallies), table.sections
        self.pieces += [Piece(kind, space, number, one, mutual, layout) for one in sections]
        self._tallies.append(Tally(self.reader, table))
        self._left.append(len(sections))
        if not sections:
            self._tallies[-1].warn()

    def find_replaced(self, space: int) -> None:
        """Mark every row of a source's profiles but the last of each user. Takes 64 bytes a row."""
        mine = [at for at, piece in enumerate(self.pieces) if piece.space == space and piece.layout]
        keys, ends = [np.empty((0, 2), np.uint64)], [0]
        for at in mine:
            section, rows = self.pieces[at].section, 0
            plan = replace(section.plan, positions={"user": section.plan.positions["user"]})
            for batch in plan.batches(section.part, Report()):
                # Two hashes, since one of 64 bits would take two of a billion users for one.
                backwards = Text.from_arrow(pc.utf8_reverse(batch["user"].to_arrow()))
                keys.append(np.stack([batch["user"].hashes(), backwards.hashes()], axis=1))
                rows += batch["user"].size
                self.reader.reserve(64 * (ends[-1] + rows), f"Reading {section.label}")
            ends.append(ends[-1] + rows)
        every = np.concatenate(keys)
        del keys
        order = np.lexsort(every.T)
        replaced = np.sort(order[:-1][(every[order[:-1]] == every[order[1:]]).all(axis=1)])
        for at, start, stop in zip(mine, ends, ends[1:], strict=False):
            own = replaced[(start <= replaced) & (replaced < stop)] - start
            self.pieces[at] = replace(self.pieces[at], replaced=own)
        self.reader.reserve(0, "Reading profiles")


def _last_rows(owners: Text) -> np.ndarray:
    """The last row of each owner, in order."""
    codes = as_numpy(owners.to_arrow().dictionary_encode().indices)
    last = np.zeros(codes.max(initial=-1) + 1, np.intp)
    np.maximum.at(last, codes, np.arange(len(codes)))
    return np.sort(last)
