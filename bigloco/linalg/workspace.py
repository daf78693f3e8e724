"""The few operations that every method is built from. Each is a set of repeatable tasks."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from bigloco.kernels import products
from bigloco.kernels.block import ONES
from bigloco.kernels.vectors import lanes_of
from bigloco.linalg.panel import Held, Panel, Rows, Sum
from bigloco.linalg.plan import Plan
from bigloco.runtime.executor import Runtime
from bigloco.store.arrays import write_array
from bigloco.store.matrix import Matrix

#: Given a tile's first row and that tile of each input, returns a tile for each output and then
#: any arrays that are to be summed over all tiles.
TileFunction = Callable[..., Sequence[np.ndarray]]

_OUTPUT_ROWS = 1 << 16
_HOT_ROWS = 2048


@dataclass(frozen=True)
class Workspace:
    runtime: Runtime
    plan: Plan

    def panel(self, rows: int, columns: int, *, in_scratch: bool = False) -> Panel:
        """A new panel. Its scratch files, if any, last as long as this object."""
        if self.plan.panels_in_memory and not in_scratch:
            return Panel.in_memory(rows, columns, self.plan.slab_width, self.plan.tile_rows)
        folder = self.runtime.new_folder()
        panel = Panel(rows, columns, self.plan.slab_width, self.plan.tile_rows, folder)
        _cleanups[panel] = weakref.finalize(panel, folder.remove)
        return panel

    def successor(self, panel: Panel, columns: int) -> Panel:
        """A panel to write over `panel` tile by tile. In scratch a task may be repeated, so its
        input must stay as it is, and this is a new panel."""
        return self.panel(panel.rows, columns) if panel.folder else panel.narrowed(columns)

    def share(self, vector: np.ndarray) -> Rows:
        """A float32 or a few for each row, in a form that costs nothing to send with a task."""
        vector = vector.astype(np.float32, copy=False)
        return (
            write_array(self.runtime.new_folder(), vector) if self.runtime.cluster else Held(vector)
        )

    def map_tiles(
        self,
        function: TileFunction,
        rows: int,
        inputs: Sequence[Rows],
        outputs: Sequence[Panel] = (),
    ) -> list[np.ndarray]:
        """Apply `function` to every tile, and return its sums in float64."""
        tile = self.plan.tile_rows
        ranges = _aligned_ranges(np.linspace(0, rows, self.runtime.slots + 1), rows, tile)
        tasks = [partial(_map_range, function, inputs, outputs, tile, *one) for one in ranges]
        return [reduce(np.add, parts) for parts in zip(*self.runtime.run(tasks), strict=True)]

    def transform(self, source: Rows, rows: int, matrix: np.ndarray) -> Panel:
        """source · matrix, for a small dense matrix."""
        out = self.panel(rows, matrix.shape[1])
        self.map_tiles(partial(_times, matrix.astype(np.float32)), rows, [source], [out])
        return out

    def multiply(
        self,
        matrix: Matrix,
        panel: Panel,
        scale: np.ndarray | None = None,
        rows: int | None = None,
        column_scale: np.ndarray | None = None,
    ) -> Panel:
        """diag(scale) · matrix · diag(column_scale) · panel, or only its first `rows` rows."""
        out = self.panel(matrix.rows if rows is None else rows, panel.columns)
        starts = [start for start, _ in matrix.shares(self.plan.row_ranges)]
        shared = [None if one is None else self.share(one) for one in (scale, column_scale)]
        tasks = [
            partial(_multiply_range, matrix, shared, panel, out, slab, *one)
            for one in _aligned_ranges(starts, out.rows, out.tile)
            for slab in range(len(panel.widths))
        ]
        self.runtime.run(tasks, "Multiplying")
        return out

    def sandwich(self, left: Matrix, scale: Rows, right: Matrix, panel: Panel, label: str) -> Rows:
        """leftᵀ · diag(scale) · right · panel, with nothing as long as the matrices' rows."""
        shares = right.shares(self.plan.row_ranges)
        parts = [self.panel(left.columns, panel.columns) for _ in shares]
        same = left is right
        tasks = [
            partial(
                _sandwich_range, None if same else left, scale, right, panel, part, slab, *share
            )
            for share, part in zip(shares, parts, strict=True)
            for slab in range(len(panel.widths))
        ]
        self.runtime.run(tasks, label)
        return parts[0] if len(parts) == 1 else Sum(parts)

    def row_sums(self, matrix: Matrix, power: int, weights: np.ndarray) -> np.ndarray:
        """For each row, Σ value^power · weights[column]."""
        shared = self.share(weights)
        tasks = [
            partial(_row_sums, matrix, power, shared, *one)
            for one in matrix.shares(self.runtime.slots)
        ]
        return np.concatenate(self.runtime.run(tasks))

    def column_sums(self, matrix: Matrix, power: int, weights: np.ndarray) -> np.ndarray:
        """For each column, Σ value^power · weights[row]."""
        shared = self.share(weights)
        shares = matrix.shares(min(self.runtime.slots, 8))
        tasks = [partial(_column_sums, matrix, power, shared, *one) for one in shares]
        return reduce(np.add, self.runtime.run(tasks)).astype(np.float32)

    def preload(self, matrix: Matrix) -> None:
        """If the data is to be kept, read it now, on all threads at once."""
        if self.plan.data_kept and not self.runtime.cluster:
            shares = matrix.shares(self.runtime.slots)
            self.runtime.run([partial(_touch, matrix, *one) for one in shares])

    def copy_to_scratch(self, panel: Panel) -> Panel:
        """The panel in scratch files that stay until someone removes their folder."""
        if panel.folder:
            if cleanup := _cleanups.get(panel):
                cleanup.detach()
            return panel
        stored = replace(panel, folder=self.runtime.new_folder(), slabs=[])
        self.runtime.run(
            [partial(stored.write_slab, n, 0, slab) for n, slab in enumerate(panel.slabs)]
        )
        return stored


_cleanups: "weakref.WeakKeyDictionary[Panel, weakref.finalize[Any, Panel]]" = (
    weakref.WeakKeyDictionary()
)


def _aligned_ranges(starts: Any, rows: int, tile: int) -> list[tuple[int, int]]:
    edges = {min(round(start / tile) * tile, rows) for start in starts if start < rows}
    return list(pairwise(sorted({0, rows, *edges})))


def _times(matrix: np.ndarray, first: int, tile: np.ndarray) -> list[np.ndarray]:
    return [tile[:, : len(matrix)] @ matrix]


def _map_range(
    function: TileFunction,
    inputs: Sequence[Rows],
    outputs: Sequence[Panel],
    tile: int,
    start: int,
    stop: int,
) -> list[np.ndarray]:
    # Vectors are small, and stored in chunks far longer than a tile: read each one once.
    whole = [
        one.read(start, stop) if len(getattr(one, "shape", ())) == 1 else None for one in inputs
    ]
    sums: list[Any] = []
    for first in range(start, stop, tile):
        last = min(first + tile, stop)
        tiles = [
            one.read(first, last) if ready is None else ready[first - start : last - start]
            for one, ready in zip(inputs, whole, strict=True)
        ]
        results = function(first, *tiles)
        for output, values in zip(outputs, results, strict=False):
            output.write(first, values)
        terms = [np.asarray(term, np.float64) for term in results[len(outputs) :]]
        sums = [total + term for total, term in zip(sums, terms, strict=True)] if sums else terms
    return sums


def _multiply_range(
    matrix: Matrix,
    scales: list[Rows | None],
    panel: Panel,
    out: Panel,
    slab: int,
    start: int,
    stop: int,
) -> None:
    source, (scale, column_scale) = panel.read_slab(slab), scales
    columns = None if column_scale is None else column_scale.read(0, matrix.columns)
    for low in range(start, stop, _OUTPUT_ROWS):
        high = min(low + _OUTPUT_ROWS, stop)
        target = out.blank_slab(slab, low, high)
        weights = ONES if scale is None else scale.read(low, high)
        for first, block in matrix.blocks(low, high):
            rows = slice(first - low, first - low + block.rows)
            if columns is not None:
                values = columns[block.indices]
                block = block._replace(values=values * block.values if matrix.valued else values)
            products.gather(block, weights[rows], source, target[rows], lanes_of(source))
        out.write_slab(slab, low, target)


def _sandwich_range(
    left: Matrix | None,
    scale: Rows,
    right: Matrix,
    panel: Panel,
    out: Panel,
    slab: int,
    start: int,
    stop: int,
) -> None:
    target = out.blank_slab(slab)
    sandwich_slab(left, scale, right, panel.read_slab(slab), target, start, stop)
    out.write_slab(slab, 0, target)


def sandwich_slab(
    left: Matrix | None,
    scale: Rows,
    right: Matrix,
    source: np.ndarray,
    target: np.ndarray,
    start: int = 0,
    stop: int | None = None,
) -> None:
    """target += leftᵀ · diag(scale) · right · source on some rows; left defaults to right."""
    # The most popular columns come first, and take more additions than float32 can count.
    hot = target[:_HOT_ROWS]
    exact = np.zeros(hot.shape)
    weights = scale.read(start, right.rows if stop is None else stop)
    for first, block in right.blocks(start, stop):
        last = first + block.rows
        other = left.load(first, last) if left else block
        products.gather_scatter(
            other, weights[first - start :], block, source, target, lanes_of(source)
        )
        exact += hot
        hot[:] = 0
    hot[:] = exact


def _row_sums(matrix: Matrix, power: int, weights: Rows, start: int, stop: int) -> np.ndarray:
    out = np.empty(stop - start, np.float32)
    columns = weights.read(0, matrix.columns)
    for first, block in matrix.blocks(start, stop):
        products.row_sums(block, power, columns, out[first - start :])
    return out


def _column_sums(matrix: Matrix, power: int, weights: Rows, start: int, stop: int) -> np.ndarray:
    out = np.zeros(matrix.columns)
    for first, block in matrix.blocks(start, stop):
        products.column_sums(block, power, weights.read(first, first + block.rows), out)
    return out


def _touch(matrix: Matrix, start: int, stop: int) -> None:
    for _ in matrix.blocks(start, stop):
        pass
