"""Settles which pairs each page or item has, and numbers the new ones by falling count.

Popular columns side by side stay in the processor's cache. Ties keep their order, that of their
hashes, so each range can number its own ids once it knows where each of its counts starts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigloco.ingestion import entries
from bigloco.ingestion.changes import Merge, Outcome
from bigloco.ingestion.exchange import Exchange, Packet, Sections
from bigloco.ingestion.numbering import cuts_at
from bigloco.ingestion.repeats import first_of_each
from bigloco.kernels.block import offsets_of
from bigloco.kernels.sorting import transpose

_NO_KEYS = np.empty(0, np.int64)


class Levels(NamedTuple):
    """The distinct counts in a range, falling; the ids that have each; and all their pairs."""

    counts: np.ndarray
    ids: np.ndarray
    pairs: np.ndarray


@dataclass(frozen=True)
class Settled:
    """One range of pages or items."""

    first: int
    last: int
    #: For each relation, its changes.
    changes: dict[str, Packet]
    #: Ids that are to be ranked have the "order" of those that stay. Others keep their places,
    #: and name the ones that go.
    order: Packet | None
    levels: Levels
    gone: np.ndarray
    kept: int
    #: The pairs of the first relation that stay, and those that went for being too few.
    pairs: int
    pruned: int
    altered: bool


def _outcomes(merges: dict[str, Merge], emptied: np.ndarray | None) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    for name, merge in merges.items():
        # A rating is also a purchase, so it cannot outlast one.
        ended = outcomes["purchases"].ended if name == "ratings" else _NO_KEYS
        outcomes[name] = merge.outcome(ended, emptied)
    return outcomes


def settle(merges: dict[str, Merge], fewest: int, ranked: bool, exchange: Exchange) -> Settled:
    """Merge one range of each relation. An id needs `fewest` pairs in the first, or one in any."""
    name, merge = next(iter(merges.items()))
    outcomes = _outcomes(merges, None)
    rare = outcomes[name].counts < fewest
    if pruned := int(outcomes[name].counts[rare].sum()):
        del outcomes
        outcomes = _outcomes(merges, rare)
    counts = outcomes[name].counts
    pairs = np.sum([outcome.counts for outcome in outcomes.values()], axis=0)
    order, levels, gone = None, Levels(*[_NO_KEYS] * 3), np.flatnonzero(pairs == 0) + merge.first
    if ranked:
        kept = np.flatnonzero(pairs).astype(np.int32)
        kept = kept[entries.stable_order(-counts[kept])]
        bounds = np.append(np.flatnonzero(first_of_each(counts[kept])), len(kept))
        totals = np.diff(offsets_of(pairs[kept])[bounds])
        levels = Levels(counts[kept[bounds[:-1]]], np.diff(bounds), totals)
        order, gone = exchange.put({"order": kept}), _NO_KEYS
    return Settled(
        merge.first,
        merge.last,
        {name: exchange.put(outcome.changes) for name, outcome in outcomes.items()},
        order,
        levels,
        gone.astype(np.int32),
        int(np.count_nonzero(pairs)),
        int(counts.sum()),
        pruned,
        any(outcome.altered for outcome in outcomes.values()),
    )


class Renumbering(NamedTuple):
    """The places of a range's ids in the new store, before any stored id has gone."""

    first: int
    last: int
    #: The ids that stay, from `first`, in the order of their places; None if they keep theirs.
    order: Packet | None = None
    #: For each level, the place of its first id, and its number of ids.
    starts: np.ndarray = _NO_KEYS
    sizes: np.ndarray = _NO_KEYS

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """Ids, counted from `first`; and their places, which ascend."""
        if self.order is None:
            order = np.arange(self.last - self.first, dtype=np.int32)
            return order, order + self.first
        order = self.order.read("order")
        shifts = np.repeat(self.starts - offsets_of(self.sizes)[:-1], self.sizes)
        return order, (shifts + np.arange(len(order))).astype(np.int32)


def rank(
    ranges: Sequence[Settled], id_weight: int, pairs_per_task: int
) -> tuple[list[Renumbering], np.ndarray]:
    """Each range's renumbering, and the edges of ranges of places that one task can write."""
    unmoved = [one.last for one in ranges if one.order is None]
    counts, ids, pairs = map(np.concatenate, zip(*(one.levels for one in ranges), strict=True))
    order = np.argsort(-counts, kind="stable")
    edges = max(unmoved, default=0) + offsets_of(ids[order])
    starts = np.empty_like(ids)
    starts[order] = edges[:-1]
    each = np.split(starts, np.cumsum([len(one.levels.ids) for one in ranges]))
    renumberings = [
        Renumbering(one.first, one.last, one.order, at, one.levels.ids)
        for one, at in zip(ranges, each, strict=False)
    ]
    # Ids of one level weigh about the same, so a cut may fall among them.
    weights = offsets_of((pairs + id_weight * ids)[order])
    inner = np.interp(np.arange(0, weights[-1], pairs_per_task), weights, edges)
    return renumberings, cuts_at(unmoved, np.ceil(inner), edges[-1:])


class Routed(NamedTuple):
    """One range's changes to one side of a matrix, with a section for each range of its rows."""

    sections: Sections
    #: The entries that each section adds, less those that it removes.
    growth: np.ndarray


def route(
    changes: Packet, renumbering: Renumbering, cuts: Sequence[np.ndarray], exchange: Exchange
) -> list[Routed]:
    """Changes with rows in their new places, cut at `cuts[0]`; and transposed, at `cuts[1]`."""
    found = changes.whole().load()
    keys = found["key"] = found["key"].copy()
    if renumbering.order is not None:
        order, places = renumbering.load()
        numbers = np.full(renumbering.last - renumbering.first, -1, np.int32)
        numbers[order] = places
        entries.renumber_rows(keys, renumbering.first, numbers)
    routed: list[Routed] = []
    for edges in cuts:
        if routed:
            transpose(keys)
        grouped, bounds = entries.grouped_by_rows(found, edges)
        growth = offsets_of(grouped["effect"])[bounds] if "effect" in grouped else bounds
        routed.append(Routed(exchange.put_sections(grouped, bounds), np.diff(growth)))
        del grouped
    return routed
