"""Groups a stream of sparse entries by row in one process, on disk if they outgrow memory.

Entries travel as a dict of equally long arrays: "row", and the fields of a stored matrix.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from bigloco.ingestion.entries import check_range, filled
from bigloco.kernels import sorting as kernels
from bigloco.kernels.block import offsets_of
from bigloco.runtime.executor import one_ahead
from bigloco.runtime.location import Location
from bigloco.store.matrix import FIELDS, Fields, Matrix, cut_rows

#: Consecutive rows of a matrix: their indptr, from 0, and their entries' fields.
Rows = tuple[np.ndarray, Fields]

PIECE = 1 << 19


class Spool:
    """Batches of arrays, to be read once in order. They move to disk when `room` runs out."""

    def __init__(self, folder: Location, room: Callable[[], float] = lambda: 0) -> None:
        self._folder, self._room = folder, room
        self._stored: list[dict[str, tuple[np.dtype, int]]] = []
        self._held: list[Fields] = []
        self._held_bytes = 0

    def append(self, batch: Fields) -> None:
        self._held.append(batch)
        self._held_bytes += sum(array.nbytes for array in batch.values())
        if self._held_bytes > self._room():
            self.spill()

    def spill(self) -> None:
        for batch in self._held:
            (self._folder / str(len(self._stored))).write(
                *map(np.ascontiguousarray, batch.values())
            )
            self._stored.append(
                {name: (array.dtype, array.nbytes) for name, array in batch.items()}
            )
        self._held, self._held_bytes = [], 0

    def drain(self) -> Iterator[Fields]:
        for number, layout in enumerate(self._stored):
            file = self._folder / str(number)
            raw = np.empty(file.size(), np.uint8)
            file.read_into(raw)
            file.remove()
            parts = np.split(raw, np.cumsum([size for _, size in layout.values()]))
            yield {
                name: part.view(layout[name][0]) for name, part in zip(layout, parts, strict=False)
            }
        self._held.reverse()
        while self._held:
            yield self._held.pop()


class Tally:
    """Counts of numbers whose range is not known in advance."""

    def __init__(self) -> None:
        self._counts = np.zeros(0, np.int64)

    def add(self, numbers: np.ndarray, size: int) -> None:
        if size > len(self._counts):
            self._counts = _lengthened(self._counts, 2 * size)
        check_range(numbers, 0, size)
        kernels.tally(numbers, self._counts)

    def counts(self, size: int) -> np.ndarray:
        return _lengthened(self._counts, size)


def _lengthened(counts: np.ndarray, size: int) -> np.ndarray:
    if size <= len(counts):
        return counts[:size]
    longer = np.zeros(size, counts.dtype)
    longer[: len(counts)] = counts
    return longer


def group_by_row(
    batches: Iterable[Fields], counts: np.ndarray, fields: list[str], room: float, folder: Location
) -> Iterator[Rows]:
    """Every row in order, its entries as they came. `counts` gives each row's length.

    Holds `room` bytes of entries, or one row if that is longer. A field that a batch lacks gets
    its default.
    """
    indptr = offsets_of(counts)
    capacity = max(int(room) // sum(np.dtype(FIELDS[field]).itemsize for field in fields), PIECE)
    complete = one_ahead(
        {"row": one["row"], **filled(one, fields, len(one["row"]))} for one in batches
    )
    if indptr[-1] <= capacity:
        yield from _sort_in_memory(complete, indptr, 0, fields)
        return
    edges = np.searchsorted(indptr, np.arange(capacity, indptr[-1], capacity))
    edges = np.unique([0, *edges, len(counts)])
    bucket_of = np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))
    # Each bucket gathers a few batches before it writes, so that files are not tiny.
    buckets = [Spool(folder / str(n)) for n in range(len(edges) - 1)]
    for batch in one_ahead(_rebatched(complete, min(capacity // 16, PIECE * len(buckets)))):
        keys = bucket_of[batch["row"]]
        bounds = offsets_of(np.bincount(keys, minlength=len(buckets)))
        dealt = {name: np.empty_like(array) for name, array in batch.items()}
        _scatter(batch, keys, 0, bounds[:-1].copy(), dealt)
        for bucket, (start, stop) in zip(buckets, pairwise(bounds), strict=True):
            if stop > start:
                bucket.append({name: array[start:stop] for name, array in dealt.items()})
    for bucket, (first, last) in zip(buckets, pairwise(edges.tolist()), strict=True):
        local = indptr[first : last + 1] - indptr[first]
        yield from _sort_in_memory(one_ahead(bucket.drain()), local, first, fields)


def _rebatched(batches: Iterable[Fields], size: int) -> Iterator[Fields]:
    held: list[Fields] = []
    for batch in batches:
        if held and sum(len(one["row"]) for one in held) >= size:
            yield _joined(held)
            held = []
        held.append(batch)
    if held:
        yield _joined(held)


def _joined(batches: list[Fields]) -> Fields:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _scatter(batch: Fields, keys: np.ndarray, first: int, cursors: np.ndarray, out: Fields) -> None:
    places = np.empty(len(keys), np.int64)
    check_range(keys, first, first + len(cursors))
    kernels.claim_places(keys, first, cursors, places)
    for name, array in out.items():
        check_range(places, 0, len(array))
        kernels.put(batch[name], places, array)


def _sort_in_memory(
    batches: Iterable[Fields], indptr: np.ndarray, first: int, fields: list[str]
) -> Iterator[Rows]:
    out = {field: np.empty(indptr[-1], FIELDS[field]) for field in fields}
    cursors = indptr[:-1].copy()
    for batch in batches:
        _scatter(batch, batch["row"], first, cursors, out)
    del cursors
    for start, stop in pairwise(cut_rows(indptr, PIECE).tolist()):
        entries = slice(indptr[start], indptr[stop])
        # Copies, so that whoever keeps a piece does not keep the whole.
        piece = {field: array[entries].copy() for field, array in out.items()}
        yield indptr[start : stop + 1] - indptr[start], piece


def entries_of(pieces: Iterable[Rows]) -> Iterator[Fields]:
    """Consecutive rows, from row 0, as small batches of entries."""
    first = 0
    for indptr, fields in pieces:
        rows = np.repeat(np.arange(first, first + len(indptr) - 1, dtype=np.int32), np.diff(indptr))
        first += len(indptr) - 1
        for start in range(0, len(rows), PIECE):
            yield {
                name: array[start : start + PIECE]
                for name, array in {"row": rows, **fields}.items()
            }


def stored_entries(matrix: Matrix) -> Iterator[Fields]:
    return entries_of(matrix.read_fields(*span) for span in matrix.spans())
