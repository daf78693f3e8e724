"""Sparse matrices in CSR form, read a block of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from bigloco.errors import DamageError
from bigloco.kernels.block import ONES, Block
from bigloco.runtime.location import Location
from bigloco.runtime.shared import Memo
from bigloco.store.arrays import Array, ArrayWriter, write_array
from bigloco.store.snapshot import Snapshot
from bigloco.store.transaction import Transaction

#: A block ends once its entries and rows together reach this number.
BLOCK_SIZE = 1 << 21
#: What an entry can have: its column, then optional value, time, and revision of the store.
#: Revisions may be stored in a narrower type.
FIELDS = {
    "indices": np.int32,
    "data": np.float32,
    "time": np.int64,
    "implied": np.uint8,
    "revision": np.int32,
}

#: The time of an entry that has none. It comes before every real time.
NO_TIME = -(2**63)

Fields = dict[str, np.ndarray]
#: Says which entries to keep, given their rows and a function that reads one of their fields.
EntryFilter = Callable[[np.ndarray, Callable[[str], np.ndarray]], np.ndarray]
#: Given the same, a float32 factor for each entry's value.
EntryWeights = EntryFilter


def cut_rows(indptr: np.ndarray, size: int) -> np.ndarray:
    """Boundaries of runs of rows with about `size` entries and rows each; a row is never cut."""
    rows = len(indptr) - 1
    by_entries = np.searchsorted(indptr, np.arange(size, indptr[-1], size))
    return np.unique(np.concatenate([by_entries, np.arange(0, rows, max(size // 4, 1)), [rows]]))


@dataclass(frozen=True)
class Matrix:
    """A handle on a stored matrix, small enough to send with a task."""

    columns: int
    indptr: Array
    fields: dict[str, Array]
    #: For each block and then the end: its first row, and its first entry.
    marks: np.ndarray
    keep: EntryFilter | None = None
    memo: Memo | None = None
    reweigh: EntryWeights | None = None

    @staticmethod
    def open(snapshot: Snapshot, name: str, columns: int) -> "Matrix":
        fields = {
            field: snapshot.array(f"{name}/{field}")
            for field in FIELDS
            if f"{name}/{field}" in snapshot
        }
        marks = snapshot.array(f"{name}/blocks").read().reshape(-1, 2)
        return Matrix(columns, snapshot.array(f"{name}/indptr"), fields, marks)

    @property
    def rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def entries(self) -> int:
        """Stored entries, before any filter."""
        return len(self.fields["indices"])

    @property
    def valued(self) -> bool:
        return "data" in self.fields or self.reweigh is not None

    @property
    def nbytes(self) -> int:
        """The memory that all its blocks take."""
        return self.indptr.nbytes + self.entries * (8 if self.valued else 4)

    def without_values(self) -> "Matrix":
        fields = {name: array for name, array in self.fields.items() if name != "data"}
        return replace(self, fields=fields)

    def spans(self, start: int = 0, stop: int | None = None) -> list[tuple[int, int]]:
        """Rows `start` to `stop`, cut at the edges of blocks."""
        stop, edges = self.rows if stop is None else stop, self.marks[:, 0]
        inner = edges[(edges > start) & (edges < stop)].tolist()
        return list(pairwise([start, *inner, stop])) if stop > start else []

    def shares(self, count: int) -> list[tuple[int, int]]:
        """Up to `count` ranges of whole blocks, with about equal work."""
        work = self.marks.sum(axis=1)
        nearest = np.abs(work[:, None] - np.linspace(0, work[-1], count + 1)).argmin(axis=0)
        return list(pairwise(np.unique(self.marks[nearest, 0]).tolist()))

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, Block]]:
        """Rows `start` to `stop` as (first row, block). Holds one block at a time."""
        for first, last in self.spans(start, stop):
            if self.memo is None:
                yield first, self._read(first, last)
                continue
            number = np.searchsorted(self.marks[:, 0], first, "right") - 1
            low, high = self.marks[number : number + 2, 0].tolist()
            key = (self.indptr.location, self.keep, self.reweigh, "data" in self.fields, low)
            block = self.memo.get(key, partial(self._read, low, high))
            whole = (first, last) == (low, high)
            yield first, block if whole else block.slice(first - low, last - low)

    def load(self, start: int = 0, stop: int | None = None) -> Block:
        """Rows `start` to `stop` as one block."""
        if self.keep is None and self.reweigh is None and self.memo is None:
            return self._read(start, self.rows if stop is None else stop)
        return Block.stack([block for _, block in self.blocks(start, stop)])

    def take(self, rows: np.ndarray) -> Block:
        """These rows, which must be in ascending order."""
        parts = []
        for start, stop in self.spans():
            wanted = rows[slice(*np.searchsorted(rows, [start, stop]))]
            if len(wanted):
                first = int(wanted[0])
                parts.append(self.load(first, int(wanted[-1]) + 1).take(wanted - first))
        return Block.stack(parts)

    def counts(self) -> np.ndarray:
        """The number of entries in each row."""
        if self.keep is None:
            return np.diff(self.indptr.read())
        return np.concatenate([block.counts for _, block in self.blocks()])

    def read_fields(self, start: int, stop: int) -> tuple[np.ndarray, Fields]:
        """The indptr, from 0, and every stored field of these rows. No filter applies."""
        indptr, read = self.reader(start, stop)
        return indptr, {field: read(field) for field in self.fields}

    def reader(self, start: int, stop: int) -> tuple[np.ndarray, Callable[[str], np.ndarray]]:
        """The indptr of these rows, from 0, and a function that reads one of their fields."""
        indptr = self.indptr.read(start, stop + 1)
        first, last = int(indptr[0]), int(indptr[-1])
        indptr -= first
        return indptr, lambda field: self.fields[field].read(first, last)

    def _read(self, start: int, stop: int) -> Block:
        indptr, read = self.reader(start, stop)
        block = Block(indptr, read("indices"), read("data") if "data" in self.fields else ONES)
        # Kernels do not check bounds.
        if len(block.indices) and block.indices.view(np.uint32).max() >= self.columns:
            raise DamageError(f"{self.fields['indices'].location} holds a column out of range.")
        if self.reweigh:
            factors = self.reweigh(block.row_of_entries() + start, read)
            values = block.values * factors if "data" in self.fields else factors
            block = block._replace(values=values.astype(np.float32, copy=False))
        return block.keep(self.keep(block.row_of_entries() + start, read)) if self.keep else block

    def copy_into(self, writing: Transaction, name: str) -> dict[str, Array]:
        """Write the block list, and return the arrays that the caller must copy."""
        assert self.keep is None and self.reweigh is None
        writing.write(f"{name}/blocks", self.marks.ravel())
        fields: dict[str, Array] = {
            field: self.fields[field] for field in ("indices", "data") if field in self.fields
        }
        return {
            f"{name}/{part}": array for part, array in {**fields, "indptr": self.indptr}.items()
        }


class MatrixWriter:
    """Writes a matrix from its first row to its last."""

    def __init__(self, location: Location, columns: int, fields: list[str]) -> None:
        self._columns = columns
        self._fields = {field: ArrayWriter(location / field, FIELDS[field]) for field in fields}
        self._indptr = ArrayWriter(location / "indptr", np.int64)
        self._indptr.append(np.zeros(1, np.int64))
        self._marks = [(0, 0)]

    def append(self, indptr: np.ndarray, fields: Fields) -> None:
        rows, entries = self._indptr.rows - 1, self._fields["indices"].rows
        for edge in cut_rows(indptr, max(BLOCK_SIZE // 8, 1))[1:].tolist():
            mark = (rows + edge, entries + int(indptr[edge]))
            if sum(mark) - sum(self._marks[-1]) >= BLOCK_SIZE:
                self._marks.append(mark)
        self._indptr.append(indptr[1:] + entries)
        for field, writer in self._fields.items():
            writer.append(fields[field])

    def close(self, writing: Transaction | None = None) -> Matrix:
        """Finish, and make the matrix part of `writing` if it lies in that transaction's folder."""
        fields = {field: writer.close() for field, writer in self._fields.items()}
        indptr = self._indptr.close()
        end = (len(indptr) - 1, len(fields["indices"]))
        marks = np.array(self._marks + [end] * (end != self._marks[-1]), np.int64)
        matrix = Matrix(self._columns, indptr, fields, marks)
        if writing:
            add_matrix(writing, matrix)
        return matrix


def add_matrix(writing: Transaction, matrix: Matrix) -> None:
    """Make a matrix whose arrays lie in a transaction's folder a part of that transaction."""
    location = matrix.indptr.location.parent
    blocks = write_array(location / "blocks", matrix.marks.ravel())
    writing.add(matrix.indptr, blocks, *matrix.fields.values())
    writing.describe_matrix(location, (matrix.rows, matrix.columns))


def write_block(
    location: Location, block: Block, columns: int, writing: Transaction | None = None
) -> Matrix:
    fields = {"indices": block.indices} | ({"data": block.values} if len(block.values) else {})
    writer = MatrixWriter(location, columns, list(fields))
    writer.append(block.indptr, fields)
    return writer.close(writing)
