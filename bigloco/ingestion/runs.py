"""Reads tables side by side into runs: stretches of pairs whose ids are numbered within the run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np

from bigloco.ingestion.entries import taken, tally
from bigloco.ingestion.exchange import Exchange, Packet
from bigloco.ingestion.id_lists import IdList, Purpose, put_by_hash
from bigloco.ingestion.workers import Workers
from bigloco.kernels.text import digest_pairs
from bigloco.runtime import budget, progress
from bigloco.runtime.executor import one_ahead
from bigloco.store.ids import Ids
from bigloco.store.matrix import Fields
from bigloco.store.store import RELATIONS
from bigloco.tables.likes import Inputs, Kind, PairBatch, Piece, Report

#: The relations that each kind of table adds to. A rating is also a purchase.
_FEEDS = {
    "pages": ("likes",),
    "friends": ("likes",),
    "profiles": ("likes",),
    "items": ("purchases",),
    "ratings": ("purchases", "ratings"),
    "features": ("item_features",),
    "item-profiles": ("item_features",),
}
_READING_BYTES = 80 * budget.MB
#: Small files are read several to a task, and so are the pieces of a very large input.
_LEAST_TASK_BYTES, _MOST_TASKS = 8 * budget.MB, 512
_LEAST_RUN_BYTES, _MOST_RUN_BYTES = 16 * budget.MB, 400 * budget.MB


@dataclass(frozen=True)
class Table:
    """One of a command's tables."""

    kind: Kind
    space: int
    #: Whether it lists pairs to take out.
    removing: bool
    #: Which of the `Inputs` it is in, and which table of those it is.
    place: tuple[int, int]
    label: str = field(compare=False)
    is_file: bool = field(compare=False)

    @property
    def relations(self) -> tuple[str, ...]:
        return _FEEDS[self.kind]

    @property
    def kinds(self) -> tuple[str, str]:
        """The kinds of id in its pairs, such as "users" and "pages"."""
        owner, thing = RELATIONS[self.relations[0]]
        return f"{owner}s", f"{thing}s"

    @property
    def holds_profiles(self) -> bool:
        return self.kind in ("profiles", "item-profiles")


@dataclass(frozen=True, eq=False)
class Run:
    table: Table
    #: For each kind, its distinct ids with their "counts" of pairs.
    ids: dict[str, IdList]
    #: Any "data" and "time"; and for each kind, every pair's number within the run, and the
    #: "order of" those numbers in `ids`.
    pairs: Packet
    size: int
    #: Sums of hashes of the pairs: without, and with, their values and times.
    digests: tuple[int, int]
    #: Each file's part of the second sum.
    files: dict[str, int]

    @property
    def packets(self) -> list[Packet]:
        return [self.pairs, *(one.sections.packet for one in self.ids.values())]

    def fields(self, relation: str) -> list[str]:
        """What it gives to a relation beside the pairs themselves."""
        valued = self.table.kind != "ratings" or relation == "ratings"
        names = [] if self.table.removing else ["data"] * valued + ["time"]
        return [name for name in names if name in self.pairs.layout]


def runs_by_table(runs: Sequence[Run]) -> dict[Table, list[Run]]:
    return {table: list(some) for table, some in groupby(runs, lambda run: run.table)}


class _Gathering:
    """The batches that will make one run."""

    def __init__(self, table: Table, expected: int) -> None:
        self.table, self.batches = table, list[Fields]()
        self._ids = {kind: Ids() for kind in table.kinds}
        for ids in self._ids.values():
            ids.reserve(expected, 0)
        self._profile_owners: list[np.ndarray] = []
        self._digests, self._files = np.zeros(2, np.uint64), Counter[str]()

    @property
    def nbytes(self) -> int:
        """The memory that finishing the run would take."""
        pairs = sum(array.nbytes for batch in self.batches for array in batch.values())
        return 3 * pairs + sum(2 * ids.nbytes + 56 * len(ids) for ids in self._ids.values())

    def add(self, file: str, batch: PairBatch) -> None:
        (owner, thing), before = self.table.kinds, int(self._digests[1])
        left, right, alone = (one.hashes() for one in (batch.owners, batch.things, batch.unpaired))
        pairs = {
            owner: self._ids[owner].add(batch.owners, hashes=left),
            thing: self._ids[thing].add(batch.things, hashes=right),
        }
        unpaired = self._ids[owner].add(batch.unpaired, hashes=alone)
        values, times = np.empty(0, np.float32), np.empty(0, np.int64)
        if batch.values is not None:
            values = pairs["data"] = batch.values + np.float32(0)  # -0 becomes 0.
        if batch.times is not None:
            times = pairs["time"] = batch.times.copy()
        assert all(len(array) == len(left) for array in pairs.values())
        digest_pairs(left, right, values.view(np.uint32), times.view(np.uint64), self._digests)
        self._digests[1:] += alone.sum()
        self._files[file] += int(self._digests[1]) - before
        self.batches.append(pairs)
        if self.table.holds_profiles:
            self._profile_owners.append(np.unique(np.concatenate([pairs[owner], unpaired])))

    def finish(self, exchange: Exchange) -> Run:
        table, (owner, _) = self.table, self.table.kinds
        if table.holds_profiles:
            last = np.empty(len(self._ids[owner]), np.int32)
            for number, owners in enumerate(self._profile_owners):
                last[owners] = number
            self.batches = [taken(one, last[one[owner]] == n) for n, one in enumerate(self.batches)]
        pairs = {
            name: np.concatenate([one[name] for one in self.batches]) for name in self.batches[0]
        }
        self.batches = []
        lists = {}
        for kind in table.kinds:
            ids = self._ids.pop(kind)
            ids.drop_index()
            counts = tally(pairs[kind], len(ids))
            sections, pairs[f"order of {kind}"] = put_by_hash(exchange, ids.text, counts=counts)
            purpose = Purpose.FIND if table.removing else Purpose.ADD
            if kind == owner and table.holds_profiles:
                purpose = Purpose.REPLACE
            lists[kind] = IdList(sections, table.space * (kind != owner), purpose, table.space)
        plain, full = self._digests.tolist()
        return Run(table, lists, exchange.put(pairs), len(pairs[owner]), (plain, full), self._files)


def _read(
    pieces: list[Piece], table: Table, exchange: Exchange, room: int, ahead: bool, apart: bool
) -> tuple[list[Run], list[Report]]:
    runs, reports = [], [Report() for _ in pieces]
    batches: Iterator[tuple[str, PairBatch]] = (
        (piece.label, one)
        for piece, report in zip(pieces, reports, strict=True)
        for one in piece.read(report)
    )
    batches = one_ahead(batches) if ahead else batches
    # Room for this many ids from the start spares most of the cost of growing their table.
    expected = min(sum(piece.size for piece in pieces) // 100, room // 1000, 1 << 19)
    # The files of one table may differ in which columns they have.
    for _, alike in groupby(
        batches, lambda one: (apart and one[0], one[1].values is None, one[1].times is None)
    ):
        gathering = _Gathering(table, expected)
        for file, batch in alike:
            gathering.add(file, batch)
            if gathering.nbytes > room:
                runs.append(gathering.finish(exchange))
                gathering = _Gathering(table, expected)
        if gathering.batches:
            runs.append(gathering.finish(exchange))
    return runs, reports


def _shares(
    inputs: Sequence[Inputs], removals: Sequence[Inputs]
) -> Iterator[tuple[Inputs, Table, list[Piece]]]:
    """The pieces that each task reads."""
    everything = [*inputs, *removals]
    total = sum(piece.size for one in everything for piece in one.pieces)
    enough = max(_LEAST_TASK_BYTES, total / _MOST_TASKS)
    for number, one in enumerate(everything):
        for _, pieces in groupby(one.pieces, lambda piece: (piece.table, piece.portable)):
            share, size = [], 0
            for piece in (listed := list(pieces)):
                share.append(piece)
                size += piece.size
                if size >= enough or piece is listed[-1]:
                    use = (piece.kind, piece.space, number >= len(inputs), (number, piece.table))
                    yield one, Table(*use, one.labels[piece.table], piece.portable), share
                    share, size = [], 0


def read_runs(
    workers: Workers,
    inputs: Sequence[Inputs],
    removals: Sequence[Inputs] = (),
    *,
    apart: bool = False,
) -> list[Run]:
    """Every pair of these tables, in the order of their rows. `apart`, no run spans two files."""
    runtime, runs = workers.runtime, []
    room = min(max(workers.room - _READING_BYTES, _LEAST_RUN_BYTES), _MOST_RUN_BYTES)
    shares = list(_shares(inputs, removals))
    with progress.stage("Reading tables", len(shares)) as advance:
        for here, group in groupby(shares, lambda share: not share[2][0].portable):
            # Pieces that cannot travel share one reader and may be loaded whole: one at a time.
            runner, step = (runtime.local(), 1) if here else (runtime, 16 * runtime.slots)
            waiting = list(group)
            # A wave at a time, so that a bad row near the start is soon reported.
            for start in range(0, len(waiting), step):
                wave = waiting[start : start + step]
                # A table that cannot be cut keeps a second thread busy by being read ahead.
                ahead = 2 * len(wave) <= runner.slots and not runner.cluster
                tasks = [
                    partial(_read, some, table, workers.exchange, room, ahead, apart)
                    for _, table, some in wave
                ]
                for (owner, _, pieces), (found, reports) in zip(
                    wave, runner.run(tasks), strict=True
                ):
                    for piece, report in zip(pieces, reports, strict=True):
                        owner.settle(piece, report)
                    runs += found
                advance(len(wave))
    budget.release_freed_memory()
    return runs
