"""The sparse term of a model with a history: each purchase votes for a few neighbouring items.

A scratch array of `votes` has a number for each item, and is all zeros before and after a kernel.
"""

from typing import Any, NamedTuple

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.products import value_at
from bigloco.kernels.ranking import (
    EMPTY,
    Candidates,
    Queries,
    dot,
    entry_of,
    exact_score,
    key_of,
    offer,
    replace_worst,
    score_of,
    worst_score,
)
from bigloco.kernels.scanning import SHORTEST, PackedItems, highest_product
from bigloco.kernels.scoring import prefetch_table_row
from bigloco.kernels.vectors import prefetch


class Lookup(NamedTuple):
    """Ways between an item's number, its key and its place among the candidates."""

    #: By item number; -1 for an item that is no candidate.
    places: np.ndarray
    #: Item numbers by key.
    order: np.ndarray
    #: By item number, what its whole score is multiplied by; it may be `ONES`.
    scale: np.ndarray


@inlined
def _gather(rows: Block, row: int, links: Block, votes: np.ndarray, touched: np.ndarray) -> Any:
    """votes += a row · links, both never negative. Returns how many items it lists as `touched`."""
    count, last = 0, len(rows.indices) - 1
    for entry in range(rows.indptr[row], rows.indptr[row + 1]):
        prefetch(links.indptr, rows.indices[min(entry + 12, last)])
        soon = links.indptr[rows.indices[min(entry + 6, last)]]
        prefetch(links.indices, soon)
        prefetch(links.values, soon)
        source, value = rows.indices[entry], value_at(rows.values, entry)
        for link in range(np.uint64(links.indptr[source]), np.uint64(links.indptr[source + 1])):
            item = np.uint32(links.indices[link])
            before = votes[item]
            after = before + value * value_at(links.values, link)
            votes[item], touched[count] = after, item
            count += (before == 0) & (after != 0)
    return count


@kernel
def add_votes_at(
    rows: Block, neighbours: Block, items: np.ndarray, votes: np.ndarray, touched: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    """out[user, n] += (rows · neighbours)[user, items[user, n]]. One row of `items` serves all."""
    for user in range(len(out)):
        count, wanted = _gather(rows, user, neighbours, votes, touched), items[user % len(items)]
        for at in range(len(wanted)):
            out[user, at] += votes[wanted[at]]
        for item in touched[:count]:
            votes[item] = 0


@kernel
def merge_votes(
    rows: Block, neighbours: Block, queries: Queries, candidates: Candidates,
    items: PackedItems, lookup: Lookup, excluded: Block, heaps: np.ndarray,
    votes: np.ndarray, touched: np.ndarray, old: np.ndarray,
) -> None:  # fmt: skip
    """Turn the best items without votes into the best items with them.

    Votes only raise scores, so an item that is not on the list can enter it only if it has some.
    Without them it scores no more than the list's worst, nor than the lengths of the vectors allow,
    which spares scoring most of those.
    """
    for user in range(len(heaps)):
        count, heap = _gather(rows, user, neighbours, votes, touched), heaps[user]
        if not count:
            continue
        most = worst_score(heap)
        for at in range(len(heap)):
            old[at], heap[at] = heap[at], EMPTY
        for entry in old:
            if entry != EMPTY:
                item = lookup.order[key_of(entry)]
                score = score_of(entry) + votes[item] * value_at(lookup.scale, item)
                replace_worst(heap, entry_of(score, key_of(entry)))
                votes[item] = 0
        vector, extra, weight = (
            queries.vectors[user],
            queries.extra[user],
            queries.bias_weights[user],
        )
        length = max(np.sqrt(dot(vector, vector, len(vector))), SHORTEST)
        extra_length = max(np.sqrt(dot(extra, extra, len(extra))), SHORTEST)
        floor, hopeful = worst_score(heap), 0
        for item in touched[:count]:
            vote, place = votes[item] * value_at(lookup.scale, item), lookup.places[item]
            at = max(place, 0)
            bound = highest_product(length, items.factors, at)
            bound += highest_product(extra_length, items.extra, at)
            bound += weight * (candidates.bias[at] + items.bias.error)
            may_enter = (vote > 0) & (place >= 0) & (min(bound, most) + vote >= floor)
            touched[hopeful], votes[item] = item, vote * may_enter
            hopeful += may_enter
        for at in range(hopeful):
            soon = touched[min(at + 2, hopeful - 1)]
            prefetch_table_row(candidates.factors, soon)
            prefetch_table_row(items.extra_factors, soon)
            item, vote = touched[at], votes[touched[at]]
            votes[item] = 0
            if most + vote >= worst_score(heap):
                place = lookup.places[item]
                score = exact_score(queries, user, candidates, items.extra_factors, place)
                offer(heap, score + vote, candidates, place, excluded, user)


@kernel
def strongest_links(
    rows: Block, first: int, links: Block, expected: np.ndarray, shares: np.ndarray,
    scale: np.ndarray, votes: np.ndarray, touched: np.ndarray, heaps: np.ndarray,
) -> None:  # fmt: skip
    """Each row's largest positive values of (rows · links − expected · sharesᵀ) · diag(scale).

    Row n stands for item `first` + n, which is left out of its own heap.
    """
    for row in range(len(heaps)):
        count, heap = _gather(rows, row, links, votes, touched), heaps[row]
        floor = np.float32(0)
        for item in touched[:count]:
            value = (votes[item] - expected[row] * shares[item]) * scale[item]
            votes[item] = 0
            if value > 0 and value >= floor and item != first + row:
                entry = entry_of(value, item)
                if entry > heap[0]:
                    replace_worst(heap, entry)
                    floor = worst_score(heap)
