"""Exact top-N lists.

A list is a heap of int64 entries with the worst first. An entry holds a score above a key, packed
so that one comparison prefers the higher score and then the lower key.
"""

from typing import Any, NamedTuple

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.products import value_at

_STRIDE = 64
_LOW_31, _LOW_32 = 0x7FFFFFFF, 0xFFFFFFFF
#: A score of minus infinity, and the key -1.
EMPTY = (-0x800000 ^ _LOW_31) << 32


class Candidates(NamedTuple):
    """Items in the order in which they are scanned. `factors` alone goes by item number."""

    factors: np.ndarray
    bias: np.ndarray
    items: np.ndarray
    keys: np.ndarray


class Queries(NamedTuple):
    """A row for each user: what multiplies the items' factors, biases and extra factors."""

    vectors: np.ndarray
    #: Never negative.
    bias_weights: np.ndarray
    #: It may have no columns.
    extra: np.ndarray


def empty_heaps(rows: int, size: int) -> np.ndarray:
    return np.full((rows, size), EMPTY)


def unpack(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keys and scores."""
    bits = (entries >> 32).astype(np.int32)
    return ~entries.astype(np.int32), (bits ^ (bits >> 31 & _LOW_31)).view(np.float32)


@inlined
def entry_of(score: Any, key: int) -> Any:
    # Adding zero makes -0 and 0 a tie; flipping a negative's other bits puts negatives in order.
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))
    return (bits ^ (bits >> 31 & _LOW_31)) << 32 | (~np.int64(key) & _LOW_32)


@inlined
def score_of(entry: int) -> Any:
    bits = entry >> 32
    return np.int32(bits ^ (bits >> 31 & _LOW_31)).view(np.float32)


@inlined
def key_of(entry: int) -> Any:
    return ~np.int32(entry)


@inlined
def worst_score(heap: np.ndarray) -> Any:
    return score_of(heap[0])


@inlined
def replace_worst(heap: np.ndarray, entry: int) -> None:
    at, child, last = np.uint64(0), np.uint64(1), np.uint64(len(heap) - 1)
    while child <= last:
        other = min(child + np.uint64(1), last)
        child += np.uint64(heap[other] < heap[child])  # A branch here would be a coin toss.
        if entry < heap[child]:
            break
        heap[at] = heap[child]
        at, child = child, child + child + np.uint64(1)
    heap[at] = entry


@inlined
def holds(block: Block, row: int, column: int) -> bool:
    """Whether a row, whose columns are in order, has this one."""
    low, high = block.indptr[row], block.indptr[row + 1]
    while low < high:
        middle = (low + high) // 2
        if block.indices[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low < block.indptr[row + 1] and block.indices[low] == column


@inlined
def dot(left: np.ndarray, right: np.ndarray, size: int) -> Any:
    total = np.float32(0)
    for column in range(np.uint64(size)):
        total += left[column] * right[column]
    return total


@inlined
def exact_score(
    queries: Queries, user: int, candidates: Candidates, extra_factors: np.ndarray, place: int
) -> Any:
    item, weight = candidates.items[place], queries.bias_weights[user]
    score = dot(queries.vectors[user], candidates.factors[item], queries.vectors.shape[1])
    score += dot(queries.extra[user], extra_factors[item], queries.extra.shape[1])
    return score + weight * candidates.bias[place]


@inlined
def offer(
    heap: np.ndarray, score: Any, candidates: Candidates, place: int, excluded: Block, user: int
) -> None:
    """Put the item at this place of the candidates on a user's list, if it belongs there."""
    entry = entry_of(score, candidates.keys[place])
    if entry > heap[0] and not holds(excluded, user, candidates.items[place]):
        replace_worst(heap, entry)


@kernel
def collect(scores: np.ndarray, candidates: Candidates, excluded: Block, heaps: np.ndarray) -> None:
    """Fill each user's heap from their score for every item of the candidates, before its bias."""
    for user in range(len(scores)):
        row, heap = scores[user], heaps[user]
        for start in range(0, len(row), _STRIDE):
            begin, end = np.uint64(start), np.uint64(min(start + _STRIDE, len(row)))
            floor, nominees = worst_score(heap), np.int32(0)
            for at in range(begin, end):
                nominees = np.int32(nominees | np.int32(row[at] + candidates.bias[at] >= floor))
            for at in range(begin, end if nominees else begin):
                score = row[at] + candidates.bias[at]
                if score >= floor:
                    offer(heap, score, candidates, at, excluded, user)


@kernel
def nearest_rows(
    block: Block, first: int, transposed: Block, inverse_norms: np.ndarray,
    sums: np.ndarray, touched: np.ndarray, heaps: np.ndarray,
) -> None:  # fmt: skip
    """Each row's nearest others by positive cosine. `sums` is all NaN, before and after."""
    for row in range(len(block.indptr) - 1):
        count = 0
        for entry in range(block.indptr[row], block.indptr[row + 1]):
            column, value = block.indices[entry], value_at(block.values, entry)
            for link in range(
                np.uint64(transposed.indptr[column]), np.uint64(transposed.indptr[column + 1])
            ):
                other = np.uint32(transposed.indices[link])
                fresh = sums[other] != sums[other]
                touched[count] = other
                count += fresh
                sums[other] = (np.float32(0) if fresh else sums[other]) + value * value_at(
                    transposed.values, link
                )
        heap = heaps[row]
        for neighbour in touched[:count]:
            cosine = sums[neighbour] * inverse_norms[neighbour] * inverse_norms[first + row]
            sums[neighbour] = np.nan
            entry = entry_of(cosine, neighbour)
            if entry > heap[0] and cosine > 0 and neighbour != first + row:
                replace_worst(heap, entry)
