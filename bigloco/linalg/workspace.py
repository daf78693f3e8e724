"""The few operations that every method is built from. Each is a set of repeatable tasks."""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from bigloco.linalg import tasks
from bigloco.linalg.panel import Held, Panel, Rows, Sent
from bigloco.linalg.plan import Plan
from bigloco.linalg.tasks import TileFunction
from bigloco.runtime.exchange import Exchange, Files
from bigloco.runtime.executor import Runtime
from bigloco.runtime.location import Location
from bigloco.store.arrays import write_array
from bigloco.store.matrix import Matrix

#: A larger vector goes through scratch, as the scheduler would have to hold it.
_MOST_SENT_BYTES = 8 << 20
#: Work on fewer entries or values than this is not worth a task of its own.
_LEAST_WORK = 1 << 16
#: Each task of `column_sums` has a whole vector of its own.
_MOST_COLUMN_SUMS = 16


@dataclass(frozen=True)
class Workspace:
    runtime: Runtime
    plan: Plan

    @property
    def panels_with_workers(self) -> bool:
        return self.plan.panels_in_memory and self.runtime.cluster is not None

    def panel(self, rows: int, columns: int, *, in_scratch: bool = False) -> Panel:
        """A new panel. What holds its values is freed with this object."""
        layout = (rows, columns, self.plan.slab_width, self.plan.tile_rows)
        if self.plan.panels_in_memory and not in_scratch:
            if not self.runtime.cluster:
                return Panel.in_memory(*layout)
            bands = tuple(start for start, _ in self._bands(rows))
            return Panel(*layout, self._exchange(), bands=bands)
        files = Files(self.runtime.new_folder())
        # To redo a dead worker's work, dask may need any input again until the job ends.
        if not self.panels_with_workers:
            _cleanups[files] = weakref.finalize(files, files.folder.discard)
        return Panel(*layout, files)

    def _exchange(self) -> Exchange:
        assert self.runtime.cluster
        return Exchange(self.runtime.cluster, Files(self.runtime.new_folder()))

    def _bands(self, rows: int) -> list[tuple[int, int]]:
        """A range of whole tiles for each slot."""
        starts = np.linspace(0, rows, self.runtime.slots + 1)
        return _aligned_ranges(starts, rows, self.plan.tile_rows)

    def successor(self, panel: Panel, columns: int) -> Panel:
        """A panel to write over `panel` tile by tile. Outside this process's memory a task may be
        repeated, so its input must stay as it is, and this is a new panel."""
        return self.panel(panel.rows, columns) if panel.cells else panel.narrowed(columns)

    def share(self, vector: np.ndarray) -> Rows:
        """A float32 or a few for each row, in a form that costs nothing to send with a task."""
        vector = vector.astype(np.float32, copy=False)
        if not self.runtime.cluster:
            return Held(vector)
        if vector.nbytes <= _MOST_SENT_BYTES:
            return Sent.through(self._exchange(), vector)
        return write_array(self.runtime.new_folder(), vector)

    def map_tiles(
        self,
        function: TileFunction,
        rows: int,
        inputs: Sequence[Rows],
        outputs: Sequence[Panel] = (),
    ) -> list[np.ndarray]:
        """Apply `function` to every tile, and return its sums in float64."""
        tile, unread = self.plan.tile_rows, [one.part(0, 0) for one in outputs]
        work = [
            partial(tasks.map_range, function, _parts(inputs, *band), unread, tile, *band)
            for band in self._bands(rows)
        ]
        sums = self.runtime.run(work, "Dense algebra", most_tasks=-(-rows // tile), shown=False)
        return [self._added(terms) for terms in zip(*sums, strict=True)]

    def _added(self, terms: Sequence[np.ndarray]) -> np.ndarray:
        """With many threads, one alone would be slow to add up their Gram matrices."""
        count = min(terms[0].size * (len(terms) - 2) // (16 * _LEAST_WORK), self.runtime.threads)
        if self.runtime.cluster or count < 2:
            return reduce(np.add, terms)
        edges = np.linspace(0, len(terms[0]), count + 1).astype(int).tolist()
        work = [partial(tasks.add_stripe, terms, *stripe) for stripe in pairwise(edges)]
        self.runtime.run(work, "Adding", shown=False)
        return terms[0]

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
        starts = [start for start, _ in _even_rows(matrix, self.plan.row_ranges, out.rows)]
        shared = [None if one is None else self.share(one) for one in (scale, column_scale)]
        work = [
            partial(tasks.multiply_range, matrix, shared, panel.part(slabs=[n]), out, n, *one)
            for one in _aligned_ranges(starts, out.rows, out.tile)
            for n in range(len(panel.widths))
        ]
        most = len(panel.widths) * -(-out.rows // out.tile)
        self.runtime.run(work, "Multiplying", most_tasks=most)
        return out

    def sandwich(self, left: Matrix, scale: Rows, right: Matrix, panel: Panel, label: str) -> Panel:
        """leftᵀ · diag(scale) · right · panel, with nothing as long as the matrices' rows.

        The slabs' work is laid end to end and cut into equal tasks. A task that starts within a
        slab adds to a slab of its own, so there is at most one such for each thread.
        """
        slabs, plan = len(panel.widths), self.plan
        # A slab of its own must cost a task less to clear and add than its entries do.
        most = slabs * max(right.entries // max(left.columns, _LEAST_WORK), 1)
        shared = plan.row_ranges > 1 and most > slabs
        count = min(self.runtime.slots, slabs * plan.row_ranges, most) if shared else slabs
        layers: list[Panel] = []
        parts: list[list[Panel]] = [[] for _ in range(slabs)]
        work = []
        for task in range(count):
            runs = []
            for slab, shares in _runs(task, count, slabs):
                if len(parts[slab]) == len(layers):  # A slab that is never written takes no memory.
                    layers.append(self.panel(left.columns, panel.columns))
                parts[slab].append(layer := layers[len(parts[slab])])
                start, stop = _rows_at(right, shares)
                runs.append((layer, slab, start, stop))
            source = panel.part(slabs=[slab for _, slab, _, _ in runs])
            other = None if left is right else left
            work.append(partial(tasks.sandwich_runs, other, scale, right, source, runs))
        self.runtime.run(work, label, most_tasks=most)
        if len(layers) < 2:
            return layers[0] if layers else self.panel(left.columns, 0)
        return self._sum_of(parts)

    def _sum_of(self, parts: list[list[Panel]]) -> Panel:
        """The panel in which each slab is the sum of that slab of its parts."""
        first = parts[0][0]
        out = self.panel(*first.shape) if first.cells else first
        work = [
            partial(
                tasks.add_parts,
                [[one.part(*band, [n]) for one in some] for n, some in enumerate(parts)],
                out,
                *band,
            )
            for band in self._bands(out.rows)
        ]
        self.runtime.run(work, "Adding", most_tasks=-(-out.rows // out.tile), shown=False)
        return out

    def row_sums(self, matrix: Matrix, power: int, weights: np.ndarray) -> np.ndarray:
        """For each row, Σ value^power · weights[column]."""
        task, most = (
            partial(tasks.row_sums, matrix, power, self.share(weights)),
            _most_tasks(matrix),
        )
        work = [partial(task, *one) for one in _even_rows(matrix, min(self.runtime.slots, most))]
        return np.concatenate(self.runtime.run(work, "Summing", most_tasks=most, shown=False))

    def column_sums(self, matrix: Matrix, power: int, weights: np.ndarray) -> np.ndarray:
        """For each column, Σ value^power · weights[row]."""
        task = partial(tasks.column_sums, matrix, power, self.share(weights))
        most = min(_most_tasks(matrix), _MOST_COLUMN_SUMS)
        work = [partial(task, *one) for one in _even_rows(matrix, min(self.runtime.slots, most))]
        sums = self.runtime.run(work, "Summing", most_tasks=most, shown=False)
        return self._added(sums).astype(np.float32)

    def preload(self, matrix: Matrix) -> None:
        """If the data is to be kept, read it now, on all threads at once."""
        if self.plan.data_kept and not self.runtime.cluster:
            work = [partial(tasks.touch, matrix, *span) for span in matrix.spans()]
            self.runtime.run(work, "Reading", shown=False)

    def copy_to_scratch(self, panel: Panel) -> Location:
        """A folder of the panel's cells, which stays until someone removes it."""
        if isinstance(panel.cells, Files):
            if cleanup := _cleanups.get(panel.cells):
                cleanup.detach()
            return panel.cells.folder
        files = Files(self.runtime.new_folder())
        if isinstance(panel.cells, Exchange):
            panel.cells.cluster.save(panel.cells, files)
        else:
            stored = replace(panel, cells=files, slabs=[])
            work = [
                partial(stored.write_slab, number, start, slab[start:stop])
                for number, slab in enumerate(panel.slabs)
                for start, stop in self._bands(panel.rows)
            ]
            self.runtime.run(work, "Saving a checkpoint", shown=False)
        return files.folder


_cleanups: "weakref.WeakKeyDictionary[Files, weakref.finalize[Any, Files]]" = (
    weakref.WeakKeyDictionary()
)


def _parts(inputs: Sequence[Rows], start: int, stop: int) -> list[Rows]:
    return [one.part(start, stop) if isinstance(one, Panel) else one for one in inputs]


def _aligned_ranges(starts: Iterable[float], rows: int, tile: int) -> list[tuple[int, int]]:
    edges = {min(round(start / tile) * tile, rows) for start in starts if start < rows}
    return list(pairwise(sorted({0, rows, *edges})))


def _runs(task: int, count: int, slabs: int) -> list[tuple[int, tuple[float, float]]]:
    """The slabs of one of `count` equal tasks, each with the shares of its work to do."""
    low, high = task * slabs, (task + 1) * slabs
    return [
        (slab, (max(low - slab * count, 0) / count, min(high - slab * count, count) / count))
        for slab in range(low // count, -(-high // count))
    ]


def _most_tasks(matrix: Matrix) -> int:
    return max(matrix.entries // max(matrix.columns, _LEAST_WORK), 1)


def _rows_at(matrix: Matrix, shares: Iterable[float], stop: int | None = None) -> list[int]:
    """The rows by which these shares of the work on its first `stop` rows are done."""
    rows, work = matrix.marks[:, 0], matrix.marks.sum(axis=1)
    whole = np.interp(matrix.rows if stop is None else stop, rows, work)
    return [round(np.interp(share * whole, work, rows)) for share in shares]


def _even_rows(matrix: Matrix, count: int, stop: int | None = None) -> list[tuple[int, int]]:
    """Up to `count` ranges of rows with about equal work. They may end within a block."""
    return list(pairwise(sorted(set(_rows_at(matrix, np.linspace(0, 1, count + 1), stop)))))


def _times(matrix: np.ndarray, first: int, tile: np.ndarray) -> list[np.ndarray]:
    return [tile[:, : len(matrix)] @ matrix]
