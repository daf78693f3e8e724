"""A model's low-rank term and its votes, ready to be applied to weighted rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bigloco.kernels import scoring as kernels
from bigloco.kernels.block import Block
from bigloco.kernels.products import row_sums
from bigloco.linalg.panel import Panel
from bigloco.model.model import Dense, Factors, Votes, Weighting
from bigloco.model.storage import in_memory
from bigloco.scoring.checks import check_block

#: The most scores or features that one step holds.
STEP_VALUES = 1 << 21
HOT_BYTES = 100_000_000


def one_hot(columns: np.ndarray) -> Block:
    """A row for each column number, with that one entry; -1 gives an empty row."""
    return Block(np.arange(len(columns) + 1), columns.astype(np.int32)).keep(columns >= 0)


def dense(table: Dense, start: int = 0, stop: int | None = None) -> np.ndarray:
    return table.read(start, stop) if isinstance(table, Panel) else table[start:stop]


def _slabs(table: Dense) -> Iterator[np.ndarray]:
    if isinstance(table, Panel):
        return map(table.read_slab, range(len(table.widths)))
    return iter([table])


class Embedder:
    """Computes x · V. Tables that are still panels are read a slab at a time."""

    def __init__(self, factors: Factors) -> None:
        self.factors = factors
        self._likers = Block.empty(0)
        if factors.likers is not None and factors.by_liker is not None:
            self._likers = in_memory(factors.likers, factors.pages.shape[0])
            check_block(self._likers, self._likers.rows, factors.by_liker.shape[0], "likers")
        self._pages = min(factors.pages.shape[0] + self._likers.rows, len(factors.weighting.pages))

    def __call__(self, weighted: Block) -> np.ndarray:
        check_block(weighted, weighted.rows, self._pages, "pages")
        factors = self.factors
        out = self._product(weighted, factors.pages, factors.by_liker)
        if factors.added is not None and factors.added_rows is not None:
            rows = factors.added_rows[weighted.indices].astype(np.int32, copy=False)
            moved = weighted._replace(indices=rows).keep(rows >= 0)
            check_block(moved, weighted.rows, factors.added.shape[0], "added rows")
            out += self._product(moved, factors.added)
        return out

    def _product(self, weighted: Block, table: Dense, by_liker: Dense | None = None) -> np.ndarray:
        parts, weights = [], self.factors.weighting.pages
        by_likers = None if by_liker is None else _slabs(by_liker)
        for slab in _slabs(table):
            likers = next(by_likers) if by_likers else slab
            parts.append(np.empty((weighted.rows, slab.shape[1]), np.float32))
            total = np.empty(slab.shape[1])
            kernels.embed(weighted, slab, weights, self._likers, likers, total, parts[-1])
            del slab, likers
        if len(parts) != 1:
            parts = [np.hstack([*parts, np.empty((weighted.rows, 0), np.float32)])]
        return np.ascontiguousarray(parts[0][:, : table.shape[1]])


class VoteCounter:
    """Counts votes. The pages with the most voters have their totals worked out once."""

    def __init__(self, votes: Votes, items: int, shared_pages: bool) -> None:
        self.votes, self._items, self._shared_pages = votes, items, shared_pages
        self._links = in_memory(votes.links)
        self._ballots = in_memory(votes.ballots)
        voters = min(self._ballots.rows, len(votes.voter_weights))
        check_block(self._links, self._links.rows, voters, "voters")
        check_block(self._ballots, self._ballots.rows, items, "items voted for")
        self._hot_rows = np.empty(0, np.int32)
        self._hot = np.empty((0, items), np.float32)
        self._narrowed: tuple[np.ndarray, VoteCounter] | None = None
        if shared_pages:
            work = np.empty(self._links.rows, np.float32)
            row_sums(self._links, 0, self._ballots.counts.astype(np.float32), work)
            busy = np.flatnonzero((work > items / 16) & (self._links.counts > 1))
            busy = busy[np.argsort(-work[busy], kind="stable")[: HOT_BYTES // (4 * items)]]
            self._hot = self._count(one_hot(busy))
            self._hot_rows = np.full(self._links.rows, -1, np.int32)
            self._hot_rows[busy] = np.arange(len(busy))

    def _count(self, weighted: Block) -> np.ndarray:
        check_block(weighted, weighted.rows, self._links.rows, "pages")
        out = np.zeros((weighted.rows, self._items), np.float32)
        voters = (self._links, self.votes.voter_weights, self._ballots)
        kernels.add_votes(weighted, *voters, self._hot_rows, self._hot, out)
        return out

    def _only(self, items: np.ndarray) -> "VoteCounter":
        """A counter of these distinct items alone. The last one is kept for the next call."""
        kept = self._narrowed
        if kept is None or not np.array_equal(kept[0], items):
            places = np.full(self._items, -1, np.int32)
            places[items] = np.arange(len(items))
            ballots = self._ballots.keep((places >= 0)[self._ballots.indices])
            ballots = ballots._replace(indices=places[ballots.indices])
            weights = self.votes.item_weights
            votes = replace(
                self.votes,
                links=self._links,
                ballots=ballots,
                item_weights=None if weights is None else weights[items],
            )
            self._narrowed = kept = items, VoteCounter(votes, len(items), shared_pages=False)
        return kept[1]

    def __call__(self, weighted: Block, items: np.ndarray | None = None) -> np.ndarray:
        """Rows × items, or rows × these `items`."""
        if items is not None:
            distinct, places = np.unique(items, return_inverse=True)
            return self._only(distinct)(weighted)[:, places]
        if self.votes.link_weights is not None:
            weighted = Weighting(self.votes.link_weights).apply(weighted)
        out = self._count(weighted)
        if self.votes.item_weights is not None:
            out *= self.votes.item_weights
        return out
