"""Zarr arrays that are chunked along their first axis, written once and never changed."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from zarr import AsyncArray
from zarr.api.asynchronous import create_array
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import MemoryStore, StorePath

from bigloco.runtime import requests
from bigloco.runtime.location import Location
from bigloco.store import chunks
from bigloco.store.chunks import CheckedStore, complete

CHUNK_BYTES = 2 << 20
#: How many chunks a writer may have on their way to a bucket.
_UPLOADS = 4
_CONFIG: Any = {"order": "C", "write_empty_chunks": True}


@lru_cache(1024)
def _metadata(shape: tuple[int, ...], dtype: str, chunk_rows: int, fill_value: int) -> Any:
    # Dense factors are noise to a compressor.
    blosc = [BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")] if len(shape) == 1 else []
    blank = create_array(
        MemoryStore(),
        shape=shape,
        dtype=dtype,
        chunks=tuple(max(length, 1) for length in (chunk_rows, *shape[1:])),
        compressors=[*blosc, Crc32cCodec()],
        fill_value=fill_value,
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    return complete(blank).metadata


@dataclass(frozen=True)
class Array:
    """A handle on an array. It is small enough to send with a task."""

    location: Location
    shape: tuple[int, ...]
    dtype: str
    chunk_rows: int
    checksums: tuple[int, ...] = ()

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize

    def metadata(self, fill_value: int = 0) -> Any:
        """Zarr's description of the array. It follows from the manifest, with no request."""
        return _metadata(self.shape, self.dtype, self.chunk_rows, fill_value)

    def is_described_by(self, stored: Any) -> bool:
        return bool(AsyncArray(stored, StorePath(MemoryStore())).metadata == self.metadata())

    def _opened(self, store: CheckedStore) -> AsyncArray[Any]:
        return AsyncArray(self.metadata(), StorePath(store, store.path), _CONFIG)

    def chunk_location(self, number: int) -> Location:
        return self.location / (f"c.{number}" + ".0" * (len(self.shape) - 1))

    def chunk_locations(self) -> list[Location]:
        return [self.chunk_location(number) for number in range(len(self.checksums))]

    def encoded_chunk(self, number: int) -> bytes:
        """A chunk as stored, after checking it."""
        location = self.chunk_location(number)
        try:
            stored = location.read()
        except FileNotFoundError:
            raise chunks.lost(location) from None
        chunks.check(location, np.frombuffer(stored, np.uint8), self.checksums[number])
        return stored

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Rows `start` to `stop`. From a bucket, up to ten chunks are fetched at once."""
        stop = len(self) if stop is None else stop
        if stop <= start or not self.nbytes:
            return np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
        array = self._opened(CheckedStore(self.location, {"": self.checksums}))
        return np.asarray(complete(array.getitem(slice(start, stop))))

    def write_chunk(self, number: int, rows: np.ndarray) -> int:
        """Store one whole chunk, or the last part of one, and return its checksum.

        If the chunk exists, it stays, and the checksum is its own.
        """
        if len(rows) < self.chunk_rows:  # Or zarr would first read the chunk, to fill it up.
            whole = np.zeros((self.chunk_rows, *self.shape[1:]), self.dtype)
            whole[: len(rows)], rows = rows, whole
        # A chunk's bytes do not depend on the array's length, which may not be known yet.
        endless = replace(self, shape=(self.chunk_rows << 32, *self.shape[1:]))
        store, first = CheckedStore(self.location, {}), number * self.chunk_rows
        rows = np.ascontiguousarray(rows, self.dtype)
        complete(endless._opened(store).setitem(slice(first, first + len(rows)), rows))
        return store.written


class ArrayWriter:
    """Writes an array of unknown length from start to end."""

    def __init__(self, location: Location, dtype: Any, row_shape: tuple[int, ...] = ()) -> None:
        row_bytes = max(int(np.prod(row_shape)), 1) * np.dtype(dtype).itemsize
        chunk_rows = max(CHUNK_BYTES // row_bytes, 1)
        self._array = Array(location, (0, *row_shape), np.dtype(dtype).name, chunk_rows)
        self._pending = np.empty((0, *row_shape), dtype)
        self._checksums: list[int] = []
        self._uploads: list[Future[int]] = []
        self.rows = 0

    def append(self, rows: np.ndarray) -> None:
        self.rows += len(rows)
        for chunk in self._whole_chunks(rows):
            self._write(self._array, chunk)
            self._await_uploads(_UPLOADS)

    def _write(self, array: Array, rows: np.ndarray) -> None:
        number = len(self._checksums) + len(self._uploads)
        if array.location.remote:
            self._uploads.append(requests.submit(partial(array.write_chunk, number, rows.copy())))
        else:
            self._checksums.append(array.write_chunk(number, rows))

    def _await_uploads(self, most_left: int) -> None:
        while len(self._uploads) > most_left:
            self._checksums.append(self._uploads.pop(0).result())

    def _whole_chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        step = self._array.chunk_rows
        while len(self._pending) + len(rows) >= step:
            head, rows = np.split(rows, [step - len(self._pending)])
            yield np.concatenate([self._pending, head]) if len(self._pending) else head
            self._pending = self._pending[:0]
        self._pending = np.concatenate([self._pending, rows])

    def close(self) -> Array:
        blank = self._array
        chunk_rows = max(min(blank.chunk_rows, self.rows), 1)
        array = replace(blank, shape=(self.rows, *blank.shape[1:]), chunk_rows=chunk_rows)
        if self._pending.size:
            self._write(array, self._pending)
        self._await_uploads(0)
        return replace(array, checksums=tuple(self._checksums))


def write_array(location: Location, values: np.ndarray) -> Array:
    writer = ArrayWriter(location, values.dtype, values.shape[1:])
    writer.append(values)
    return writer.close()
