"""Lets tasks write stretches of one array side by side, though its chunks straddle them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bigloco.ingestion.exchange import Exchange, Packet, load_each
from bigloco.ingestion.workers import Workers
from bigloco.runtime.location import Location
from bigloco.store import arrays
from bigloco.store.arrays import Array


def planned_array(location: Location, dtype: Any, length: int) -> Array:
    """A one-dimensional array, none of whose chunks is written yet."""
    chunk_rows = max(min(arrays.CHUNK_BYTES // np.dtype(dtype).itemsize, length), 1)
    return Array(location, (int(length),), np.dtype(dtype).name, int(chunk_rows))


@dataclass
class Stretches:
    """What one task wrote to some arrays, by the array's name and the chunk's number."""

    checksums: dict[tuple[str, int], int] = field(default_factory=dict)
    #: Its rows of the chunks that it shares with other tasks.
    shared: dict[tuple[str, int], Packet] = field(default_factory=dict)

    def write(
        self,
        name: str,
        array: Array,
        start: int,
        rows: np.ndarray,
        exchange: Exchange,
        same: Array | None = None,
    ) -> None:
        """`same` is a stored array that has these very rows at this place, and can lend chunks."""
        step, stop = array.chunk_rows, start + len(rows)
        for number in range(start // step, -(-stop // step) if len(rows) else 0):
            first, last = number * step, min((number + 1) * step, len(array))
            some = rows[max(first - start, 0) : last - start]
            if first < start or stop < last:
                self.shared[name, number] = exchange.put({"rows": some})
            elif same and _has_chunk(same, array, last):
                same.chunk_location(number).copy_unchanging(array.chunk_location(number))
                self.checksums[name, number] = same.checksums[number]
            else:
                self.checksums[name, number] = array.write_chunk(number, some)


def _has_chunk(stored: Array, array: Array, last: int) -> bool:
    """A chunk of `stored` that goes on past `last` holds entries that may have been forgotten."""
    alike = (stored.dtype, stored.chunk_rows) == (array.dtype, array.chunk_rows)
    return alike and (last % array.chunk_rows == 0 or last == len(stored))


def _write_shared(array: Array, number: int, packets: list[Packet]) -> int:
    rows = np.concatenate(
        [one["rows"] for one in load_each([packet.whole() for packet in packets])]
    )
    assert len(rows) == min(array.chunk_rows, len(array) - number * array.chunk_rows)
    return array.write_chunk(number, rows)


def finish_arrays(
    workers: Workers, planned: Mapping[str, Array], written: Iterable[Stretches]
) -> dict[str, Array]:
    """Write the chunks that tasks share. `written` must be in the order of their rows."""
    checksums: dict[tuple[str, int], int] = {}
    shared = defaultdict(list)
    for one in written:
        checksums |= one.checksums
        for chunk, packet in one.shared.items():
            shared[chunk].append(packet)
    tasks = [partial(_write_shared, planned[name], n, some) for (name, n), some in shared.items()]
    checksums |= zip(shared, workers.run(tasks, "Joining chunks"), strict=True)
    workers.exchange.discard(packet for some in shared.values() for packet in some)
    return {
        name: replace(
            array,
            checksums=tuple(checksums[name, n] for n in range(-(-len(array) // array.chunk_rows))),
        )
        for name, array in planned.items()
    }
