"""Matrix files, none of which can be read in pieces."""

import gzip
import io
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from bigloco.errors import InputError
from bigloco.runtime.location import Location
from bigloco.tables.streams import suffix_of, unreadable

MATRIX_SUFFIXES = (".npz", ".mtx", ".mm", ".mat")
#: A matrix is held as stored, and again as coordinates or while it is unpacked.
_COPIES = 3
_MAT_HEADER_BYTES, _MAT_COMPRESSED = 128, 15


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
        return int(entries) * (8 if layout == "array" else 16) * (1 if symmetry == "general" else 2)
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
