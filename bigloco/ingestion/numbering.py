"""Numbers the ids of one kind, a range of their hashes at a time.

Ids that the store has keep their numbers, and new ones follow in the order of their hashes. So the
order of a file's rows changes nothing, and any stretch of new users is a fair sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.exchange import Exchange, Packet, Part, Sections, load_each
from bigloco.ingestion.id_lists import BUCKETS, IdList, Purpose, put_by_hash, text_of
from bigloco.ingestion.workers import Workers
from bigloco.kernels.block import offsets_of
from bigloco.kernels.text import Text
from bigloco.store.ids import MAX_IDS, Ids, StoredIds

#: What a task needs for an id, beside four copies of its text.
_BYTES_PER_ID = 100
#: A range of ids is chosen from this many samples.
_SAMPLES = 256


def id_bytes(count: int, text: int) -> float:
    """The memory that a task needs for each of `count` ids that have `text` bytes in all."""
    return _BYTES_PER_ID + 4 * text / max(count, 1)


class _Listed(NamedTuple):
    part: Part
    space: int
    purpose: Purpose
    source: int


@dataclass(frozen=True)
class _Partition:
    """Here a code stands for a number, as a task cannot know where its new ids will start.

    It is a stored id's number, -1 for an id that the store will not have, or -2 less a new id's
    place in the partition.
    """

    #: The "codes", with a section for each list.
    codes: Sections
    #: The new ids, as "offsets", "text" and "spaces".
    new: Packet
    #: The code of the id that each even step through the pairs falls on, and the most pairs of one.
    samples: np.ndarray
    most_pairs: int
    forgotten: np.ndarray
    replaced: dict[int, np.ndarray]
    strangers: int
    some_strangers: list[str]


def _decoded(codes: np.ndarray, start: int) -> np.ndarray:
    return np.where(codes < -1, np.int32(start - 2) - codes, codes)


def _number(
    lists: list[_Listed], stored: list[_Listed], step: int, id_weight: int, exchange: Exchange
) -> _Partition:
    ids, found = Ids(), []
    # Room that is never touched takes no memory.
    most = sum(one.part.length("lengths") for one in lists)
    pairs = np.zeros(most, np.int64)
    ids.reserve(most // 2, 0)
    for one, arrays in zip(lists, load_each([one.part for one in lists]), strict=True):
        found.append(numbers := ids.add(text_of(arrays), one.space))
        if "counts" in arrays:
            np.add.at(pairs, numbers, arrays["counts"].astype(np.int64))
    codes = np.full(len(ids), -1, np.int32)
    for one, arrays in zip(stored, load_each([one.part for one in stored]), strict=True):
        numbers = ids.find(text_of(arrays), one.space)
        codes[numbers[numbers >= 0]] = arrays["numbers"][numbers >= 0]
    ids.drop_index()

    wanted, leaving = np.zeros((2, len(ids)), bool)
    last_profile: dict[int, np.ndarray] = {}
    for place, (one, numbers) in enumerate(zip(lists, found, strict=True)):
        if one.purpose is not Purpose.FIND:
            (leaving if one.purpose is Purpose.FORGET else wanted)[numbers] = True
        if one.purpose is Purpose.REPLACE:
            if one.source not in last_profile:
                last_profile[one.source] = np.full(len(ids), -1, np.int32)
            last_profile[one.source][numbers] = place
    known = codes >= 0
    forgotten, strangers = codes[known & leaving], np.flatnonzero(leaving & ~known & ~wanted)
    replaced = {source: codes[known & (last >= 0)] for source, last in last_profile.items()}
    codes[leaving] = -1
    new = np.flatnonzero(wanted & ~leaving & ~known)
    new = new[np.argsort((ids.text.hashes() + ids.spaces)[new])]
    codes[new] = -2 - np.arange(len(new), dtype=np.int32)
    for place, (one, numbers) in enumerate(zip(lists, found, strict=True)):
        found[place] = codes.take(numbers)
        if one.purpose is Purpose.REPLACE:
            found[place][last_profile[one.source][numbers] != place] = -1

    old = np.flatnonzero(codes >= 0)
    order = np.concatenate([old[np.argsort(codes[old])], new])
    weights = np.cumsum(pairs[order] + id_weight)
    steps = np.arange(step // 2, weights[-1] if len(order) else 0, step)
    fresh = ids.take(new)
    return _Partition(
        exchange.put_sections(
            {"codes": np.concatenate(found)}, offsets_of(np.array([len(one) for one in found]))
        ),
        exchange.put(
            {"offsets": fresh.text.offsets, "text": fresh.text.data, "spaces": fresh.spaces}
        ),
        codes[order[np.searchsorted(weights, steps, "right")]],
        int(pairs[order].max(initial=0)),
        forgotten,
        replaced,
        len(strangers),
        ids.names(strangers[:3]),
    )


class Lookup(NamedTuple):
    """The numbers of one list's ids, which lie in every partition."""

    parts: list[Part]
    starts: list[int]

    def load(self) -> np.ndarray:
        """The number of each id, or -1 if its pairs are to be left out."""
        loaded = zip(load_each(self.parts), self.starts, strict=True)
        return np.concatenate([_decoded(arrays["codes"], start) for arrays, start in loaded])


@dataclass(frozen=True)
class IdRange:
    """Ids `first` to `last`: all stored, or all new."""

    first: int
    last: int
    stored: StoredIds | None
    #: Partitions of new ids, each with its first number.
    new: list[tuple[Packet, int]]

    def load(self) -> Ids:
        if self.stored:
            return self.stored.load(self.first, self.last)
        lengths, text, spaces = [np.empty(0, np.int64)], *([np.empty(0, np.uint8)] for _ in "ts")
        for packet, start in self.new:
            low, high = max(self.first - start, 0), min(self.last - start, _size(packet))
            offsets = packet.read("offsets", low, high + 1)
            lengths.append(np.diff(offsets))
            text.append(packet.read("text", int(offsets[0]), int(offsets[-1])))
            spaces.append(packet.read("spaces", low, high))
        offsets = offsets_of(np.concatenate(lengths))
        return Ids(Text(offsets, np.concatenate(text)), np.concatenate(spaces))


def _size(new: Packet) -> int:
    return new.layout["spaces"][2]


@dataclass(frozen=True)
class Numbering:
    """The numbers of the stored and the new ids of one kind."""

    stored: StoredIds | None
    #: How many pairs an id weighs as much as, in a task's memory.
    id_weight: int
    _places: dict[IdList, int]
    _partitions: list[_Partition]
    #: Each partition's first new number, and then the number of all ids.
    _starts: list[int]
    #: The edges of ranges that one task can take, with their new pairs.
    cuts: np.ndarray

    @property
    def stored_size(self) -> int:
        return self._starts[0]

    @property
    def size(self) -> int:
        return self._starts[-1]

    @property
    def most_pairs(self) -> int:
        """The most new pairs that one id has."""
        return max((one.most_pairs for one in self._partitions), default=0)

    @property
    def forgotten(self) -> np.ndarray:
        """The stored ids that are to go."""
        return _united([one.forgotten for one in self._partitions])

    @property
    def replaced(self) -> dict[int, np.ndarray]:
        """For each source of profiles, the stored ids that have a new one."""
        sources = self._partitions[0].replaced if self._partitions else {}
        return {at: _united([one.replaced[at] for one in self._partitions]) for at in sources}

    @property
    def strangers(self) -> tuple[int, list[str]]:
        """How many of the ids to forget are neither stored nor new, and a few of them."""
        some = [name for one in self._partitions for name in one.some_strangers]
        return sum(one.strangers for one in self._partitions), some[:3]

    @property
    def new_ids(self) -> list[Packet]:
        return [one.new for one in self._partitions]

    @property
    def codes(self) -> list[Packet]:
        """What every `lookup` reads."""
        return [one.codes.packet for one in self._partitions]

    def lookup(self, listed: IdList) -> Lookup:
        parts = [one.codes.part(self._places[listed]) for one in self._partitions]
        return Lookup(parts, self._starts[:-1])

    def ids(self, first: int, last: int) -> IdRange:
        if first < self.stored_size:
            return IdRange(first, last, self.stored, [])
        spans = zip(self._partitions, pairwise(self._starts), strict=True)
        new = [(one.new, start) for one, (start, stop) in spans if start < last and stop > first]
        return IdRange(first, last, None, new)

    def with_cuts(self, more: np.ndarray) -> "Numbering":
        return replace(self, cuts=cuts_at(self.cuts, more))


def cuts_at(*edges: np.ndarray | Sequence[int]) -> np.ndarray:
    """The edges of at least one range, which may be empty, from 0."""
    cuts = np.unique(np.concatenate([[0], *edges]).astype(np.int64))
    return cuts if len(cuts) > 1 else np.zeros(2, np.int64)


def _united(numbers: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int32), *numbers])


def _list_stored(stored: StoredIds, first: int, last: int, exchange: Exchange) -> list[IdList]:
    ids, lists = stored.load(first, last), []
    for space in np.flatnonzero(np.bincount(ids.spaces)).tolist():
        which = np.flatnonzero(ids.spaces == space).astype(np.int32)
        text = ids.text if len(which) == len(ids) else ids.text.take(which)
        sections, _ = put_by_hash(exchange, text, numbers=which + first)
        lists.append(IdList(sections, space, Purpose.STORED))
    return lists


def _parts(lists: list[IdList], first: int, last: int) -> list[_Listed]:
    return [
        _Listed(one.sections.part(first, last), one.space, one.purpose, one.source) for one in lists
    ]


def number_ids(
    workers: Workers, kind: str, lists: list[IdList], stored: StoredIds | None, pairs_per_task: int
) -> Numbering:
    """Number the ids in these lists, and discard the lists."""
    exchange, known = workers.exchange, len(stored) if stored else 0
    listed, text = (
        sum(one.sections.packet.layout[name][2] for one in lists) for name in ("lengths", "text")
    )
    each = id_bytes(listed, text)
    id_weight = int(each * pairs_per_task / workers.room) + 1
    stored_cuts, old = cuts_at([known]), []
    if stored:
        stored_each = id_bytes(known, stored.text.nbytes)
        step = workers.rows_per_task(known, stored_each)
        spans = pairwise([*range(0, known, step), known] if lists else [])
        stored_cuts = cuts_at(range(0, known, int(workers.room / stored_each)), [known])
        listing = [partial(_list_stored, stored, *span, exchange) for span in spans]
        old = [one for some in workers.run(listing, f"Hashing stored {kind}") for one in some]
    count = min(-(-(listed + known) // workers.rows_per_task(listed + known, each)), BUCKETS)
    edges = np.linspace(0, BUCKETS, max(count, 1) + 1).astype(int).tolist() if lists else []
    step = max(pairs_per_task // _SAMPLES, 1)
    tasks = [
        partial(_number, _parts(lists, *span), _parts(old, *span), step, id_weight, exchange)
        for span in pairwise(edges)
    ]
    partitions = workers.run(tasks, f"Numbering {kind}")
    exchange.discard(one.sections.packet for one in [*lists, *old])
    starts = (known + offsets_of(np.array([_size(one.new) for one in partitions], int))).tolist()
    if starts[-1] > MAX_IDS:
        raise InputError(f"There are more than {MAX_IDS:,} distinct {kind}, the limit.")
    samples = [_decoded(one.samples, at) for one, at in zip(partitions, starts, strict=False)]
    # Cutting on both sides of an id gives one with very many pairs a range to itself.
    edges_at = np.sort(_united(samples))[:: max(pairs_per_task // step // 2, 1)]
    heavy = edges_at[1:][edges_at[1:] == edges_at[:-1]]
    cuts = cuts_at(stored_cuts, edges_at[2::2], heavy, heavy + 1, starts[-1:])
    places = {one: place for place, one in enumerate(lists)}
    return Numbering(stored, id_weight, places, partitions, starts, cuts)
