"""Each row's strongest links to other rows of a matrix, through the columns that they share.

For items the columns are their buyers, or their features. Nothing is ever items × items: a task
takes a range of items, and holds only the columns that those have.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from bigloco.kernels.block import Block, offsets_of
from bigloco.kernels.neighbours import strongest_links
from bigloco.kernels.ranking import empty_heaps, unpack
from bigloco.linalg.panel import Rows
from bigloco.linalg.workspace import Workspace
from bigloco.scoring.catalogue import vote_scratch
from bigloco.store.matrix import Matrix

#: The products that all rows may take together: this many, and this many for each entry.
_WORK, _WORK_PER_ENTRY = 5e7, 2
#: What a task holds for each entry that it reads, and so how many fit in any thread's memory.
_ENTRY_BYTES, _TASK_ENTRIES = 48, 1 << 20
_GOLDEN = np.uint32(2654435761)


@dataclass(frozen=True)
class Linking:
    """Links are diag(sources) · (M · diag(weights) · Mᵀ − expected · sharesᵀ) · diag(targets)."""

    #: M and Mᵀ, without values.
    matrix: Matrix
    transposed: Matrix
    #: For each column; none is negative.
    weights: np.ndarray
    #: For each row.
    expected: np.ndarray
    shares: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    #: No link is this weak or weaker.
    least: float = 0.0


@dataclass(frozen=True)
class _Search:
    matrix: Matrix
    #: In memory, if there is room for all of it.
    transposed: Matrix | Block
    size: int
    least: float
    weights: Rows
    #: Rows × 4: the share of its columns that a row samples, their weight, `expected`, `sources`.
    by_row: Rows
    shares: Rows
    targets: Rows

    def __call__(self, start: int, stop: int) -> Block:
        kept, totals, expected, sources = np.ascontiguousarray(self.by_row.read(start, stop).T)
        rows, links, count = (
            self._sampled(start, stop, kept, totals),
            self.transposed,
            self.matrix.rows,
        )
        if isinstance(links, Matrix):
            columns, places = np.unique(rows.indices, return_inverse=True)
            rows, links = rows._replace(indices=places.astype(np.int32)), links.take(columns)
        heaps = empty_heaps(rows.rows, self.size)
        terms = (expected, self.shares.read(0, count), self.targets.read(0, count))
        strongest_links(rows, start, links, *terms, *vote_scratch(count), heaps)
        items, strengths = unpack(np.sort(heaps)[:, ::-1])
        strengths = strengths.clip(0) * sources[:, None]
        real = strengths > self.least
        return Block(offsets_of(real.sum(axis=1)), items[real], strengths[real])

    def _sampled(self, start: int, stop: int, kept: np.ndarray, totals: np.ndarray) -> Block:
        """A share of each row's columns, weighted so that they stand for all of them."""
        rows = self.matrix.load(start, stop)
        chance = (rows.indices.view(np.uint32) * _GOLDEN >> 8) * np.float32(2.0**-24)
        rows = rows.keep(chance < np.repeat(kept, rows.counts))
        weights = self.weights.read(0, self.matrix.columns)[rows.indices]
        rows = rows._replace(values=weights).keep(weights > 0)
        sampled = np.bincount(rows.row_of_entries(), rows.values, rows.rows)
        rows.values[:] *= np.repeat(totals / np.maximum(sampled, 1e-30), rows.counts)
        return rows


def strongest(
    space: Workspace, linking: Linking, size: int, wanted: np.ndarray | None = None
) -> Block:
    """Up to `size` positive links for each row, or for each `wanted` one, and none to itself.

    A row that would take more than its share of the work is linked through a sample of its columns.
    """
    matrix, transposed, weights = linking.matrix, linking.transposed, linking.weights
    lengths = space.row_sums(transposed, 0, np.ones(matrix.rows, np.float32)) * (weights > 0)
    work = space.column_sums(transposed, 0, lengths)
    most = _ceiling(work, _WORK + _WORK_PER_ENTRY * lengths.sum(dtype=np.float64))
    kept = np.minimum(most / np.maximum(work, 1), 1) * (True if wanted is None else wanted)
    totals = space.column_sums(transposed, 0, weights)
    by_row = np.stack([kept, totals, linking.expected, linking.sources], axis=1, dtype=np.float32)

    runtime, spare = space.runtime, space.plan.budget_bytes - space.plan.memory_bytes
    is_held = not runtime.cluster and spare >= 2 * transposed.nbytes
    # With all of it in memory, a product is far cheaper than an entry that is read.
    cost = np.diff(matrix.indptr.read()) + 2 * size + work * kept / (4 if is_held else 1)
    room = _TASK_ENTRIES + (not is_held) * spare // (_ENTRY_BYTES * runtime.task_threads)
    ends = np.cumsum(cost, dtype=np.float64)
    limit = min(room, max(ends[-1] // (4 * runtime.slots), _TASK_ENTRIES // 8))
    edges = np.unique([0, *np.searchsorted(ends, np.arange(limit, ends[-1], limit)), matrix.rows])
    shared = map(space.share, (weights, by_row, linking.shares, linking.targets))
    links = transposed.load() if is_held else transposed
    search = _Search(matrix, links, size, linking.least, *shared)
    tasks = [partial(search, *pair) for pair in pairwise(edges.tolist())]
    return Block.stack(runtime.run(tasks, "Finding neighbours", most_tasks=len(ends)))


def _ceiling(work: np.ndarray, budget: float) -> float:
    """The most that any row may take, so that together they stay within the budget."""
    ordered = np.sort(work).astype(np.float64)
    ceilings = (budget - (np.cumsum(ordered) - ordered)) / np.arange(len(work), 0, -1)
    over = np.flatnonzero(ordered > ceilings)
    return float(ceilings[over[0]]) if len(over) else np.inf
