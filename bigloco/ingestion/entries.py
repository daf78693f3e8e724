"""Sparse entries as a dict of equally long arrays: "key", which is row << 32 | column, and fields.

These functions are the only way into the kernels that they use, and check every index.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from bigloco.errors import DamageError
from bigloco.kernels import sorting as kernels
from bigloco.kernels.block import offsets_of
from bigloco.store.matrix import FIELDS, NO_TIME, Fields

_DEFAULTS = {"data": 1, "time": NO_TIME, "revision": 0}
_GUESS_BITS = 12


def check_range(numbers: np.ndarray, start: int, stop: int) -> None:
    if len(numbers) and not start <= numbers.min() <= numbers.max() < stop:
        raise IndexError(f"Numbers {numbers.min()} to {numbers.max()} leave {start} to {stop}.")


def keys_of(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The key of each pair. It is negative if either number is."""
    keys = rows.astype(np.int64)
    keys <<= 32
    keys |= columns
    return keys


def columns_of(keys: np.ndarray) -> np.ndarray:
    return keys.astype(np.int32)


def row_counts(keys: np.ndarray, first: int, last: int, effects: np.ndarray | None) -> np.ndarray:
    """For rows `first` to `last`, the number of sorted keys in each, or the sum of `effects`."""
    rows = keys >> 32
    rows -= first
    check_range(rows, 0, last - first)
    return np.bincount(rows, effects, last - first).astype(np.int64, copy=False)


def taken(entries: Fields, which: np.ndarray) -> Fields:
    if which.dtype == bool and which.all():
        return entries
    return {name: array[which] for name, array in entries.items()}


def filled(entries: Fields, fields: Iterable[str], size: int) -> Fields:
    """Just these stored fields of `size` entries, with defaults for those that they lack."""
    defaults = {**_DEFAULTS, "implied": "data" not in entries}
    return {
        name: entries[name] if name in entries else np.full(size, defaults[name], FIELDS[name])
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


def places_by_section(keys: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's place in a stable grouping by the ranges of `edges`, and each group's start."""
    assert edges[0] == 0
    check_range(keys, 0, edges[-1])
    shift = max(int(edges[-1]).bit_length() - min(len(keys).bit_length(), _GUESS_BITS), 0)
    guesses = np.searchsorted(edges, np.arange((edges[-1] >> shift) + 1) << shift, "right") - 1
    sections, counts = np.empty(len(keys), np.int32), np.zeros(len(edges) - 1, np.int64)
    kernels.find_sections(keys, edges, guesses, shift, sections, counts)
    bounds, places = offsets_of(counts), np.empty(len(keys), np.int64)
    kernels.claim_places(sections, 0, bounds[:-1].copy(), places)
    return places, bounds


def grouped_by_rows(entries: Fields, cuts: np.ndarray) -> tuple[Fields, np.ndarray]:
    """Entries grouped by the ranges of rows between `cuts`, and where each group starts."""
    places, bounds = places_by_section(entries["key"], cuts << 32)
    return {name: scattered(array, places) for name, array in entries.items()}, bounds


def scattered(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The values, moved to places that `places_by_section` gave."""
    assert len(values) == len(places)
    out = np.empty_like(values)
    kernels.put(_as_bits(values), places, _as_bits(out))
    return out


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


def spliced(
    indptr: np.ndarray, old: Fields, first: int, changes: Fields, names: Sequence[str]
) -> Fields:
    """Stored fields after sorted changes, whose "effect" is 1 to insert, 0 to replace or -1."""
    effects, size = changes["effect"], len(old["indices"])
    places, found = locate(indptr, old["indices"], first, changes["key"])
    if (found != (effects <= 0)).any() or (np.diff(places) < found[:-1]).any():
        raise DamageError(
            "The two sides of one of the store's matrices disagree. Restore a copy, or ingest "
            "again with --overwrite."
        )
    values = {**changes, "indices": columns_of(changes["key"])}
    out = {name: np.empty(size + effects.sum(dtype=np.int64), FIELDS[name]) for name in names}
    for name, array in out.items():
        before = filled(old, [name], size)[name]
        assert len(before) == size and len(values[name]) == len(places)
        kernels.splice(_as_bits(before), places, effects, _as_bits(values[name]), _as_bits(array))
    return out
