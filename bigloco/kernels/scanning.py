"""Top-N for low-rank scores: a rough product nominates items, and only those are scored exactly.

The product runs on packed rows. Where the processor multiplies pairs of 16-bit integers, which is
twice as fast as float32, a packed word holds two rounded values; elsewhere it holds one float.

A score is user · item + weight × bias + extra user · extra item. Users who have no extra columns
pay nothing for them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bigloco.kernels.block import Block
from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.ranking import Candidates, Queries, exact_score, offer, worst_score
from bigloco.kernels.vectors import (
    LANE,
    PAIR_LANES,
    add_pair_products,
    add_scaled,
    aligned_zeros,
    integers_as_floats,
    lanes_reaching,
    load,
    store,
    zero,
)

#: One step multiplies this many users by a group of this many items, all in registers.
_STEP_USERS = 6
_GROUP_SIZE = 4 * LANE if PAIR_LANES == LANE else LANE
_LANES = (0,) * (_GROUP_SIZE // LANE)
_PER_WORD = 2 if PAIR_LANES else 1
#: The length of the longest packed row of a group. Its square fits in an int32.
_FULL = 32_000
_UNIT = np.float32(1 / _FULL**2)
#: The packed users that pass over a group together should stay in cache.
_BATCH_WORDS = 1 << 15
#: Far above float32's error in a dot product, relative to the vectors' lengths.
_ROUNDING = 2e-5
#: Below this, squares vanish in float32 and a length says nothing.
SHORTEST = np.float32(1e-17)
_ONE = np.float32(1)


class Packed(NamedTuple):
    """Rows in groups, each group scaled by its longest row and rounded."""

    #: Groups × words × rows.
    words: np.ndarray
    #: The length of the longest row in each group, and in any later group.
    longest: np.ndarray
    longest_after: np.ndarray
    #: The most that a rough product can be off, as a share of the two lengths' product.
    error: np.float32


class GroupedBias(NamedTuple):
    #: Groups × items, with NaN where there is no item.
    values: np.ndarray
    #: The highest bias in any later group.
    highest_after: np.ndarray
    error: np.float32


def lengths_of(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _largest_of_groups(values: np.ndarray, size: int) -> np.ndarray:
    return np.maximum.reduceat(values, np.arange(0, len(values), size))


def _largest_after(values: np.ndarray, last: float) -> np.ndarray:
    return np.maximum.accumulate(np.append(values, np.float32(last))[:0:-1])[::-1].copy()


def pack(rows: np.ndarray, which: np.ndarray, size: int = _GROUP_SIZE) -> Packed:
    """The rows `which`, in that order, in groups of `size`."""
    longest = np.maximum(_largest_of_groups(lengths_of(rows)[which], size), SHORTEST)
    depth = -(-rows.shape[1] // _PER_WORD)
    words = aligned_zeros(len(longest) * depth, size).reshape(len(longest), depth, size)
    values = words.view(np.int16) if PAIR_LANES else words
    if size == 1:
        _fill_rows(rows, which, longest, values.reshape(len(which), depth * _PER_WORD))
    else:
        _fill_groups(rows, which, longest, values, size)
    # Packing moves each value by at most half a unit, on both sides.
    error = np.float32(np.sqrt(rows.shape[1]) / _FULL + _ROUNDING)
    return Packed(words, longest, _largest_after(longest, 0), error)


def group_bias(bias: np.ndarray) -> GroupedBias:
    padded = np.pad(bias, (0, -len(bias) % _GROUP_SIZE), constant_values=np.nan)
    return GroupedBias(
        padded.reshape(-1, _GROUP_SIZE),
        _largest_after(_largest_of_groups(bias, _GROUP_SIZE), -np.inf),
        np.float32(_ROUNDING * np.abs(bias).max(initial=0)),
    )


@kernel
def _fill_rows(rows: np.ndarray, which: np.ndarray, longest: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(which)):
        row, scale = rows[which[at]], np.float32(_FULL) / longest[at]
        for column in range(np.uint64(len(row))):
            out[at, column] = (
                np.int32(np.rint(row[column] * scale)) if PAIR_LANES else row[column] * scale
            )


@kernel
def _fill_groups(
    rows: np.ndarray, which: np.ndarray, longest: np.ndarray, out: np.ndarray, size: int
) -> None:
    for at in range(len(which)):
        row, group = rows[which[at]], out[at // size]
        scale, place = np.float32(_FULL) / longest[at // size], np.uint64(at % size * _PER_WORD)
        for column in range(np.uint64(len(row))):
            word, half = column // np.uint64(_PER_WORD), column % np.uint64(_PER_WORD)
            group[word, place + half] = np.rint(row[column] * scale)


class PackedItems(NamedTuple):
    """The candidates' factors, biases and extra factors, in the order of the scan."""

    factors: Packed
    bias: GroupedBias
    extra: Packed
    #: The extra factors as they are, by item number.
    extra_factors: np.ndarray


def scan(
    queries: Queries, candidates: Candidates, items: PackedItems, excluded: Block, heaps: np.ndarray
) -> int:
    """Fill each user's heap. Returns how many times a user met a group of items."""
    everyone = np.arange(len(heaps), dtype=np.int32)
    users = extra = pack(queries.vectors, everyone, 1)
    depth = users.words.shape[1]
    if queries.extra.shape[1]:
        extra = pack(queries.extra, everyone, 1)
        depth += extra.words.shape[1]
    batch = np.empty(max(_BATCH_WORDS // max(depth, 64), _STEP_USERS), np.int32)
    tiles = aligned_zeros(2 * _STEP_USERS, _GROUP_SIZE)
    met: int = _scan(queries, users, extra, candidates, items, excluded, heaps, batch, tiles)
    return met


@kernel
def _scan(
    queries: Queries, users: Packed, extra_users: Packed, candidates: Candidates,
    items: PackedItems, excluded: Block, heaps: np.ndarray, batch: np.ndarray, tiles: np.ndarray,
) -> int:  # fmt: skip
    factors, bias, extra, extra_factors = items
    met, has_extra = 0, queries.extra.shape[1] > 0
    tile, extra_tile = tiles[:_STEP_USERS], tiles[_STEP_USERS:]
    for start in range(0, len(heaps), len(batch)):
        count, group = min(len(batch), len(heaps) - start), 0
        for at in range(count):
            batch[at] = start + at
        while count and group < len(bias.values):
            kept = 0
            for first in range(0, count, _STEP_USERS):
                some = batch[first : min(first + _STEP_USERS, count)]
                _multiply(users.words, some, factors.words[group], tile)
                if has_extra:
                    _multiply(extra_users.words, some, extra.words[group], extra_tile)
                for row in range(len(some)):
                    user = np.uint32(some[row])
                    heap, weight = heaps[user], queries.bias_weights[user]
                    unit, error, later = _bounds(users.longest[user], factors, group)
                    rough = add_scaled(zero(_LANES), weight, load(bias.values, group, _LANES))
                    rough = add_scaled(rough, unit, load(tile, row, _LANES))
                    error += weight * bias.error
                    later += weight * (bias.highest_after[group] + bias.error)
                    if has_extra:
                        unit, more_error, more = _bounds(extra_users.longest[user], extra, group)
                        rough = add_scaled(rough, unit, load(extra_tile, row, _LANES))
                        error, later = error + more_error, later + more
                    nominees = lanes_reaching(rough, worst_score(heap) - error)
                    while nominees:
                        place = np.uint64(group * _GROUP_SIZE) + trailing_zeros(nominees)
                        score = exact_score(queries, user, candidates, extra_factors, place)
                        offer(heap, score, candidates, place, excluded, user)
                        # Each item that enters the list may rule out some of the others.
                        nominees &= nominees - np.uint64(1)
                        nominees &= lanes_reaching(rough, worst_score(heap) - error)
                    batch[kept] = user
                    kept += later >= worst_score(heap)
            met, count, group = met + count, kept, group + 1
    return met


@inlined
def highest_product(length: Any, items: Packed, place: int) -> Any:
    """For a user of this length, a bound on the product with the item at this place."""
    return length * items.longest[np.uint64(place) // np.uint64(_GROUP_SIZE)] * (_ONE + items.error)


@inlined
def _bounds(length: Any, items: Packed, group: int) -> tuple[Any, Any, Any]:
    """For a user of this length: the unit and the error of this group's rough products, and, by
    Cauchy-Schwarz, the highest product with any later item."""
    most = length * items.longest[group]
    later = length * items.longest_after[group] * (_ONE + items.error)
    return most * _UNIT, most * items.error, later


_add_products: Any = add_pair_products if PAIR_LANES else add_scaled


@inlined
def _multiply(users: np.ndarray, some: np.ndarray, group: np.ndarray, tile: np.ndarray) -> None:
    """tile = up to six packed users · a group of items."""
    last = len(some) - 1
    u0, u1, u2 = users[some[0]], users[some[min(1, last)]], users[some[min(2, last)]]
    u3, u4, u5 = users[some[min(3, last)]], users[some[min(4, last)]], users[some[last]]
    s0 = s1 = s2 = s3 = s4 = s5 = zero(_LANES)
    if last == 0:  # One user alone is what a server asks for.
        for word in range(np.uint64(len(group))):
            s0 = _add_products(s0, u0[word, 0], load(group, word, _LANES))
    else:
        for word in range(np.uint64(len(group))):
            items = load(group, word, _LANES)
            s0, s1 = _add_products(s0, u0[word, 0], items), _add_products(s1, u1[word, 0], items)
            s2, s3 = _add_products(s2, u2[word, 0], items), _add_products(s3, u3[word, 0], items)
            s4, s5 = _add_products(s4, u4[word, 0], items), _add_products(s5, u5[word, 0], items)
    for row, sums in enumerate((s0, s1, s2, s3, s4, s5)):
        store(tile, row, integers_as_floats(sums) if PAIR_LANES else sums)
