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
from bigloco.runtime.shared import Memo
from bigloco.scoring.catalogue import vote_scratch
from bigloco.store.matrix import Matrix

#: The products that all rows may take together: this many, and this many for each entry.
_WORK, _WORK_PER_ENTRY = 5e7, 2
#: The most entries that one task reads, which keeps it within what any thread may hold.
_TASK_ENTRIES = 1 << 20
_GOLDEN = np.uint32(2654435761)


@dataclass(frozen=True)
class Linking:
    """Links are (M · diag(weights) · Mᵀ − expected · sharesᵀ) · diag(scale)."""

    #: M and Mᵀ.
    matrix: Matrix
    transposed: Matrix
    #: For each column; none is negative.
    weights: np.ndarray
    #: For each row.
    expected: np.ndarray
    shares: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True)
class _Search:
    matrix: Matrix
    transposed: Matrix
    weights: Rows
    #: Rows × 5: the share of its columns that it samples, its total weight, and as in `Linking`.
    by_row: Rows
    size: int
    #: Keeps what a process's tasks share, among it the whole of `transposed` if that `fits`.
    memo: Memo
    fits: bool

    def __call__(self, start: int, stop: int) -> Block:
        count = self.matrix.rows
        weights = self.memo.get("weights", partial(self.weights.read, 0, self.matrix.columns))
        kept, totals, expected, shares, scale = self.memo.get(
            "rows", lambda: np.ascontiguousarray(self.by_row.read(0, count).T)
        )
        rows = self.matrix.load(start, stop)
        chance = (rows.indices.view(np.uint32) * _GOLDEN >> 8) * np.float32(2.0**-24)
        rows = rows.keep(chance < np.repeat(kept[start:stop], rows.counts))
        values = weights[rows.indices] * (rows.values if len(rows.values) else 1)
        rows = rows._replace(values=values).keep(values > 0)
        sampled = np.bincount(rows.row_of_entries(), rows.values, rows.rows)
        rows.values[:] *= np.repeat(totals[start:stop] / np.maximum(sampled, 1e-30), rows.counts)
        if self.fits:
            links = self.memo.get("whole", self.transposed.load)
        else:
            columns, places = np.unique(rows.indices, return_inverse=True)
            rows, links = (
                rows._replace(indices=places.astype(np.int32)),
                self.transposed.take(columns),
            )
        heaps = empty_heaps(rows.rows, self.size)
        terms = (expected[start:stop], shares, scale)
        strongest_links(rows, start, links, *terms, *vote_scratch(count), heaps)
        items, strengths = unpack(np.sort(heaps)[:, ::-1])
        return Block(offsets_of((items >= 0).sum(axis=1)), items[items >= 0], strengths[items >= 0])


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
    totals = space.column_sums(transposed, 1, weights)
    by_row = np.stack([kept, totals, linking.expected, linking.shares, linking.scale], axis=1)
    plan = space.plan
    fits = plan.budget_bytes - plan.memory_bytes >= 2 * transposed.nbytes
    search = _Search(
        matrix, transposed, space.share(weights), space.share(by_row), size, Memo(), fits
    )
    entries = np.diff(matrix.indptr.read()) + 2 * size
    if not fits:
        cost, limit = entries + work * kept, _TASK_ENTRIES
    else:  # A product is far cheaper than an entry, and tasks should be many enough to even out.
        cost = entries + work * kept / 4
        limit = min(_TASK_ENTRIES, max(cost.sum() // (4 * space.runtime.slots), 1 << 17))
    ends = np.cumsum(cost, dtype=np.float64)
    edges = np.unique([0, *np.searchsorted(ends, np.arange(limit, ends[-1], limit)), matrix.rows])
    tasks = [partial(search, *pair) for pair in pairwise(edges.tolist())]
    return Block.stack(space.runtime.run(tasks, "Finding neighbours"))


def _ceiling(work: np.ndarray, budget: float) -> float:
    """The most that any row may take, so that together they stay within the budget."""
    ordered = np.sort(work).astype(np.float64)
    ceilings = (budget - (np.cumsum(ordered) - ordered)) / np.arange(len(work), 0, -1)
    over = np.flatnonzero(ordered > ceilings)
    return float(ceilings[over[0]]) if len(over) else np.inf
