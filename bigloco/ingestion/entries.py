"""Sparse entries as a dict of equally long arrays: "key", which is row << 32 | column, and fields.

These functions are the only way into the kernels that they use, and check every index.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bigloco.errors import DamageError
from bigloco.kernels import sorting as kernels
from bigloco.kernels.block import offsets_of
from bigloco.store.matrix import FIELDS, NO_TIME, Fields

_DEFAULTS = {"data": 1, "time": NO_TIME, "revision": 0}
_GUESS_BITS = 12
#: The type of each field.
Types = Mapping[str, Any]


def check_range(numbers: np.ndarray, start: int, stop: int) -> None:
    if len(numbers) and not start <= numbers.min() <= numbers.max() < stop:
        raise IndexError(f"Numbers {numbers.min()} to {numbers.max()} leave {start} to {stop}.")


def keys_of(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The key of each pair. It is negative if either number is."""
    keys = rows.astype(np.int64)
    keys <<= 32
    keys |= columns
    return keys


def renumbered_keys(
    rows: np.ndarray, row_numbers: np.ndarray, columns: np.ndarray, column_numbers: np.ndarray
) -> np.ndarray:
    """`keys_of(row_numbers[rows], column_numbers[columns])`, with no arrays in between."""
    check_range(rows, 0, len(row_numbers))
    check_range(columns, 0, len(column_numbers))
    assert len(rows) == len(columns)
    keys = np.empty(len(rows), np.int64)
    kernels.pair_keys(rows, row_numbers, columns, column_numbers, keys)
    return keys


def renumber_rows(keys: np.ndarray, first: int, numbers: np.ndarray) -> None:
    """Change each key's row r, in place, to `numbers[r - first]`."""
    check_range(keys, first << 32, (first + len(numbers)) << 32)
    kernels.renumber_rows(keys, first, numbers)


def tally(numbers: np.ndarray, size: int) -> np.ndarray:
    """How often each number below `size` occurs."""
    check_range(numbers, 0, size)
    counts = np.zeros(size, np.int32)
    kernels.tally(numbers, counts)
    return counts


def columns_of(keys: np.ndarray) -> np.ndarray:
    return keys.astype(np.int32)


def row_counts(keys: np.ndarray, first: int, last: int, effects: np.ndarray | None) -> np.ndarray:
    """For rows `first` to `last`, the number of sorted keys in each, or the sum of `effects`."""
    check_range(keys, first << 32, last << 32)
    assert effects is None or len(effects) == len(keys)
    counts = np.zeros(last - first, np.int64)
    kernels.count_rows(keys, first, np.empty(0, np.int8) if effects is None else effects, counts)
    return counts


def taken(entries: Fields, which: np.ndarray) -> Fields:
    if which.dtype == bool and which.all():
        return entries
    return {name: array[which] for name, array in entries.items()}


def filled(entries: Fields, fields: Iterable[str], size: int, types: Types = FIELDS) -> Fields:
    """Just these stored fields of `size` entries, with defaults for those that they lack."""
    defaults = {**_DEFAULTS, "implied": "data" not in entries}
    return {
        name: entries[name].astype(types[name], copy=False)
        if name in entries
        else np.full(size, defaults[name], types[name])
        for name in fields
    }


def joined(batches: Iterable[Fields], size: int) -> Fields:
    """Batches that have the same arrays and `size` entries in all. Holds one batch at a time."""
    out: Fields = {}
    start = 0
    for batch in batches:
        stop = start + len(batch["key"])
        for name, array in batch.items():
            if name not in out:
                out[name] = np.empty(size, array.dtype)
            out[name][start:stop] = array
        start = stop
    assert start == size
    return out


def is_ascending(numbers: np.ndarray) -> bool:
    return bool((numbers[1:] >= numbers[:-1]).all())


def stable_order(numbers: np.ndarray) -> np.ndarray:
    """A stable argsort of int32 numbers, by way of numpy's much faster sort."""
    tagged = keys_of(numbers, np.arange(len(numbers), dtype=np.int32))
    tagged.sort()
    tagged &= 0xFFFFFFFF
    return tagged


def sort(entries: Fields) -> None:
    """Order entries by key, keeping equal keys as they came. The caller must own the arrays."""
    keys = entries["key"]
    if is_ascending(keys):
        return
    if len(entries) == 1:
        keys.sort()
        return
    order = stable_order(columns_of(keys))
    order = order[stable_order((keys >> 32).astype(np.int32)[order])]
    for name, array in entries.items():
        entries[name] = array[order]


def grouped(keys: np.ndarray, edges: np.ndarray, arrays: Fields) -> tuple[Fields, np.ndarray]:
    """Arrays in a stable grouping by their keys' ranges between `edges`, and each group's start."""
    assert edges[0] == 0
    check_range(keys, 0, edges[-1])
    shift = max(int(edges[-1]).bit_length() - min(len(keys).bit_length(), _GUESS_BITS), 0)
    guesses = np.searchsorted(edges, np.arange((edges[-1] >> shift) + 1) << shift, "right") - 1
    ranges, counts = kernels.Ranges(edges, guesses, shift), np.zeros(len(edges) - 1, np.int64)
    kernels.count_by_range(keys, ranges, counts)
    bounds, out = offsets_of(counts), {name: np.empty_like(one) for name, one in arrays.items()}
    for name, array in arrays.items():
        assert len(array) == len(keys)
        kernels.group_by_range(keys, ranges, bounds.copy(), _as_bits(array), _as_bits(out[name]))
    return out, bounds


def grouped_by_rows(entries: Fields, cuts: np.ndarray) -> tuple[Fields, np.ndarray]:
    return grouped(entries["key"], cuts << 32, entries)


def _as_bits(array: np.ndarray) -> np.ndarray:
    """Types of one width share a compiled kernel."""
    return array.view(f"i{array.itemsize}")


def locate(
    indptr: np.ndarray, indices: np.ndarray, first: int, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where each key is or would go in stored rows, which start at `first`; and whether it is."""
    check_range(keys, first << 32, (first + len(indptr) - 1) << 32)
    check_range(indptr, 0, len(indices) + 1)
    places, found = np.empty(len(keys), np.int64), np.empty(len(keys), bool)
    kernels.locate(indptr, indices, first, keys, places, found)
    return places, found


def spliced(indptr: np.ndarray, old: Fields, first: int, changes: Fields, types: Types) -> Fields:
    """Stored fields after sorted changes, whose "effect" is 1 to insert, 0 to replace or -1."""
    effects, size = changes["effect"], len(old["indices"])
    places, found = locate(indptr, old["indices"], first, changes["key"])
    if (found != (effects <= 0)).any() or (np.diff(places) < found[:-1]).any():
        raise DamageError(
            "The two sides of one of the store's matrices disagree. Restore a copy, or ingest "
            "again with --overwrite."
        )
    values = filled({**changes, "indices": columns_of(changes["key"])}, types, len(places), types)
    out = {name: np.empty(size + effects.sum(dtype=np.int64), types[name]) for name in types}
    for name, array in out.items():
        before = filled(old, [name], size, types)[name]
        assert len(before) == size and len(values[name]) == len(places)
        kernels.splice(_as_bits(before), places, effects, _as_bits(values[name]), _as_bits(array))
    return out
