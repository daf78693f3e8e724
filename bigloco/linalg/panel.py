"""Tall float32 matrices: in memory, with a cluster's workers, or in scratch files.

A sparse product needs every row of a few columns (a slab); dense algebra needs every column of a
few rows (a tile). Outside this process's memory, a panel is kept as the cells where they cross.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from bigloco.kernels.products import copy_columns
from bigloco.kernels.vectors import aligned_zeros
from bigloco.runtime.exchange import Delivery, Exchange, Files

#: The widths that kernels are compiled for. Wider slabs are slower, as fewer rows stay in cache.
WIDTHS = (32, 16)


class Rows(Protocol):
    """Whatever can be read by ranges of rows: a panel, a stored array, `Held` or `Sent`."""

    def read(self, start: int, stop: int) -> np.ndarray: ...


@dataclass(frozen=True)
class Held:
    """An array in this process's memory."""

    array: np.ndarray

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.array[start:stop]


@dataclass(frozen=True)
class Sent:
    """A small float32 array that the client gave to a cluster once, for many tasks."""

    shape: tuple[int, ...]
    exchange: Exchange | Delivery

    @staticmethod
    def through(exchange: Exchange, array: np.ndarray) -> "Sent":
        exchange.write({"array": array})
        return Sent(array.shape, exchange.only(["array"]))

    def read(self, start: int, stop: int) -> np.ndarray:
        if isinstance(self.exchange, Delivery):
            return self.exchange.arrays["array"][start:stop].copy()
        self.exchange.read({"array": (whole := np.empty(self.shape, np.float32))})
        return whole[start:stop]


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
    #: Where the cells are; None if `slabs` holds the panel.
    cells: Files | Exchange | Delivery | None = None
    slabs: list[np.ndarray] = field(default_factory=list, repr=False)
    #: The first row of each worker thread's tiles. A slab's cells travel in these groups.
    bands: tuple[int, ...] = (0,)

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

    def part(
        self, start: int = 0, stop: int | None = None, slabs: Iterable[int] | None = None
    ) -> "Panel":
        """The panel for a task that reads only these rows and slabs, and need be sent no more."""
        if not isinstance(self.cells, Exchange):
            return self
        numbers = range(len(self.widths)) if slabs is None else slabs
        names = (f"{n}.{first}" for n in numbers for first, _ in self.tiles(start, stop))
        return replace(self, cells=self.cells.only(names))

    def tiles(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
        stop = self.rows if stop is None else min(stop, self.rows)
        for first in range(start - start % self.tile, stop if stop > start else 0, self.tile):
            yield first, min(first + self.tile, self.rows)

    def _cut(self, slabs: Mapping[int, np.ndarray], start: int) -> dict[str, np.ndarray]:
        """The cells of slabs that begin at the first row of a tile."""
        return {
            f"{number}.{first}": slab[first - start : last - start]
            for number, slab in slabs.items()
            for first, last in self.tiles(start, start + len(slab))
        }

    def _read_slabs(self, numbers: Iterable[int], start: int, stop: int) -> list[np.ndarray]:
        if not self.cells:
            return [self.slabs[number][start:stop] for number in numbers]
        tiles = list(self.tiles(start, stop)) or [(start, start)]
        base, widths = tiles[0][0], self.widths
        slabs = {number: aligned_zeros(tiles[-1][1] - base, widths[number]) for number in numbers}
        self.cells.read(self._cut(slabs, base))
        return [slab[start - base : stop - base] for slab in slabs.values()]

    def _write_slabs(self, slabs: Mapping[int, np.ndarray], start: int) -> None:
        if self.cells:
            cells = self._cut(slabs, start)
            places = {name: name.split(".") for name in cells}
            groups = {
                name: (n, bisect_right(self.bands, int(at))) for name, (n, at) in places.items()
            }
            self.cells.write(cells, groups)

    def read_slab(self, number: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Rows of one slab, with its padding. Do not write to the result."""
        return self._read_slabs([number], start, self.rows if stop is None else stop)[0]

    def blank_slab(self, number: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Zeros to compute into and then hand to `write_slab`. In memory, that copies nothing."""
        stop = self.rows if stop is None else stop
        if self.cells:
            return aligned_zeros(stop - start, self.widths[number])
        return self.slabs[number][start:stop]

    def write_slab(self, number: int, start: int, values: np.ndarray) -> None:
        """Keep a `blank_slab` of whole tiles. Do not change it afterwards."""
        self._write_slabs({number: values}, start)

    def _batches(self, rows: int) -> list[range]:
        """Slabs to move together: all of a tile's, so that requests overlap, or else one."""
        count = len(self.widths)
        return [range(count)] if rows <= self.tile else [range(n, n + 1) for n in range(count)]

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = self.rows if stop is None else stop
        out = np.empty((stop - start, self.columns), np.float32)
        for numbers in self._batches(len(out)):
            for number, slab in zip(numbers, self._read_slabs(numbers, start, stop), strict=True):
                copy_columns(slab, 0, out, number * self.width)
        return out

    def write(self, start: int, values: np.ndarray) -> None:
        """Write whole tiles."""
        values = np.ascontiguousarray(values, np.float32)
        for numbers in self._batches(len(values)):
            slabs = {n: self.blank_slab(n, start, start + len(values)) for n in numbers}
            for number, slab in slabs.items():
                copy_columns(values, number * self.width, slab, 0)
                slab[:, values.shape[1] - number * self.width :] = 0
            self._write_slabs(slabs, start)
