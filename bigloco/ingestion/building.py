"""Builds a store's arrays from runs of new pairs and from the store that they are added to.

Pages and items are settled first, a range at a time, which gives the changes to each matrix and
the counts by which new ids are numbered. The changes are then merged into both sides. A new store
is the case in which nothing is stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.changes import (
    Drop,
    Merge,
    group_runs,
    new_pairs,
    pair_bytes,
    stored_pair_bytes,
)
from bigloco.ingestion.exchange import Sections
from bigloco.ingestion.id_lists import IdList, NumberSet
from bigloco.ingestion.numbering import Numbering, number_ids
from bigloco.ingestion.ranking import Renumbering, Settled, rank, route, settle
from bigloco.ingestion.repeats import fields_for
from bigloco.ingestion.runs import Run
from bigloco.ingestion.workers import Workers
from bigloco.ingestion.writing import Axis, WrittenSide, write_ids, write_side
from bigloco.store.ids import StoredIds
from bigloco.store.matrix import Matrix, add_matrix
from bigloco.store.store import RELATIONS, Store
from bigloco.store.transaction import Transaction

#: The kinds of id that are numbered by falling count. Each has its relations, of which the first
#: gives the counts, and the other kind in each, which is numbered by hash.
_RANKED = {
    "pages": {"likes": "users"},
    "items": {"purchases": "users", "ratings": "users", "item_features": "features"},
}
_HASHED = ("users", "features")
#: Appended pages go last, which lets models catch up but slowly undoes the order by popularity.
_GROWTH_BEFORE_REORDERING = 1.5
#: Many chunks' worth, as two tasks read each chunk that straddles them.
_USUAL_STORED_PAIRS = 1 << 23


@dataclass
class Built:
    ids: dict[str, StoredIds] = field(default_factory=dict)
    #: For each relation that has entries, its side by user, or by item for features.
    relations: dict[str, WrittenSide] = field(default_factory=dict)
    #: The number of users in each of the ranges that `WrittenSide.positive` speaks of.
    user_ranges: list[int] = field(default_factory=list)
    #: Whether anything changed, and whether the store did more than gain pairs and ids.
    changed: bool = False
    altered: bool = False
    ordered_at: int = 0
    pruned_pages: int = 0
    pruned_likes: int = 0


class Builder:
    """Making one numbers the ids. `build` then writes every array."""

    def __init__(
        self,
        workers: Workers,
        old: Store | None,
        runs: list[Run],
        leaving: dict[str, list[IdList]],
        min_likes: int,
    ) -> None:
        self._workers, self._old, self._runs, self._min_likes = workers, old, runs, min_likes
        self._revision = old.facts.revision + 1 if old else 0
        self._fields = {name: self._fields_of(name) for name in RELATIONS}
        stored = sum(getattr(old.facts, name) for name in RELATIONS) if old else 0
        costs = {name: pair_bytes(some, appending=bool(old)) for name, some in self._fields.items()}
        each = max(costs.values())
        self._step = workers.rows_per_task(stored + sum(run.size for run in runs), each)
        self.numberings: dict[str, Numbering] = {}
        for kind in (*_HASHED, *_RANKED):
            lists = [run.ids[kind] for run in runs if kind in run.ids] + leaving.get(kind, [])
            ids = old.stored_ids(kind) if old and getattr(old.facts, kind) else None
            self.numberings[kind] = number_ids(workers, kind, lists, ids, self._step)
        needed = max(
            self.numberings[f"{kind}s"].most_pairs * costs[name]
            for name, kinds in RELATIONS.items()
            for kind in kinds
        )
        if old:
            needed = max(needed, self._cut_stored(old, stored, each))
        self._workers = workers.with_room(needed, "Sorting the pairs of the most frequent id")

    @property
    def has_work(self) -> bool:
        """Whether the new store could differ from the old one."""
        forgets = any(len(one.forgotten) for one in self.numberings.values())
        return bool(not self._old or self._runs or forgets or self._min_likes > 1)

    def _cut_stored(self, old: Store, pairs: int, each: int) -> int:
        """Cut the ranges to suit the stored pairs too. Returns what the longest row needs."""
        light = max(map(stored_pair_bytes, self._fields.values()))
        step, longest = self._step, 0
        likes = old.facts.likes + sum(run.size for run in self._runs if "pages" in run.ids)
        only_pass_through = (
            self._min_likes == 1
            and likes <= old.facts.ordered_at * _GROWTH_BEFORE_REORDERING
            and not any(len(one.forgotten) or one.replaced for one in self.numberings.values())
        )
        if only_pass_through:
            each = light
            step = self._workers.rows_per_task(pairs, 2 * light, _USUAL_STORED_PAIRS)
        for name in filter(old.has, RELATIONS):
            for by in RELATIONS[name]:
                cuts, length = _row_cuts(old.matrix(name, by), step)
                self.numberings[f"{by}s"] = self.numberings[f"{by}s"].with_cuts(cuts)
                longest = max(longest, length)
        return longest * max(each // 2, light)

    def _stored(self, relation: str, by: str) -> Matrix | None:
        old = self._old
        return old.matrix(relation, by[:-1]) if old and old.has(relation) else None

    def _fields_of(self, relation: str) -> list[str]:
        tables = [
            run.fields(relation)
            for run in self._runs
            if relation in run.table.relations and run.size and not run.table.removing
        ]
        revised = bool(self._old and tables)
        if stored := self._stored(relation, f"{RELATIONS[relation][0]}s"):
            tables.append(list(stored.fields))
        fields = fields_for(tables)
        return fields + ["revision"] * (revised and "revision" not in fields)

    def build(self, writing: Transaction) -> Built:
        workers, built, axes = self._workers, Built(), {}
        for kind in _HASHED:
            numbering = self.numberings[kind]
            axes[kind] = Axis.of(numbering.cuts, numbering.forgotten, workers.exchange)
            built.altered |= bool(len(numbering.forgotten))
            built.changed |= numbering.size > numbering.stored_size
            if kind == "users" or numbering.size:
                built.ids[kind] = write_ids(workers, writing.folder / kind, numbering, axes[kind])
        built.user_ranges = np.diff(axes["users"].starts).tolist()
        for kind in _RANKED:
            ranges, restated = self._settle(kind, self._min_likes if kind == "pages" else 1, built)
            numbering = self.numberings[kind]
            renumberings, cuts = rank(ranges, numbering.id_weight, self._step)
            axes[kind] = Axis.of(
                cuts, np.concatenate([one.gone for one in ranges]), workers.exchange
            )
            built.ids[kind] = write_ids(
                workers, writing.folder / kind, numbering, axes[kind], renumberings
            )
            for name in ranges[0].changes:
                kinds = (kind, _RANKED[kind][name])
                if side := self._write(writing, name, kinds, axes, ranges, renumberings, restated):
                    built.relations[name] = side
        for kind, ids in built.ids.items():
            writing.add(*ids.arrays(kind).values())
        built.changed |= built.altered
        return built

    def _settle(self, kind: str, fewest: int, built: Built) -> tuple[list[Settled], bool]:
        """Every range of pages or items, and whether they restate what is stored."""
        workers, numbering = self._workers, self.numberings[kind]
        runs = [run for run in self._runs if kind in run.ids]
        grouped = group_runs(workers, runs, self.numberings, kind)
        ranges, restated = self._merge(kind, grouped, fewest, restate=False), False
        if kind == "pages":
            likes, built.ordered_at = sum(one.pairs for one in ranges), self._ordered_at
            if likes > built.ordered_at * _GROWTH_BEFORE_REORDERING:
                built.ordered_at, restated = likes, numbering.stored_size > 0
            if restated:
                workers.exchange.discard(one.changes["likes"] for one in ranges)
                ranges = self._merge(kind, grouped, fewest, restate=True)
            if fewest > 1:
                if not likes:
                    raise InputError(f"No page has {fewest} likes. Lower --min-likes.")
                built.pruned_pages = numbering.size - sum(one.kept for one in ranges)
                built.pruned_likes = sum(one.pruned for one in ranges)
        workers.exchange.discard([*numbering.codes, *(one.packet for one in grouped.values())])
        built.altered |= restated or any(one.altered for one in ranges)
        built.changed |= any(
            packet.whole().length("key") for one in ranges for packet in one.changes.values()
        )
        return ranges, restated

    @property
    def _ordered_at(self) -> int:
        return self._old.facts.ordered_at if self._old else 0

    def _merge(
        self, kind: str, grouped: dict[Run, Sections], fewest: int, *, restate: bool
    ) -> list[Settled]:
        numbering, first_relation = self.numberings[kind], next(iter(_RANKED[kind]))
        fed = {name for run in grouped for name in run.table.relations} | {first_relation}
        stored = {name: self._stored(name, kind) for name in _RANKED[kind]}
        drops = {name: self._drops(name, kind) for name in stored if name in fed or stored[name]}
        tasks = []
        for section, (first, last) in enumerate(pairwise(numbering.cuts.tolist())):
            merges = {
                name: Merge(
                    first,
                    last,
                    self._fields[name],
                    new_pairs(grouped, name, section),
                    stored[name],
                    drops[name],
                    self._revision,
                    latest_wins=name == "ratings",
                    restate=restate,
                )
                for name in drops
            }
            ranked = restate or first >= numbering.stored_size
            tasks.append(partial(settle, merges, fewest, ranked, self._workers.exchange))
        return self._workers.run(tasks, f"Sorting {first_relation}")

    def _drops(self, relation: str, kind: str) -> list[Drop]:
        """The stored pairs of forgotten ids, and of profiles that have been replaced."""
        if not (self._old and self._old.has(relation)):
            return []
        kinds, drops = (kind, _RANKED[kind][relation]), []

        def add(**numbers: np.ndarray) -> None:
            if all(map(len, numbers.values())):
                sets = {k: NumberSet.of(self._workers.exchange, v) for k, v in numbers.items()}
                drops.append(Drop(*map(sets.get, kinds)))

        for one in kinds:
            add(**{one: self.numberings[one].forgotten})
        owners, things = (f"{one}s" for one in RELATIONS[relation])
        if things != "items":
            for space, replaced in self.numberings[owners].replaced.items():
                spaces = self._old.stored_ids(things).source.read()
                add(**{owners: replaced, things: np.flatnonzero(spaces == space)})
        return drops

    def _write(
        self,
        writing: Transaction,
        name: str,
        kinds: tuple[str, str],
        axes: dict[str, Axis],
        ranges: Sequence[Settled],
        renumberings: Sequence[Renumbering],
        restated: bool,
    ) -> WrittenSide | None:
        """Write both sides of a relation, and return the one whose rows own its pairs."""
        workers, sides = self._workers, {}
        changes, cuts = [one.changes[name] for one in ranges], [axes[kind].cuts for kind in kinds]
        pairs = zip(changes, renumberings, strict=True)
        routed = workers.run(
            [partial(route, *pair, cuts, workers.exchange) for pair in pairs],
            f"Transposing {name}".replace("_", " "),
        )
        workers.exchange.discard(changes)
        for n, (by, other) in enumerate((kinds, kinds[::-1])):
            location = writing.folder / f"{name}/by_{by[:-1]}"
            stored = None if restated else self._stored(name, by)
            mine = [one[n] for one in routed]
            side = write_side(
                workers,
                location,
                self._fields[name],
                (axes[by], axes[other]),
                mine,
                stored,
                self._revision,
            )
            if side:
                add_matrix(writing, side.matrix)
            sides[by[:-1]] = side
        return sides[RELATIONS[name][0]]


def _row_cuts(matrix: Matrix, step: int) -> tuple[np.ndarray, int]:
    """The rows at which each `step` stored entries end, and the length of the longest row."""
    cuts, longest = [], 0
    for start in range(0, matrix.rows, matrix.indptr.chunk_rows):
        indptr = matrix.indptr.read(start, min(start + matrix.indptr.chunk_rows, matrix.rows) + 1)
        cuts.append(start + 1 + np.flatnonzero(np.diff(indptr // step)))
        longest = max(longest, int(np.diff(indptr).max()))
    return np.concatenate(cuts), longest
