"""Zarr v3 arrays, chunked along their first axis, in which every chunk must be accounted for.

Zarr's own reader fills in a lost chunk and accepts one chunk in another's place. Here the manifest
lists each chunk's checksum, and a chunk is decoded straight into its destination.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import blosc

from bigloco.errors import DamageError
from bigloco.runtime.location import Location

CHUNK_BYTES = 2 << 20
_LEVEL = 5

# Tasks already use every core, and blosc's own threads would make its output vary.
blosc.use_threads = False


def checksum(data: Any) -> int:
    return google_crc32c.value(data)


@dataclass(frozen=True)
class Array:
    """A handle on an array that never changes. It is small enough to send with a task."""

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

    @property
    def _chunk_shape(self) -> tuple[int, ...]:
        return (self.chunk_rows, *self.shape[1:])

    @property
    def _compressed(self) -> bool:
        """Dense factors are noise to a compressor."""
        return len(self.shape) == 1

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
            raise DamageError(
                f"The chunk {location} is lost. If a newer version was just published, run the "
                "command again; otherwise restore a copy, or ingest or fit again."
            ) from None
        expected = self.checksums[number]
        intact = stored[-4:] == expected.to_bytes(4, "little")
        if not intact or checksum(np.frombuffer(stored, np.uint8)[:-4]) != expected:
            raise DamageError(
                f"The chunk {location} is cut or altered: its checksum does not match. "
                "Restore a copy, or ingest or fit again."
            )
        return stored

    def _decode(self, number: int, out: np.ndarray) -> None:
        body = memoryview(self.encoded_chunk(number))[:-4]
        if self._compressed:
            blosc.decompress(body, out)
        else:
            out[:] = np.frombuffer(body, self.dtype).reshape(out.shape)

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Rows `start` to `stop`."""
        stop, step = len(self) if stop is None else stop, self.chunk_rows
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for number in range(start // step, -(-stop // step) if out.size else 0):
            first, last = max(start, number * step), min(stop, (number + 1) * step)
            target = out[first - start : last - start]
            if last - first == step:
                self._decode(number, target)
            else:
                whole = np.empty(self._chunk_shape, self.dtype)
                self._decode(number, whole)
                target[:] = whole[first - number * step : last - number * step]
        return out

    def write_chunk(self, number: int, rows: np.ndarray) -> int:
        """Store one whole chunk, or the last part of one, and return its checksum."""
        body: Any = np.ascontiguousarray(rows, self.dtype)
        if len(rows) < self.chunk_rows:
            body = np.zeros(self._chunk_shape, self.dtype)
            body[: len(rows)] = rows
        if self._compressed:
            body = blosc.compress(body, b"lz4", _LEVEL, blosc.SHUFFLE)
        body = np.frombuffer(body, np.uint8)
        total = checksum(body)
        self.chunk_location(number).write(body, total.to_bytes(4, "little"))
        return total

    def zarr_metadata(self, fill_value: int = 0) -> bytes:
        size = np.dtype(self.dtype).itemsize
        settings = {"cname": "lz4", "clevel": _LEVEL, "shuffle": "shuffle", "blocksize": 0}
        codecs: list[Any] = [{"name": "bytes", "configuration": {"endian": "little"}}]
        if self._compressed:
            codecs.append({"name": "blosc", "configuration": {**settings, "typesize": size}})
        chunks = [max(length, 1) for length in self._chunk_shape]
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": fill_value,
            "codecs": [*codecs, {"name": "crc32c"}],
        }
        return json.dumps(metadata).encode()


class ArrayWriter:
    """Writes an array of unknown length from start to end."""

    def __init__(self, location: Location, dtype: Any, row_shape: tuple[int, ...] = ()) -> None:
        row_bytes = max(int(np.prod(row_shape)), 1) * np.dtype(dtype).itemsize
        chunk_rows = max(CHUNK_BYTES // row_bytes, 1)
        self._array = Array(location, (0, *row_shape), np.dtype(dtype).name, chunk_rows)
        self._pending = np.empty((0, *row_shape), dtype)
        self._checksums: list[int] = []
        self.rows = 0

    def append(self, rows: np.ndarray) -> None:
        self.rows += len(rows)
        for chunk in self._whole_chunks(rows):
            self._checksums.append(self._array.write_chunk(len(self._checksums), chunk))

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
        layout = (blank.location, (self.rows, *blank.shape[1:]), blank.dtype, chunk_rows)
        if self._pending.size:
            self._checksums.append(Array(*layout).write_chunk(len(self._checksums), self._pending))
        return Array(*layout, tuple(self._checksums))


def write_array(location: Location, values: np.ndarray) -> Array:
    writer = ArrayWriter(location, values.dtype, values.shape[1:])
    writer.append(values)
    return writer.close()
