"""How every command reads likes, purchases and item features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any, Literal, NamedTuple

import numpy as np

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.store.readings import Reading
from bigloco.store.store import FRIENDS
from bigloco.tables import schema
from bigloco.tables.reader import Reader
from bigloco.tables.source import Source, sources_of

Kind = Literal["pages", "friends", "profiles", "items", "ratings", "features", "item-profiles"]


class PairBatch(NamedTuple):
    """Some pairs of one table."""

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


@dataclass
class Report:
    """What came of reading one piece."""

    rows: int = 0


@dataclass(frozen=True)
class Piece:
    """Part of a table, which can be read without the other parts."""

    kind: Kind
    space: int
    label: str
    _reader: Reader
    _source: Source
    _schema: schema.Schema
    _mutual: bool = False
    #: Which of the command's tables it belongs to.
    table: int = 0
    #: Whether it can be pickled, and read again or by another process.
    portable: bool = False
    #: Roughly its bytes as stored, or 0 if unknown.
    size: int = 0

    def read(self, report: Report) -> Iterator[PairBatch]:
        for batch in self._reader.read(self._source, self._schema):
            owners, things = (batch[role] for role in self._schema.required[:2])
            report.rows += owners.size
            rest = (batch.get("value", batch.get("rating")), batch.get("time"), Text.of([]))
            yield PairBatch(self.kind, self.space, owners, things, *rest)
            if self._mutual:
                yield PairBatch(self.kind, self.space, things, owners, *rest)


@dataclass
class Inputs:
    """A command's tables of one relation, examined and matched to their sources."""

    #: The known sources and readings, with those that these tables add.
    sources: list[str]
    readings: dict[str, Reading]
    pieces: list[Piece] = field(default_factory=list)

    def add(self, piece: Piece) -> None:
        self.pieces.append(replace(piece, table=len(self.pieces)))

    def batches(self) -> Iterator[PairBatch]:
        """Read every piece in order, in this process."""
        for piece in self.pieces:
            report = Report()
            yield from piece.read(report)
            self.settle(piece, report)

    def settle(self, piece: Piece, report: Report) -> None:
        """Take in a piece's report. Call it once for each piece, in their order."""


def open_likes(
    reader: Reader,
    *,
    pages: Any = None,
    friends: Any = None,
    profiles: Any = None,
    sources: Sequence[str] = (),
    readings: Mapping[str, Reading] | None = None,
    may_add: bool = False,
    mutual_friends: bool | None = None,
    removing: bool = False,
) -> Inputs:
    """Match tables of likes to the known `sources`, or with `may_add` to new ones."""
    if profiles is not None:
        raise InputError("--profiles cannot be read yet.")
    found = Inputs(list(sources), dict(readings or {}))
    for source, table, space in match_sources(pages, friends, found.sources, may_add=may_add):
        kind: Kind = "friends" if table is schema.FRIENDS else "pages"
        mutual = bool(mutual_friends) and kind == "friends"
        found.add(Piece(kind, space, source.label, reader, source, table, mutual))
    return found


def open_purchases(
    reader: Reader,
    *,
    items: Any = None,
    ratings: Any = None,
    readings: Mapping[str, Reading] | None = None,
    removing: bool = False,
) -> Inputs:
    """Tables of purchases and of ratings."""
    found = Inputs([], dict(readings or {}))
    for one in sources_of(items):
        found.add(Piece("items", 0, one.label, reader, one, schema.ITEMS))
    for one in sources_of(ratings):
        found.add(Piece("ratings", 0, one.label, reader, one, schema.RATINGS))
    return found


def open_features(
    reader: Reader,
    *,
    features: Any = None,
    profiles: Any = None,
    readings: Mapping[str, Reading] | None = None,
) -> Inputs:
    """Tables of item features, in id space 0, and of item profiles, in id space 1."""
    if profiles is not None:
        raise InputError("--item-profiles cannot be read yet.")
    found = Inputs([], dict(readings or {}))
    table = schema.Schema("--item-features", ("item", "feature"), ("value",))
    for one in sources_of(features):
        found.add(Piece("features", 0, one.label, reader, one, table))
    return found


def name_sources(tables: Any, sources: Sequence[str]) -> list[tuple[Source, int]]:
    """Each table of page names with the number of the source whose pages it names."""
    return [(one, at) for one, _, at in match_sources(tables, None, list(sources), may_add=False)]


def match_sources(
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
