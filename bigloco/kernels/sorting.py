"""The steps of sorting and merging sparse entries. Their callers check every index."""

from typing import Any, NamedTuple

import numpy as np

from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.vectors import prefetch

_AHEAD = 64


@kernel
def tally(keys: np.ndarray, counts: np.ndarray) -> None:
    for key in keys:
        counts[np.uint32(key)] += 1


@kernel
def claim_places(keys: np.ndarray, first_key: int, cursors: np.ndarray, out: np.ndarray) -> None:
    """Give each entry the next free place in its key's run, which keeps the sort stable."""
    for i in range(len(keys)):
        prefetch(cursors, keys[min(i + _AHEAD, len(keys) - 1)] - first_key)
        key = np.uint64(keys[i] - first_key)
        out[i] = cursors[key]
        cursors[key] += 1


@kernel
def put(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(places)):
        prefetch(out, places[min(i + _AHEAD, len(places) - 1)])
        out[np.uint64(places[i])] = values[i]


class Ranges(NamedTuple):
    """Ranges of keys between `edges`. A key lies in `guesses[key >> shift]`, or a little later."""

    edges: np.ndarray
    guesses: np.ndarray
    shift: int


@inlined
def _range_of(ranges: Ranges, key: int) -> Any:
    number = np.uint64(ranges.guesses[np.uint64(key >> ranges.shift)])
    while ranges.edges[number + np.uint64(1)] <= key:
        number += np.uint64(1)
    return number


@kernel
def count_by_range(keys: np.ndarray, ranges: Ranges, counts: np.ndarray) -> None:
    for key in keys:
        counts[_range_of(ranges, key)] += 1


@kernel
def group_by_range(
    keys: np.ndarray, ranges: Ranges, cursors: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """Put each value at the next free place of its key's range."""
    for i in range(len(keys)):
        number = _range_of(ranges, keys[i])
        out[np.uint64(cursors[number])] = values[i]
        cursors[number] += 1


@kernel
def pair_keys(
    rows: np.ndarray,
    row_numbers: np.ndarray,
    columns: np.ndarray,
    column_numbers: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Renumber pairs into keys, row << 32 | column. A number of -1 makes the key negative."""
    for i in range(len(keys)):
        row, column = row_numbers[np.uint32(rows[i])], column_numbers[np.uint32(columns[i])]
        keys[i] = np.int64(row) << 32 | np.int64(column)


@kernel
def renumber_rows(keys: np.ndarray, first: int, numbers: np.ndarray) -> None:
    for i in range(len(keys)):
        keys[i] = np.int64(numbers[np.uint64((keys[i] >> 32) - first)]) << 32 | keys[i] & 0xFFFFFFFF


@kernel
def transpose(keys: np.ndarray) -> None:
    for i in range(len(keys)):
        keys[i] = keys[i] << 32 | keys[i] >> 32


@kernel
def count_rows(keys: np.ndarray, first: int, effects: np.ndarray, counts: np.ndarray) -> None:
    """Add each key's effect to its row's count, or 1 if there are no effects."""
    for i in range(len(keys)):
        counts[np.uint64((keys[i] >> 32) - first)] += effects[i] if len(effects) else 1


@kernel
def locate(
    indptr: np.ndarray,
    indices: np.ndarray,
    first_row: int,
    keys: np.ndarray,
    places: np.ndarray,
    found: np.ndarray,
) -> None:
    """Where each key, row << 32 | column, is or would go in rows whose columns ascend."""
    for i in range(len(keys)):
        row, column = (keys[i] >> 32) - first_row, keys[i] & 0xFFFFFFFF
        low, high = indptr[row], indptr[row + 1]
        while low < high:
            middle = (low + high) >> 1
            if indices[middle] < column:
                low = middle + 1
            else:
                high = middle
        places[i] = low
        found[i] = low < indptr[row + 1] and indices[low] == column


@kernel
def splice(
    old: np.ndarray, places: np.ndarray, effects: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """Copy `old`, with a value inserted (effect 1), replaced (0) or deleted (-1) at each place."""
    source, target = 0, 0
    for i in range(len(places) + 1):
        length = (places[i] if i < len(places) else len(old)) - source
        for step in range(np.uint64(length)):
            out[np.uint64(target) + step] = old[np.uint64(source) + step]
        source += length
        target += length
        if i < len(places):
            if effects[i] >= 0:
                out[target] = values[i]
                target += 1
            source += effects[i] <= 0


@kernel
def sum_values(
    bounds: np.ndarray,
    values: np.ndarray,
    implied: np.ndarray,
    sums: np.ndarray,
    still_implied: np.ndarray,
) -> None:
    """Add up each run of values. Implied ones count as a single 1, unless some value is above 0."""
    for run in range(len(bounds) - 1):
        gains, losses, rounded, some_implied = 0.0, 0.0, 0.0, False
        for i in range(bounds[run], bounds[run + 1]):
            if len(implied) and implied[i]:
                some_implied = True
                continue
            value = np.float64(values[i])
            gains += max(value, 0.0)
            losses += max(-value, 0.0)
            rounded += abs(value) * (value != np.floor(value))
        total = (1.0 if some_implied and gains == 0 else gains) - losses
        # As float32, 0.1 + 0.2 - 0.3 is not quite 0.
        sums[run] = total if abs(total) > 1e-6 * rounded else 0.0
        still_implied[run] = some_implied and gains == 0 and losses == 0


@kernel
def find_members(bits: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> None:
    """Whether each number's bit is set. The last byte is 0, and stands for all later ones."""
    for i in range(len(numbers)):
        byte = min(np.uint64(numbers[i] >> 3), np.uint64(len(bits) - 1))
        out[i] = bits[byte] >> (numbers[i] & 7) & 1


@kernel
def close_gaps(bits: np.ndarray, before: np.ndarray, numbers: np.ndarray) -> None:
    """Lower each number by the set bits below it, of which `before` counts those of whole bytes."""
    for i in range(len(numbers)):
        byte = min(np.uint64(numbers[i] >> 3), np.uint64(len(bits) - 1))
        lower, gaps = bits[byte] & ((1 << (numbers[i] & 7)) - 1), before[byte]
        while lower:
            lower &= lower - 1
            gaps += 1
        numbers[i] -= gaps
