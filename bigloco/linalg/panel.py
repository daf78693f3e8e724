"""Tall float32 matrices, in memory or in scratch files.

A sparse product needs every row of a few columns (a slab); dense algebra needs every column of a
few rows (a tile). In scratch, each file is where one slab crosses one tile.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from bigloco.errors import DamageError
from bigloco.kernels.products import copy_columns
from bigloco.kernels.vectors import aligned_zeros
from bigloco.runtime.location import Location
from bigloco.store.chunks import checksum

#: The widths that kernels are compiled for. Wider slabs are slower, as fewer rows stay in cache.
WIDTHS = (32, 16)


class Rows(Protocol):
    """Whatever can be read by ranges of rows: a panel, a stored array, or `Held`."""

    def read(self, start: int, stop: int) -> np.ndarray: ...


@dataclass(frozen=True)
class Held:
    """An array in this process's memory."""

    array: np.ndarray

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.array[start:stop]


@dataclass(frozen=True)
class Sum:
    """Partial results, added up as they are read."""

    parts: list["Panel"]

    def read(self, start: int, stop: int) -> np.ndarray:
        total = self.parts[0].read(start, stop)
        for part in self.parts[1:]:
            total += part.read(start, stop)
        return total


def slab_widths(columns: int, width: int) -> list[int]:
    """The last slab is padded with zeros to the next width that there is."""
    whole, rest = divmod(columns, width)
    return [width] * whole + [min(w for w in WIDTHS if w >= rest)] * (rest > 0)


@dataclass(frozen=True, eq=False)
class Panel:
    rows: int
    columns: int
    width: int
    tile: int
    folder: Location | None = None
    slabs: list[np.ndarray] = field(default_factory=list, repr=False)

    @staticmethod
    def in_memory(rows: int, columns: int, width: int, tile: int) -> "Panel":
        slabs = [aligned_zeros(rows, one) for one in slab_widths(columns, width)]
        return Panel(rows, columns, width, tile, None, slabs)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def widths(self) -> list[int]:
        return slab_widths(self.columns, self.width)

    def narrowed(self, columns: int) -> "Panel":
        """The memory of an in-memory panel, to be overwritten tile by tile with fewer columns."""
        widths = slab_widths(columns, self.width)
        if widths != self.widths[: len(widths)]:
            kept = [*self.slabs[: len(widths) - 1], aligned_zeros(self.rows, widths[-1])]
            return replace(self, columns=columns, slabs=kept)
        return replace(self, columns=columns, slabs=self.slabs[: len(widths)])

    def tiles(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
        stop = self.rows if stop is None else stop
        for first in range(start - start % self.tile, stop, self.tile):
            yield first, min(first + self.tile, self.rows)

    def read_slab(self, number: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Rows of one slab, with its padding. Do not write to the result."""
        stop = self.rows if stop is None else stop
        if not self.folder:
            return self.slabs[number][start:stop]
        tiles = list(self.tiles(start, stop)) or [(start, start)]
        base = tiles[0][0]
        out = aligned_zeros(tiles[-1][1] - base, self.widths[number])
        for first, last in tiles if stop > start else ():
            self._read_file(self.folder / f"{number}.{first}", out[first - base : last - base])
        return out[start - base : stop - base]

    @staticmethod
    def _read_file(file: Location, out: np.ndarray) -> None:
        raw = out.reshape(-1).view(np.uint8)
        try:
            intact = file.read_into(raw) == checksum(raw).to_bytes(4, "little")
        except FileNotFoundError:
            intact = False
        if not intact:
            raise DamageError(f"The scratch file {file} is lost or altered. Run the command again.")

    def blank_slab(self, number: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Zeros to compute into and then hand to `write_slab`. In memory, that copies nothing."""
        stop = self.rows if stop is None else stop
        if self.folder:
            return aligned_zeros(stop - start, self.widths[number])
        return self.slabs[number][start:stop]

    def write_slab(self, number: int, start: int, values: np.ndarray) -> None:
        """Keep a `blank_slab` of whole tiles."""
        if not self.folder:
            return
        for first, last in self.tiles(start, start + len(values)):
            raw = values[first - start : last - start].reshape(-1).view(np.uint8)
            (self.folder / f"{number}.{first}").write(raw, checksum(raw).to_bytes(4, "little"))

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = self.rows if stop is None else stop
        out = np.empty((stop - start, self.columns), np.float32)
        for number in range(len(self.widths)):
            copy_columns(self.read_slab(number, start, stop), 0, out, number * self.width)
        return out

    def write(self, start: int, values: np.ndarray) -> None:
        """Write whole tiles."""
        values = np.ascontiguousarray(values, np.float32)
        for number in range(len(self.widths)):
            slab = self.blank_slab(number, start, start + len(values))
            copy_columns(values, number * self.width, slab, 0)
            slab[:, values.shape[1] - number * self.width :] = 0
            self.write_slab(number, start, slab)
