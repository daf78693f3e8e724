"""Top-N for low-rank scores: a rough product nominates items, and only those are scored exactly.

The product runs on packed rows. Where the processor multiplies pairs of 16-bit integers, which is
twice as fast as float32, a packed word holds two rounded values; elsewhere it holds one float.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bigloco.kernels.block import Block
from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.ranking import Candidates, dot, offer, worst_score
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

#: One step multiplies this many users by a chunk of this many items, all in registers.
_USERS, CHUNK_ITEMS = 6, 4 * LANE if PAIR_LANES == LANE else LANE
_LANES = (0,) * (CHUNK_ITEMS // LANE)
_PER_WORD = 2 if PAIR_LANES else 1
#: The length of the longest packed row of a group. Its square fits in an int32.
_FULL = 32_000
#: The packed users that pass over a chunk together should stay in cache.
_BATCH_WORDS = 1 << 15
#: Far above float32's error in a dot product, relative to the vectors' lengths.
_ROUNDING = 2e-5
_ONE = np.float32(1)


class Packed(NamedTuple):
    """Groups of rows, as groups × words × rows, and the longest row of each group."""

    words: np.ndarray
    longest: np.ndarray


class PackedItems(NamedTuple):
    """The items of a candidates, packed in groups of `CHUNK_ITEMS`."""

    packed: Packed
    #: PackedItems × `CHUNK_ITEMS`, with NaN where there is no item.
    bias: np.ndarray
    #: The longest factor and the highest bias after each chunk.
    longest_after: np.ndarray
    highest_after: np.ndarray
    #: The most that a rough score can be off: a share of the two lengths' product, and a constant.
    error_share: np.float32
    bias_error: np.float32

    @staticmethod
    def of(candidates: Candidates, lengths: np.ndarray) -> "PackedItems":
        def after(values: np.ndarray, last: float) -> np.ndarray:
            return np.maximum.accumulate(np.append(values, np.float32(last))[:0:-1])[::-1].copy()

        packed = _pack(candidates.factors, candidates.items, lengths, CHUNK_ITEMS)
        bias = np.pad(
            candidates.bias, (0, -len(candidates.bias) % CHUNK_ITEMS), constant_values=np.nan
        )
        return PackedItems(
            packed,
            bias.reshape(-1, CHUNK_ITEMS),
            after(packed.longest, 0),
            after(_largest_of_groups(candidates.bias, CHUNK_ITEMS), -np.inf),
            # Packing moves each value by at most half a unit, on both sides.
            np.float32(np.sqrt(candidates.factors.shape[1]) / _FULL + _ROUNDING),
            np.float32(_ROUNDING * np.abs(candidates.bias).max(initial=0)),
        )


def lengths_of(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _largest_of_groups(values: np.ndarray, size: int) -> np.ndarray:
    return np.maximum.reduceat(values, np.arange(0, len(values), size))


def _pack(rows: np.ndarray, which: np.ndarray, lengths: np.ndarray, size: int) -> Packed:
    """The rows `which`, whose `lengths` are given, in groups of `size`."""
    # Below this, squares vanish in float32 and a length says nothing.
    longest = np.maximum(_largest_of_groups(lengths, size), np.float32(1e-17))
    depth = -(-rows.shape[1] // _PER_WORD)
    words = aligned_zeros(len(longest) * depth, size).reshape(len(longest), depth, size)
    _fill(rows, which, longest, words.view(np.int16) if PAIR_LANES else words, size)
    return Packed(words, longest)


@kernel
def _fill(
    rows: np.ndarray, which: np.ndarray, longest: np.ndarray, out: np.ndarray, size: int
) -> None:
    for at in range(len(which)):
        row, group = rows[which[at]], out[at // size]
        scale, place = np.float32(_FULL) / longest[at // size], np.uint64(at % size * _PER_WORD)
        for column in range(np.uint64(len(row))):
            word, half = column // np.uint64(_PER_WORD), column % np.uint64(_PER_WORD)
            group[word, place + half] = np.rint(row[column] * scale)


def scan(
    embeddings: np.ndarray,
    candidates: Candidates,
    packed: PackedItems,
    excluded: Block,
    heaps: np.ndarray,
) -> int:
    """Fill each user's heap. Returns how many times a user met a chunk."""
    users = _pack(embeddings, np.arange(len(embeddings), dtype=np.int32), lengths_of(embeddings), 1)
    batch = np.empty(max(_BATCH_WORDS // max(users.words.shape[1], 64), _USERS), np.int32)
    tile = aligned_zeros(_USERS, CHUNK_ITEMS)
    return _scan(embeddings, users, candidates, packed, excluded, heaps, batch, tile)


@kernel
def _scan(
    embeddings: np.ndarray, users: Packed, candidates: Candidates, packed: PackedItems,
    excluded: Block, heaps: np.ndarray, batch: np.ndarray, tile: np.ndarray,
) -> int:  # fmt: skip
    met, rank, share = 0, embeddings.shape[1], packed.error_share
    for start in range(0, len(embeddings), len(batch)):
        count, chunk = min(len(batch), len(embeddings) - start), 0
        for at in range(count):
            batch[at] = start + at
        while count and chunk < len(packed.bias):
            longest, kept = packed.packed.longest[chunk], 0
            # By Cauchy-Schwarz, no later item scores above length × slope + offset.
            slope = packed.longest_after[chunk] * (_ONE + share)
            offset = packed.highest_after[chunk] + packed.bias_error
            for group in range(0, count, _USERS):
                some = batch[group : min(group + _USERS, count)]
                _multiply(users.words, some, packed.packed.words[chunk], tile)
                for row in range(len(some)):
                    user = np.uint32(some[row])
                    length, heap = users.longest[user], heaps[user]
                    unit = length * longest * np.float32(1 / _FULL**2)
                    rough = add_scaled(
                        load(packed.bias, chunk, _LANES), unit, load(tile, row, _LANES)
                    )
                    floor = worst_score(heap) - length * longest * share - packed.bias_error
                    nominees = lanes_reaching(rough, floor)
                    while nominees:
                        place = np.uint64(chunk * CHUNK_ITEMS) + trailing_zeros(nominees)
                        nominees &= nominees - np.uint64(1)
                        exact = dot(
                            embeddings[user], candidates.factors[candidates.items[place]], rank
                        )
                        offer(
                            heap, exact + candidates.bias[place], candidates, place, excluded, user
                        )
                    batch[kept] = user
                    kept += length * slope + offset >= worst_score(heap)
            met, count, chunk = met + count, kept, chunk + 1
    return met


_add_products: Any = add_pair_products if PAIR_LANES else add_scaled


@inlined
def _multiply(users: np.ndarray, some: np.ndarray, chunk: np.ndarray, tile: np.ndarray) -> None:
    """tile = up to six packed users · a chunk."""
    last = len(some) - 1
    u0, u1, u2 = users[some[0]], users[some[min(1, last)]], users[some[min(2, last)]]
    u3, u4, u5 = users[some[min(3, last)]], users[some[min(4, last)]], users[some[last]]
    s0 = s1 = s2 = s3 = s4 = s5 = zero(_LANES)
    for word in range(np.uint64(len(chunk))):
        items = load(chunk, word, _LANES)
        s0, s1 = _add_products(s0, u0[word, 0], items), _add_products(s1, u1[word, 0], items)
        s2, s3 = _add_products(s2, u2[word, 0], items), _add_products(s3, u3[word, 0], items)
        s4, s5 = _add_products(s4, u4[word, 0], items), _add_products(s5, u5[word, 0], items)
    for row, sums in enumerate((s0, s1, s2, s3, s4, s5)):
        store(tile, row, integers_as_floats(sums) if PAIR_LANES else sums)
