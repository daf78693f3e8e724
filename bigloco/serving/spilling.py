"""Pairs in any order, written to scratch as a matrix with a row for each user."""

from collections.abc import Iterable, Iterator

import numpy as np

from bigloco.ingestion.pairs import Pairs
from bigloco.ingestion.sorting import Rows
from bigloco.store.matrix import Matrix, MatrixWriter

_ROWS_AT_ONCE = 1 << 19


def spill(pairs: Pairs, places: np.ndarray, columns: int, *, latest_wins: bool = False) -> Matrix:
    """The matrix in which the pairs' row r is row places[r]. A row placed at -1 must be empty.

    Memory goes by the pairs' rows, however many rows lie between their places.
    """
    order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
    unmoved = len(order) == len(places) and bool((np.diff(order) > 0).all())
    fields = [name for name in pairs.fields if name in ("indices", "data")]
    writer = MatrixWriter(pairs.runtime.new_folder(), columns, fields)
    rows = pairs.by_user(len(places), columns, None if unmoved else order, latest_wins)
    for indptr, values in _spread(rows, places[order]):
        writer.append(indptr, values)
    return writer.close()


def _spread(pieces: Iterable[Rows], places: np.ndarray) -> Iterator[Rows]:
    """Consecutive rows moved to ascending `places`, with empty rows between them."""
    written = 0
    for indptr, fields in pieces:
        mine, places = np.split(places, [len(indptr) - 1])
        end = int(mine.max(initial=written - 1)) + 1
        for low in range(written, end, _ROWS_AT_ONCE):
            rows = np.arange(low, min(low + _ROWS_AT_ONCE, end) + 1, dtype=mine.dtype)
            bounds = indptr[np.searchsorted(mine, rows)]
            entries = slice(bounds[0], bounds[-1])
            yield bounds - bounds[0], {name: array[entries] for name, array in fields.items()}
        written = end
