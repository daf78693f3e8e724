"""What an item with few buyers or none borrows from its features.

A ridge regression from features to everything that the model holds for a bought item predicts the
same for any item. With n buyers and the feature weight c, an item then keeps the share n / (n + c)
of its own values, and takes the rest from that prediction.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigloco.kernels import products
from bigloco.kernels.block import Block
from bigloco.kernels.scoring import scatter_rows
from bigloco.kernels.vectors import aligned_zeros, lanes_of
from bigloco.linalg.panel import Panel, Rows
from bigloco.linalg.plan import Needs
from bigloco.linalg.small import safe_inverse
from bigloco.linalg.tasks import sandwich_slab
from bigloco.linalg.workspace import Workspace
from bigloco.methods.whole_life.history import NEIGHBOURS, source_weights
from bigloco.methods.whole_life.neighbours import Linking, strongest
from bigloco.model.model import Dense, Model, Weighting
from bigloco.model.storage import in_memory
from bigloco.store.matrix import Matrix
from bigloco.store.store import Relation
from bigloco.training.data import Training

#: Steps of conjugate gradients. Stopping this early costs nothing in accuracy.
_STEPS = 8
#: In units of the average item's number of features.
_PENALTY = 1.0
#: How many items one may link to; in a larger catalogue than this, as many as its neighbours.
_LINKS, _LARGE = 48, 200_000
#: A feature of more items than this is left to the regression, which sees enough of it.
_COMMON = 1000
#: A weaker likeness than this, times the share that is borrowed, is not worth a link.
_LEAST_LINK = 0.03
#: How many items show what a likeness of features is worth in purchases.
_GAUGED = 2000


def links_for(items: int) -> int:
    return _LINKS if items <= _LARGE else NEIGHBOURS


def with_borrowing(needs: Needs, data: Training) -> Needs:
    items, features = data.count("items"), data.count("features")
    return replace(
        needs,
        panel_rows=needs.panel_rows + items,
        task_rows=max(needs.task_rows, 2 * items),
        held=needs.held + items * (20 * links_for(items) + 64) + 32 * features,
        per_thread=needs.per_thread + 5 * 4 * 32 * features,
    )


@dataclass(frozen=True)
class _Regression:
    """Each slab of a table is solved on its own, by a task that holds a few slabs."""

    features: Matrix
    #: For each item: 1 if the regression learns from it, and the share that it borrows.
    teaches: Rows
    borrows: Rows
    #: Features × 2: the penalty of each, and its diagonal entry in the system.
    by_feature: Rows

    def __call__(self, table: Panel, out: Panel, slab: int) -> None:
        own, teaches = table.read_slab(slab), self.teaches.read(0, table.rows)
        mean = teaches @ own / max(teaches.sum(), 1)
        target = aligned_zeros(self.features.columns, own.shape[1])
        for first, block in self.features.blocks():
            rows = slice(first, first + block.rows)
            centred = (own[rows] - mean) * teaches[rows, None]
            scatter_rows(block, centred.astype(np.float32, copy=False), target)
        weights, mixed = self._solved(target), out.blank_slab(slab)
        borrows = self.borrows.read(0, table.rows)
        for first, block in self.features.blocks():
            rows = slice(first, first + block.rows)
            products.gather(block, borrows[rows], weights, mixed[rows], lanes_of(weights))
            mixed[rows] += own[rows] + borrows[rows, None] * (mean - own[rows])
        out.write_slab(slab, 0, mixed)

    def _solved(self, residual: np.ndarray) -> np.ndarray:
        """(FᵀF + diag(penalties))⁻¹ · `residual`, which is overwritten."""
        penalties, diagonal = self.by_feature.read(0, len(residual)).T[:, :, None]
        solution, direction, image = (aligned_zeros(*residual.shape) for _ in range(3))
        size = np.zeros(residual.shape[1], np.float32)
        for _ in range(_STEPS):
            np.divide(residual, diagonal, out=image)
            size, before = np.einsum("ij,ij->j", residual, image), size
            direction *= size * safe_inverse(before)
            direction += image
            np.multiply(direction, penalties, out=image)
            sandwich_slab(None, self.teaches, self.features, direction, image)
            step = size * safe_inverse(np.einsum("ij,ij->j", direction, image))
            residual -= np.multiply(image, step, out=image)
            solution += np.multiply(direction, step, out=image)
        return solution


def _as_panel(space: Workspace, table: Dense) -> Panel:
    if isinstance(table, Panel):
        return table
    panel = space.panel(*table.shape)
    panel.write(0, table)
    return panel


def borrow(model: Model, data: Training, space: Workspace, weight: float) -> Model:
    """The model, with each item's values mixed with those that its features predict."""
    features, count = data.store.relation("item_features").cached(data.memo), data.count("items")
    buyers = space.column_sums(data.purchases.by_user, 0, data.warm)
    is_described = features.by_user.counts() > 0
    teaches = (is_described & (buyers > 0)).astype(np.float32)
    borrows = (weight / (weight + buyers) * is_described).astype(np.float32)
    squares, holders = (space.column_sums(features.by_user, n, teaches) for n in (2, 0))
    # The penalty follows each feature's own unit, so that a price weighs no more than a tag.
    units = np.where(squares > 1e-30, squares / np.maximum(holders, 1), 1)
    penalties = units * np.float32(_PENALTY * max(holders.sum() / max(teaches.sum(), 1), 1))
    by_feature = np.c_[penalties, penalties + squares]
    solve = _Regression(features.by_user, *map(space.share, (teaches, borrows, by_feature)))

    def mixed(table: Dense) -> Panel:
        panel, out = _as_panel(space, table), space.panel(*table.shape)
        tasks = [partial(solve, panel.part(slabs=[n]), out, n) for n in range(len(panel.widths))]
        space.runtime.run(tasks, "Learning from features")
        return out

    factors, history = model.factors, model.history
    assert factors and factors.items is not None
    bias = np.zeros(count, np.float32) if model.bias is None else model.bias
    bias, popularity, expected_buyers = mixed(np.c_[bias, model.popularity, buyers]).read().T
    is_known = is_described | (buyers > 0)
    if history:
        links = _likeness_links(space, features, in_memory(history.neighbours), buyers, borrows)
        history = replace(
            history,
            weighting=Weighting(source_weights(np.maximum(expected_buyers, 0)) * is_known),
            factors=mixed(history.factors),
            neighbours=links,
        )
    return replace(
        model,
        factors=replace(factors, items=mixed(factors.items)),
        bias=None if model.bias is None else bias.copy(),
        history=history,
        expected_popularity=np.maximum(popularity, np.float32(1e-20)) * is_known,
    )


def _likeness_links(
    space: Workspace, features: Relation, neighbours: Block, buyers: np.ndarray, borrows: np.ndarray
) -> Block:
    """The neighbours, plus links to the items that borrow, from those that share rare features.

    The regression has too few factors to tell thousands of authors or brands apart. A link is the
    cosine of two items' features, times what such a cosine is worth between items that have buyers.
    """
    by_item, by_feature = features.by_user.without_values(), features.by_column.without_values()
    count, holders = by_item.rows, by_feature.counts()
    squares = np.log1p(count / np.maximum(holders, 1), dtype=np.float32) ** 2
    scale = safe_inverse(np.sqrt(space.row_sums(by_item, 0, squares)))
    nothing = np.zeros(count, np.float32)

    def cosines(targets: np.ndarray, sources: np.ndarray | None = None) -> Block:
        rare = squares * (holders <= _COMMON)
        terms = (rare, nothing, nothing, scale, scale * targets, _LEAST_LINK)
        return strongest(space, Linking(by_item, by_feature, *terms), links_for(count), sources)

    teachers = np.flatnonzero(buyers * scale)
    sources = np.zeros(count, bool)
    sources[teachers[:: len(teachers) // _GAUGED + 1]] = True
    gauge, known = (_as_scipy(one) for one in (cosines(buyers > 0, sources), neighbours))
    if not (worth := gauge.multiply(known).sum() / (gauge.multiply(gauge).sum() or 1)):
        return neighbours
    links = cosines(borrows)
    links.values[:] *= worth
    both = known + _as_scipy(links)
    return Block(both.indptr.astype(np.int64), both.indices.astype(np.int32, copy=False), both.data)


def _as_scipy(block: Block) -> Any:
    from scipy.sparse import csr_array

    # With wider offsets than it needs, scipy would widen the columns too.
    indptr = block.indptr.astype(np.int32 if block.indptr[-1] < 2**30 else np.int64)
    return csr_array((block.values, block.indices, indptr), (block.rows, block.rows))
