"""A model's low-rank term and its votes, ready to be applied to weighted rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bigloco.kernels import scoring as kernels
from bigloco.kernels.block import Block
from bigloco.kernels.products import row_sums
from bigloco.kernels.voting import Pending, Voters, add_votes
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
        links, ballots = in_memory(votes.links), in_memory(votes.ballots)
        check_block(links, links.rows, min(ballots.rows, len(votes.voter_weights)), "voters")
        check_block(ballots, ballots.rows, items, "items voted for")
        self.votes, self._items = replace(votes, links=links, ballots=ballots), items
        no_totals = np.empty(0, np.int32), np.empty((0, items), np.float32)
        self.voters = Voters(links, votes.voter_weights, ballots, *no_totals)
        self._narrowed: tuple[np.ndarray, VoteCounter] | None = None
        if shared_pages:
            work = np.empty(links.rows, np.float32)
            row_sums(links, 0, ballots.counts.astype(np.float32), work)
            busy = np.flatnonzero((work > items / 32) & (links.counts > 1))
            busy = busy[np.argsort(-work[busy], kind="stable")[: HOT_BYTES // (4 * items)]]
            hot_rows = np.full(links.rows, -1, np.int32)
            hot_rows[busy] = np.arange(len(busy))
            self.voters = self.voters._replace(hot_rows=hot_rows, hot=self._count(one_hot(busy)))

    def _count(self, linked: Block) -> np.ndarray:
        out = np.zeros((linked.rows, self._items), np.float32)
        add_votes(linked, self.voters, Pending.empty(), out)
        return out

    def _only(self, items: np.ndarray) -> "VoteCounter":
        """A counter of these distinct items alone. The last one is kept for the next call."""
        kept, voters = self._narrowed, self.voters
        if kept is None or not np.array_equal(kept[0], items):
            places = np.full(self._items, -1, np.int32)
            places[items] = np.arange(len(items))
            ballots = voters.ballots.keep((places >= 0)[voters.ballots.indices])
            weights = self.votes.item_weights
            votes = replace(
                self.votes,
                ballots=ballots._replace(indices=places[ballots.indices]),
                item_weights=None if weights is None else weights[items],
            )
            counter = VoteCounter(votes, len(items), shared_pages=False)
            hot = voters.hot.take(items, axis=1)
            counter.voters = counter.voters._replace(hot_rows=voters.hot_rows, hot=hot)
            self._narrowed = kept = items, counter
        return kept[1]

    def linked(self, weighted: Block) -> Block:
        """Weighted rows as the kernels take them: checked, and with the links' own weights."""
        if self.votes.link_weights is not None:
            weighted = Weighting(self.votes.link_weights).apply(weighted)
        check_block(weighted, weighted.rows, self.voters.links.rows, "pages")
        return weighted

    def __call__(self, weighted: Block, items: np.ndarray | None = None) -> np.ndarray:
        """Rows × items, or rows × these `items`."""
        if items is not None:
            distinct, places = np.unique(items, return_inverse=True)
            # For many items, narrowing the counter would take more than it saves.
            if len(distinct) <= self._items // 4:
                return self._only(distinct)(weighted)[:, places]
        out = self._count(self.linked(weighted))
        if self.votes.item_weights is not None:
            out *= self.votes.item_weights
        return out if items is None else out[:, items]
