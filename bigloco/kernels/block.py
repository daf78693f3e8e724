"""The sparse rows that every kernel reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: Stands for "all ones" wherever a kernel takes values or scales.
ONES = np.empty(0, np.float32)


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Where each run starts, and then the total, given the runs' lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


class Block(NamedTuple):
    """Rows in CSR form: int64 `indptr` from 0, int32 `indices`, float32 `values` or `ONES`."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray = ONES

    @property
    def rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.indptr)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)

    def row_of_entries(self) -> np.ndarray:
        return np.repeat(np.arange(self.rows, dtype=np.int32), self.counts)

    def slice(self, start: int, stop: int) -> "Block":
        indptr = self.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return Block(indptr - indptr[0], self.indices[entries], self.values[entries])

    def take(self, rows: np.ndarray) -> "Block":
        """These rows, in this order."""
        starts = self.indptr[rows]
        counts = self.indptr[rows + 1] - starts
        indptr = offsets_of(counts)
        return self._entries(
            indptr, np.repeat(starts - indptr[:-1], counts) + np.arange(indptr[-1])
        )

    def keep(self, entries: np.ndarray) -> "Block":
        """The same rows, with only the entries where this mask is true."""
        return self._entries(offsets_of(entries)[self.indptr], entries)

    def _entries(self, indptr: np.ndarray, which: np.ndarray) -> "Block":
        return Block(indptr, self.indices[which], self.values[which] if len(self.values) else ONES)

    @staticmethod
    def empty(rows: int) -> "Block":
        return Block(np.zeros(rows + 1, np.int64), np.empty(0, np.int32))

    @staticmethod
    def stack(blocks: Sequence["Block"]) -> "Block":
        if len(blocks) < 2:
            return blocks[0] if blocks else Block.empty(0)
        return Block(
            offsets_of(np.concatenate([block.counts for block in blocks])),
            np.concatenate([block.indices for block in blocks]),
            np.concatenate([block.values for block in blocks]),
        )
