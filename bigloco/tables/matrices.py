"""Matrices as batches of cells. The ids are the row and column numbers, from 0."""

import gzip
import io
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from bigloco.errors import InputError
from bigloco.runtime.location import Location
from bigloco.tables.cells import Cells, as_arrow
from bigloco.tables.schema import Schema
from bigloco.tables.streams import suffix_of, unreadable

MATRIX_SUFFIXES = (".npz", ".mtx", ".mm", ".mat")
_BATCH_ENTRIES = 1 << 18
#: A matrix is held as stored, and again as coordinates or while it is unpacked.
_COPIES = 3
_MAT_HEADER_BYTES, _MAT_COMPRESSED = 128, 15


def is_matrix(data: Any) -> bool:
    package = type(data).__module__.partition(".")[0]
    return package in ("numpy", "scipy", "sparse") or (
        package == "dask" and hasattr(data, "chunks")
    )


def load_matrix(
    file: Location, label: str, variable: str | None, reserve: Callable[[int, str], None]
) -> Any:
    """Load a whole matrix file, which none of these formats can stream, if `reserve` allows."""
    import scipy.io

    suffix = suffix_of(label)
    try:
        with file.open() as stream:
            reserve(_COPIES * _stored_bytes(stream, label), f"Loading {label}")
        with file.open() as stream:
            if suffix in (".mtx", ".mm"):
                return scipy.io.mmread(_Lines(_unzipped(stream, label)))
            named = _load_npz(stream) if suffix == ".npz" else scipy.io.loadmat(stream)
    except NotImplementedError:
        raise InputError(f"{label} is a MATLAB 7.3 file. Save it with -v7.") from None
    except (
        OSError, ValueError, EOFError, KeyError, IndexError, TypeError,
        struct.error, zlib.error, zipfile.BadZipFile, scipy.io.matlab.MatReadError,
    ) as error:  # fmt: skip
        raise unreadable(label, error) from None
    names = [name for name, value in named.items() if getattr(value, "ndim", 0) == 2]
    if variable in names or (variable is None and len(names) == 1):
        return named[variable or names[0]]
    raise InputError(
        f"{label} holds the matrices {', '.join(names) or '(none)'}. Name one as {label}:NAME."
    )


class _Lines:
    """A stream that cannot seek and ends in a line break. Others can crash scipy's parser."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._end = stream, io.BytesIO(b"\n")

    def read(self, size: int = -1) -> bytes:
        return self._stream.read(size) or self._end.read(size)


def _unzipped(stream: IO[bytes], label: str) -> Any:
    return gzip.open(stream) if label.endswith(".gz") else stream


def _stored_bytes(stream: IO[bytes], label: str) -> int:
    """The size of a file's arrays once unpacked, from its headers alone."""
    import scipy.io

    if suffix_of(label) == ".npz":
        return sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
    if suffix_of(label) != ".mat":
        _, _, entries, layout, _, symmetry = scipy.io.mminfo(_Lines(_unzipped(stream, label)))
        return entries * (8 if layout == "array" else 16) * (1 if symmetry == "general" else 2)
    header, total = stream.read(_MAT_HEADER_BYTES), 0
    if scipy.io.matlab.matfile_version(stream)[0] != 1:
        return stream.seek(0, 2)
    # Each variable starts with its type and size; a compressed one has those again inside.
    tag, at = struct.Struct("<II" if header.endswith(b"IM") else ">II"), _MAT_HEADER_BYTES
    while stream.seek(at) and (start := stream.read(4096)):
        kind, size = tag.unpack_from(start)
        at += tag.size + size
        if kind == _MAT_COMPRESSED:
            _, size = tag.unpack(zlib.decompressobj().decompress(start[tag.size :], tag.size))
        total += size
    return total


def _load_npz(stream: IO[bytes]) -> dict[str, Any]:
    import scipy.sparse

    named = np.load(stream, allow_pickle=False)
    if "format" not in named.files:
        return dict(named)
    stream.seek(0)
    return {"matrix": scipy.sparse.load_npz(stream)}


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
    elif isinstance(matrix, np.ndarray) and len(matrix) > 1 and matrix.size > _BATCH_ENTRIES:
        step = max(_BATCH_ENTRIES // matrix.shape[1], 1)
        for top in range(0, len(matrix), step):
            for _, _, block in matrix_blocks(matrix[top : top + step]):
                yield top, 0, block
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
            value in schema.optional and ((block.data != 0) & (block.data != 1)).any()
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
