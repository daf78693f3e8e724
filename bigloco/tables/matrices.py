"""Matrices as batches of cells. The ids are the row and column numbers, from 0."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from bigloco.errors import BiglocoError, InputError
from bigloco.tables.cells import TEXT, as_arrow, texts
from bigloco.tables.parts import Cells, File, Report
from bigloco.tables.streams import unreadable

_BATCH_ENTRIES = 1 << 18
#: A block's first row and first column, and its entries as a scipy COO array.
Blocks = Iterator[tuple[int, int, Any]]


def is_matrix(data: Any) -> bool:
    package = type(data).__module__.partition(".")[0]
    return (
        package in ("numpy", "scipy", "sparse", "zarr")
        or (package == "dask" and hasattr(data, "chunks"))
        or (package == "anndata" and hasattr(data, "group"))
    )


def matrix_blocks(matrix: Any) -> Blocks:
    """Any kind of matrix, one block at a time."""
    import scipy.sparse

    package = type(matrix).__module__.partition(".")[0]
    if package == "anndata" or (package == "zarr" and not hasattr(matrix, "ndim")):
        yield from _group_blocks(getattr(matrix, "group", matrix))
    elif getattr(matrix, "ndim", 0) != 2:
        shape = getattr(matrix, "shape", ())
        raise InputError(f"Expected a matrix, but found the shape {shape}.")
    elif package == "dask":
        if np.isnan(matrix.shape).any():
            raise InputError("The dask array's chunks have no sizes. Call compute_chunk_sizes().")
        tops, lefts = (np.cumsum([0, *chunks]) for chunks in matrix.chunks)
        for down, across in np.ndindex(matrix.numblocks):
            for top, left, block in matrix_blocks(matrix.blocks[down, across].compute()):
                yield int(tops[down]) + top, int(lefts[across]) + left, block
    elif package == "zarr":
        # Whole chunks, so that none is unpacked twice.
        (rows, columns), (height, width) = matrix.shape, matrix.chunks
        width *= max(min(_BATCH_ENTRIES // (height * width), -(-columns // width)), 1)
        height *= max(_BATCH_ENTRIES // (height * width), 1)
        for top, left in product(range(0, rows, height), range(0, columns, width)):
            for down, _, block in matrix_blocks(matrix[top : top + height, left : left + width]):
                yield top + down, left, block
    elif isinstance(matrix, np.ndarray) and len(matrix) > 1 and matrix.size > _BATCH_ENTRIES:
        step = max(_BATCH_ENTRIES // matrix.shape[1], 1)
        for top in range(0, len(matrix), step):
            for _, _, block in matrix_blocks(matrix[top : top + step]):
                yield top, 0, block
    else:
        if hasattr(matrix, "to_scipy_sparse"):
            if matrix.fill_value:
                raise InputError(f"A sparse array's fill value must be 0, not {matrix.fill_value}.")
            matrix = matrix.asformat("coo").to_scipy_sparse()
        try:
            wider = matrix.astype(np.float32) if matrix.dtype == np.float16 else matrix
            yield 0, 0, scipy.sparse.coo_array(wider)
        except (ValueError, TypeError):
            raise InputError(f"A matrix must hold numbers, not {matrix.dtype}.") from None


def _shape(matrix: Any) -> tuple[int, ...]:
    if hasattr(matrix, "shape"):
        return tuple(matrix.shape)
    return _shape(matrix["X"]) if "X" in matrix else tuple(matrix.attrs["shape"])


def _group_blocks(group: Any) -> Blocks:
    """anndata's CSR or CSC group, or the X of a whole AnnData."""
    import scipy.sparse

    layout = group.attrs.get("encoding-type")
    if layout == "anndata" and "X" in group:
        yield from matrix_blocks(group["X"])
        return
    if layout not in ("csr_matrix", "csc_matrix"):
        raise InputError(
            f"This zarr group is not a matrix. It holds {', '.join(sorted(group)) or 'nothing'}. "
            "Name an array or a CSR or CSC group inside it, as in mine.zarr/X."
        )
    indptr, indices, data = (group[name] for name in ("indptr", "indices", "data"))
    shape, by_row = tuple(group.attrs["shape"]), layout == "csr_matrix"
    step, done = max(_BATCH_ENTRIES, *getattr(indices, "chunks", None) or [0]), 0
    for first in range(0, indptr.shape[0] - 1, _BATCH_ENTRIES):
        bounds = indptr[first : first + _BATCH_ENTRIES + 1].astype(np.int64)
        if bounds[0] != done or (np.diff(bounds) < 0).any():
            raise ValueError("its indptr does not rise")
        for start in range(done, bounds[-1], step):
            done = min(start + step, bounds[-1])
            lines = first + np.searchsorted(bounds, np.arange(start, done), "right") - 1
            places = (lines, indices[start:done]) if by_row else (indices[start:done], lines)
            yield 0, 0, scipy.sparse.coo_array((data[start:done].astype(float), places), shape)
    if done != indices.shape[0]:
        raise ValueError("its indptr does not end where its indices do")


def open_matrix(
    load: Callable[[], AbstractContextManager[Any]], label: str, portable: bool = False
) -> File:
    return File(label, None, [texts([])] * 3, [_Part(load, label, portable)], is_matrix=True)


@dataclass(frozen=True)
class _Part:
    load: Callable[[], AbstractContextManager[Any]]
    label: str
    portable: bool
    size: int = 0

    def cells(self, wanted: Mapping[int, str], report: Report) -> Iterator[Cells]:
        """Asked for the role "unpaired", it ends with the rows that hold no entry."""
        try:
            with self.load() as matrix:
                seen = None
                for top, left, block in matrix_blocks(matrix):
                    seen = np.zeros(_shape(matrix)[0], bool) if seen is None else seen
                    for cells, rows in _entries(block, top, left, wanted.get(2)):
                        seen[rows] = True
                        report.counts["valued"] |= 2 in cells.columns
                        yield cells
                if "unpaired" in wanted.values():
                    yield from _empty_rows(
                        np.zeros(_shape(matrix)[0], bool) if seen is None else seen
                    )
        except BiglocoError:
            raise
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise unreadable(self.label, error) from None


def _cells(columns: dict[int, pa.Array], rows: np.ndarray) -> Cells:
    return Cells({0: as_arrow(rows), **columns}, len(rows), lambda row: (int(rows[row]), None))


def _entries(
    block: Any, top: int, left: int, role: str | None
) -> Iterator[tuple[Cells, np.ndarray]]:
    valued = role == "rating" or (role and ((block.data != 0) & (block.data != 1)).any())
    for start in range(0, block.nnz, _BATCH_ENTRIES):
        which = start + np.flatnonzero(block.data[start : start + _BATCH_ENTRIES])
        rows = block.row[which].astype(np.int64) + top
        columns = {1: as_arrow(block.col[which].astype(np.int64) + left)}
        if valued:
            columns[2] = as_arrow(block.data[which].astype(np.float64))
        yield _cells(columns, rows), rows


def _empty_rows(seen: np.ndarray) -> Iterator[Cells]:
    for start in range(0, len(seen), _BATCH_ENTRIES):
        rows = start + np.flatnonzero(~seen[start : start + _BATCH_ENTRIES])
        yield _cells({1: pa.nulls(len(rows), pa.large_list(TEXT))}, rows)
