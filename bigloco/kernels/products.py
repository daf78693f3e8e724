"""Sparse rows times dense slabs."""

from typing import Any

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.vectors import LANE, add_scaled, load, prefetch_row, store, zero

_AHEAD = np.uint64(96)  # entries between a prefetch and its use
_RUN = np.uint64(1024)  # a long row is summed in runs, so that float32 rounding does not build up
_ONE = np.float32(1)


@inlined
def value_at(values: np.ndarray, index: int) -> Any:
    return values[index] if len(values) else _ONE


@inlined
def _sum_rows(block: Block, row: int, slab: np.ndarray, lanes: Any) -> Any:
    indptr, indices, values = block
    last = np.uint64(len(indices) - 1)
    total = zero(lanes)
    start, end = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
    while start < end:
        run, stop = zero(lanes), min(start + _RUN, end)
        for entry in range(start, stop):
            prefetch_row(slab, indices[min(entry + _AHEAD, last)], lanes)
            run = add_scaled(run, value_at(values, entry), load(slab, indices[entry], lanes))
        total, start = add_scaled(total, _ONE, run), stop
    return total


@kernel
def gather(block: Block, scale: np.ndarray, slab: np.ndarray, out: np.ndarray, lanes: Any) -> None:
    """out = diag(scale) · block · slab."""
    for row in range(len(block.indptr) - 1):
        total, weight = zero(lanes), value_at(scale, row)
        if weight != 0:
            total = add_scaled(total, weight, _sum_rows(block, row, slab, lanes))
        store(out, row, total)


@kernel
def gather_scatter(
    left: Block, scale: np.ndarray, right: Block, slab: np.ndarray, out: np.ndarray, lanes: Any
) -> None:
    """out += leftᵀ · diag(scale) · right · slab, with one read of each row."""
    indptr, indices, values = left
    last = np.uint64(len(indices) - 1)
    for row in range(len(indptr) - 1):
        weight = value_at(scale, row)
        if weight == 0:
            continue
        total = add_scaled(zero(lanes), weight, _sum_rows(right, row, slab, lanes))
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            prefetch_row(out, indices[min(entry + _AHEAD, last)], lanes)
            target = indices[entry]
            store(out, target, add_scaled(load(out, target, lanes), value_at(values, entry), total))


@kernel
def copy_columns(source: np.ndarray, first: int, target: np.ndarray, place: int) -> None:
    """Copy as many columns as both have, from column `first` on, to column `place` on."""
    count = min(source.shape[1] - first, target.shape[1] - place)
    whole = count // LANE * LANE
    for row in range(len(source)):
        left, right = source[row, first:], target[row, place:]
        for lane in range(whole // LANE):
            store(right, lane, load(left, lane, (0,)))
        for column in range(whole, count):
            right[column] = left[column]


@kernel
def row_sums(block: Block, power: int, weights: np.ndarray, out: np.ndarray) -> None:
    """out[row] = Σ value^power · weights[column], for a power of 0, 1 or 2."""
    indptr, indices, values = block
    for row in range(len(indptr) - 1):
        total = 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total += _raised(values, entry, power) * weights[np.uint32(indices[entry])]
        out[row] = total


@kernel
def column_sums(block: Block, power: int, weights: np.ndarray, out: np.ndarray) -> None:
    """out[column] += Σ value^power · weights[row], for a power of 0, 1 or 2."""
    indptr, indices, values = block
    for row in range(len(indptr) - 1):
        weight = np.float64(weights[row])
        if weight != 0:
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                out[np.uint32(indices[entry])] += _raised(values, entry, power) * weight


@inlined
def _raised(values: np.ndarray, entry: int, power: int) -> Any:
    value = value_at(values, entry) if power else _ONE
    return value * value if power == 2 else value


@inlined
def mix(word: Any) -> Any:
    """The SplitMix64 finaliser: every bit of a uint64 affects every bit of the result."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def fill_noise(out: np.ndarray, first_row: int, seed: int) -> None:
    """Uniform noise in [-1, 1) that depends on the row, column and seed alone, not on tiling."""
    salt = mix(np.uint64(seed) + np.uint64(1))
    for row in range(out.shape[0]):
        base = mix(np.uint64(first_row + row) ^ salt)
        for column in range(out.shape[1]):
            out[row, column] = np.int32(mix(base + np.uint64(column))) * np.float32(2.0**-31)


@kernel
def pair_buckets(
    users: np.ndarray, items: np.ndarray, seed: int, buckets: int, out: np.ndarray
) -> None:
    """Deal each (user, item) pair into one of `buckets`, at random but repeatably."""
    salt = mix(np.uint64(seed) + np.uint64(1))
    for entry in range(len(users)):
        pair = np.uint64(users[entry]) << np.uint64(32) | np.uint64(items[entry])
        out[entry] = mix(pair ^ salt) % np.uint64(buckets)
