"""Matrices as batches of cells. The ids are the row and column numbers, from 0."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from bigloco.errors import InputError
from bigloco.runtime.location import Location
from bigloco.tables.cells import Cells, as_arrow
from bigloco.tables.schema import Schema
from bigloco.tables.streams import suffix_of, unreadable

MATRIX_SUFFIXES = (".npz", ".mtx", ".mm", ".mat")
_BATCH_ENTRIES = 1 << 18


def is_matrix(data: Any) -> bool:
    package = type(data).__module__.partition(".")[0]
    return package in ("numpy", "scipy", "sparse") or (
        package == "dask" and hasattr(data, "chunks")
    )


def load_matrix(file: Location, label: str, variable: str | None) -> Any:
    """Load a whole matrix file, which none of these formats can stream."""
    import scipy.io

    try:
        with file.open() as stream:
            if suffix_of(label) in (".mtx", ".mm"):
                return scipy.io.mmread(gzip.open(stream) if label.endswith(".gz") else stream)
            named = _load_npz(stream) if suffix_of(label) == ".npz" else scipy.io.loadmat(stream)
    except NotImplementedError:
        raise InputError(f"{label} is a MATLAB 7.3 file. Save it with -v7.") from None
    except (
        OSError, ValueError, EOFError, KeyError, IndexError, TypeError,
        zlib.error, zipfile.BadZipFile, scipy.io.matlab.MatReadError,
    ) as error:  # fmt: skip
        raise unreadable(label, error) from None
    names = [name for name, value in named.items() if getattr(value, "ndim", 0) == 2]
    if variable in names or (variable is None and len(names) == 1):
        return named[variable or names[0]]
    raise InputError(
        f"{label} holds the matrices {', '.join(names) or '(none)'}. Name one as {label}:NAME."
    )


def _load_npz(stream: IO[bytes]) -> dict[str, Any]:
    import scipy.sparse

    named = dict(np.load(stream, allow_pickle=False))
    stream.seek(0)
    return {"matrix": scipy.sparse.load_npz(stream)} if "format" in named else named


def matrix_blocks(matrix: Any) -> Iterator[tuple[int, int, Any]]:
    """Any kind of matrix as (first row, first column, scipy COO block), one block at a time."""
    import scipy.sparse

    if getattr(matrix, "ndim", 0) != 2:
        raise InputError(f"Expected a matrix, but found the shape {np.shape(matrix)}.")
    if type(matrix).__module__.startswith("dask"):
        tops, lefts = (np.cumsum([0, *chunks]) for chunks in matrix.chunks)
        for down, across in np.ndindex(matrix.numblocks):
            for _, _, block in matrix_blocks(matrix.blocks[down, across].compute()):
                yield int(tops[down]), int(lefts[across]), block
    else:
        if hasattr(matrix, "to_scipy_sparse"):
            matrix = matrix.asformat("coo").to_scipy_sparse()
        try:
            yield 0, 0, scipy.sparse.coo_array(matrix)
        except (ValueError, TypeError):
            raise InputError(f"A matrix must hold numbers, not {matrix.dtype}.") from None


def read_matrix(
    matrix: Any, schema: Schema, label: str, summary: dict[str, Any]
) -> Iterator[Cells]:
    if len(schema.required) < 2 or "name" in schema.required:
        raise InputError(f"{schema.option} takes a table, not a matrix.")
    user, thing = schema.required[:2]
    value = "rating" if "rating" in schema.required else "value"
    summary.update(header=None, columns={user: "row", thing: "column"})
    for top, left, block in matrix_blocks(matrix):
        valued = value == "rating" or (
            value in schema.optional and not np.isin(block.data, (0, 1)).all()
        )
        for start in range(0, block.nnz, _BATCH_ENTRIES):
            which = start + np.flatnonzero(block.data[start : start + _BATCH_ENTRIES])
            rows = block.row[which].astype(np.int64) + top
            columns = {
                user: as_arrow(rows),
                thing: as_arrow(block.col[which].astype(np.int64) + left),
            }
            if valued:
                summary["columns"][value] = "entry"
                columns[value] = as_arrow(block.data[which].astype(np.float64))
            yield Cells(label, columns, dict.fromkeys(columns), rows)
