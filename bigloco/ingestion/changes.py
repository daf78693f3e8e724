"""Works out what new pairs change in a stored matrix, a range of its rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from bigloco.ingestion import entries
from bigloco.ingestion.exchange import Exchange, Packet, Part, Sections, load_each
from bigloco.ingestion.id_lists import NumberSet
from bigloco.ingestion.numbering import Lookup, Numbering
from bigloco.ingestion.repeats import first_of_each, merge_repeats
from bigloco.ingestion.runs import Run
from bigloco.ingestion.workers import Workers
from bigloco.store.matrix import FIELDS, Fields, Matrix

#: The bits of an entry's "flags". A pair stays if some entry adds it and none removes it.
_ADDS, _REMOVES, _STORED = 1, 2, 4


def pair_bytes(fields: Sequence[str], *, appending: bool = False) -> int:
    """The most memory that a task needs for each pair of a matrix with these fields."""
    width = sum(np.dtype(FIELDS[name]).itemsize for name in fields)
    return 88 + 3 * width + 48 * appending if width or appending else 36


def stored_pair_bytes(fields: Sequence[str]) -> int:
    """The same for a stored pair that only passes through."""
    return 16 + 3 * sum(np.dtype(FIELDS[name]).itemsize for name in fields)


class NewPairs(NamedTuple):
    part: Part
    removing: bool


class Drop(NamedTuple):
    """The stored pairs in these rows and these columns go. None stands for all."""

    rows: NumberSet | None
    columns: NumberSet | None


def _group(
    pairs: Packet, lookups: dict[str, Lookup], cuts: np.ndarray, exchange: Exchange
) -> Sections:
    arrays = pairs.whole().load()
    sides = []
    for kind, lookup in lookups.items():
        order = arrays.pop(f"order of {kind}")
        numbers = np.empty(len(order), np.int32)
        numbers[order] = lookup.load()
        sides += [arrays.pop(kind), numbers]
    keys = entries.renumbered_keys(*sides)
    del sides
    known = entries.taken({"key": keys, **arrays}, keys >= 0)
    return exchange.put_sections(*entries.grouped_by_rows(known, cuts))


def group_runs(
    workers: Workers, runs: list[Run], numberings: Mapping[str, Numbering], by: str
) -> dict[Run, Sections]:
    """Each run's pairs as entries whose rows are the ids `by`, with a section for each range."""
    tasks = []
    for run in runs:
        kinds = sorted(run.ids, key=lambda kind: kind != by)
        lookups = {kind: numberings[kind].lookup(run.ids[kind]) for kind in kinds}
        tasks.append(partial(_group, run.pairs, lookups, numberings[by].cuts, workers.exchange))
    grouped = workers.run(tasks, f"Grouping pairs by {by[:-1]}")
    workers.exchange.discard(run.pairs for run in runs)
    return dict(zip(runs, grouped, strict=True))


def new_pairs(grouped: Mapping[Run, Sections], relation: str, section: int) -> list[NewPairs]:
    """What the runs give to one range of a relation's rows."""
    found = []
    for run, sections in grouped.items():
        packet, spans = sections.part(section)
        part = Part(packet, {name: spans[name] for name in ("key", *run.fields(relation))})
        if relation in run.table.relations and part.length("key"):
            found.append(NewPairs(part, run.table.removing))
    return found


class Outcome(NamedTuple):
    #: Sorted entries, with an "effect" of 1, 0 or -1 if they are to be merged into stored rows.
    changes: Fields
    #: The length of each row after the changes.
    counts: np.ndarray
    #: The keys of the pairs that ended, whether or not they were stored.
    ended: np.ndarray
    #: Whether a stored pair went, or changed its value or time.
    altered: bool


@dataclass(frozen=True)
class Merge:
    """Rows `first` to `last` of one matrix: what is stored, and what is to be added or removed."""

    first: int
    last: int
    fields: list[str]
    new: list[NewPairs]
    stored: Matrix | None = None
    drops: Sequence[Drop] = ()
    revision: int = 0
    #: Ratings do not add up, and one of 0 is a rating.
    latest_wins: bool = False
    #: Give every pair that stays as a change, so that the stored matrix is needed no more.
    restate: bool = False

    def outcome(self, removed: np.ndarray, emptied: np.ndarray | None = None) -> Outcome:
        """The result, once the keys in `removed` and the rows marked in `emptied` are gone too."""
        stored = self.stored if self.stored and self.first < self.stored.rows else None
        flagged = bool(stored or len(removed) or any(one.removing for one in self.new))
        size = len(removed) + sum(one.part.length("key") for one in self.new)
        found = entries.joined(self._batches(removed, flagged), size)
        if emptied is not None:
            found = entries.taken(found, ~emptied[(found["key"] >> 32) - self.first])
        entries.sort(found)
        counts, before = np.zeros(self.last - self.first, np.int64), None
        if stored:
            counts, before = self._touched(stored, found["key"], emptied)
            if len(before["key"]):
                both = [self._without_dropped_values(before), found]
                found = entries.joined(both, len(before["key"]) + len(found["key"]))
                del both
                entries.sort(found)
        found = merge_repeats(found, latest_wins=self.latest_wins)
        flags = found.pop("flags", None)
        stays = (
            np.ones(len(found["key"]), bool)
            if flags is None
            else flags & ~np.uint8(_STORED) == _ADDS
        )
        if "data" in found and not self.latest_wins:
            stays &= found["data"] != 0
        ended, altered = found["key"][~stays], False
        if before is None or flags is None or self.restate:
            changes, counts = entries.taken(found, stays), np.zeros_like(counts)
            if self.stored and not self.restate:
                changes["effect"] = np.ones(len(changes["key"]), np.int8)
        else:
            changes, altered = self._differences(found, stays, flags & _STORED > 0, before)
        counts += entries.row_counts(changes["key"], self.first, self.last, changes.get("effect"))
        return Outcome(changes, counts, ended, altered)

    def _batches(self, removed: np.ndarray, flagged: bool) -> Iterator[Fields]:
        tables = chain(load_each([one.part for one in self.new]), [{"key": removed}])
        for arrays, removing in zip(
            tables, [*(one.removing for one in self.new), True], strict=True
        ):
            size = len(arrays["key"])
            if "revision" in self.fields:
                arrays["revision"] = np.full(size, self.revision, np.int32)
            batch = {"key": arrays["key"], **entries.filled(arrays, self.fields, size)}
            if flagged:
                batch["flags"] = np.full(size, _REMOVES if removing else _ADDS, np.uint8)
            yield batch

    def _touched(
        self, stored: Matrix, keys: np.ndarray, emptied: np.ndarray | None
    ) -> tuple[np.ndarray, Fields]:
        """The lengths of the stored rows, and those of their entries that may change."""
        indptr, read = stored.reader(self.first, self.last)
        counts, indices = np.diff(indptr), read("indices")
        dropped = np.zeros(len(indices), bool) if emptied is None else np.repeat(emptied, counts)
        for rows, columns in self.drops:
            chosen = columns.holds(indices) if columns else np.ones(len(indices), bool)
            if rows:
                chosen &= np.repeat(
                    rows.holds(np.arange(self.first, self.last, dtype=np.int32)), counts
                )
            dropped |= chosen
        touched = dropped | self.restate
        if stored.valued and not self.latest_wins:  # Format 1 kept pairs whose value is 0.
            touched |= read("data") == 0
        places, found = entries.locate(indptr, indices, self.first, keys[first_of_each(keys)])
        touched[places[found]] = True
        which = np.flatnonzero(touched)
        rows_of = np.searchsorted(indptr, which, "right") + (self.first - 1)
        values = {
            name: read(name)[which] for name in self.fields if name in stored.fields and len(which)
        }
        return counts, {
            "key": entries.keys_of(rows_of, indices[which]),
            **entries.filled(values, self.fields, len(which)),
            "flags": np.where(dropped[which], np.uint8(_STORED), np.uint8(_STORED | _ADDS)),
        }

    @staticmethod
    def _without_dropped_values(stored: Fields) -> Fields:
        """A dropped pair that is added again, as by a new profile, starts its value afresh."""
        kept = stored["flags"] & _ADDS
        return stored | {
            name: stored[name] * kept for name in ("data", "implied") if name in stored
        }

    def _differences(
        self, found: Fields, stays: np.ndarray, was: np.ndarray, before: Fields
    ) -> tuple[Fields, bool]:
        differs, altered = stays != was, bool((was & ~stays).any())
        for name in self.fields:
            unequal = found[name][was] != before[name]
            differs[was] |= unequal
            altered |= name in ("data", "time") and bool(unequal.any())
        effects = stays.view(np.int8) - was.view(np.int8)
        return entries.taken({**found, "effect": effects}, differs), altered
