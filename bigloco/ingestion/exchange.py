"""Arrays that one task hands to later ones: in memory while they fit, and otherwise in scratch."""

import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bigloco.runtime.location import Location
from bigloco.runtime.requests import concurrently
from bigloco.store.matrix import Fields

_FETCHED_BYTES = 8 << 20


@dataclass(frozen=True, eq=False)
class Packet:
    """Named one-dimensional arrays, which their readers must not change."""

    #: Each array's type, its first byte in `file`, and its length.
    layout: dict[str, tuple[str, int, int]]
    file: Location | None = None
    held: Fields = field(default_factory=dict)

    def read(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        dtype, offset, length = self.layout[name]
        stop = length if stop is None else stop
        if self.file is None:
            return self.held[name][start:stop]
        if start == stop:
            return np.empty(0, dtype)
        width = np.dtype(dtype).itemsize
        raw = self.file.read_range(offset + start * width, offset + stop * width)
        # A copy is writable, so that one compiled kernel serves both kinds of packet.
        return np.frombuffer(raw, dtype, stop - start).copy()

    def whole(self) -> "Part":
        return Part(self, {name: (0, length) for name, (_, _, length) in self.layout.items()})


class Part(NamedTuple):
    """A slice of some of a packet's arrays, small enough to send with a task."""

    packet: Packet
    spans: dict[str, tuple[int, int]]

    @property
    def nbytes(self) -> int:
        layout = self.packet.layout
        return sum(self.length(name) * np.dtype(layout[name][0]).itemsize for name in self.spans)

    def length(self, name: str) -> int:
        return self.spans[name][1] - self.spans[name][0]

    def load(self) -> Fields:
        return {name: self.packet.read(name, *span) for name, span in self.spans.items()}


def load_each(parts: Sequence[Part]) -> Iterator[Fields]:
    """Each part in turn. From a bucket, small ones are fetched several at a time."""
    waiting: list[Part] = []
    for number, part in enumerate(parts, 1):
        if not (waiting or (part.packet.file and part.packet.file.remote)):
            yield part.load()
            continue
        waiting.append(part)
        if number == len(parts) or sum(one.nbytes for one in waiting) >= _FETCHED_BYTES:
            reads = [
                (one.packet, name, span) for one in waiting for name, span in one.spans.items()
            ]
            arrays = iter(concurrently(lambda read: read[0].read(read[1], *read[2]), reads))
            yield from ({name: next(arrays) for name in one.spans} for one in waiting)
            waiting = []


class Sections(NamedTuple):
    """A packet whose arrays are cut into consecutive sections, each meant for a different task."""

    packet: Packet
    #: For each array, where each section starts, and then the end.
    bounds: Mapping[str, np.ndarray]

    def part(self, first: int, last: int | None = None) -> Part:
        """Sections `first` to `last`, or just the first."""
        last = first + 1 if last is None else last
        spans = {name: (int(at[first]), int(at[last])) for name, at in self.bounds.items()}
        return Part(self.packet, spans)


class Exchange:
    """Makes packets, and holds up to `capacity` bytes of them. On a worker it holds none.

    Each packet in scratch is a new file, so a task that runs twice harms nothing.
    """

    def __init__(self, folder: Location, capacity: float = 0) -> None:
        self._folder, self._room = folder, capacity
        self._guard = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Exchange, (self._folder,)

    def put(self, arrays: Fields) -> Packet:
        layout, size = {}, 0
        for name, array in arrays.items():
            layout[name] = (array.dtype.str, size, len(array))
            size += array.nbytes
        with self._guard:
            fits = size <= self._room
            self._room -= size * fits
        if fits:
            return Packet(layout, held={name: _compact(array) for name, array in arrays.items()})
        file = self._folder / secrets.token_hex(8)
        file.write(*(np.ascontiguousarray(array).view(np.uint8) for array in arrays.values()))
        return Packet(layout, file)

    def put_sections(self, arrays: Fields, bounds: np.ndarray, **others: np.ndarray) -> Sections:
        """Arrays that are cut at `bounds`, except for those that have their own in `others`."""
        return Sections(self.put(arrays), dict.fromkeys(arrays, bounds) | others)

    def discard(self, packets: Iterable[Packet]) -> None:
        """Free packets that no task will read again."""
        packets = list(packets)
        concurrently(lambda file: file.discard(), [one.file for one in packets if one.file])
        for packet in packets:
            self._room += sum(array.nbytes for array in packet.held.values())
            packet.held.clear()


def _compact(array: np.ndarray) -> np.ndarray:
    """A slice would keep alive the whole of a larger array, which the capacity does not count."""
    is_slice = getattr(array.base, "nbytes", 0) > array.nbytes
    return array.copy() if is_slice else array
