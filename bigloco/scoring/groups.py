"""Lists with at most a few items of each group: what a greedy walk down the full ranking gives.

The walk starts on a short ranking, which is cheap. For a user whose list is not full by its end,
every score is computed, the items of full groups are struck out, and the best of the rest are
walked in turn. Each such round fills the list or another group.
"""

import numpy as np

from bigloco.kernels import capping as kernels
from bigloco.kernels.block import Block, offsets_of
from bigloco.model.model import Inputs
from bigloco.scoring.catalogue import Catalogue
from bigloco.scoring.checks import check_block
from bigloco.scoring.scorer import Ranking, Scorer

#: The short ranking is this many times as long as the list.
DEPTH = 4


class Groups:
    """Each item's groups. An item in several needs a free place in each; one in none is free."""

    def __init__(self, of_items: Block, order: np.ndarray, eligible: np.ndarray) -> None:
        """`of_items` has a row for each item, without repeats. `order` says who wins a tie."""
        check_block(of_items, len(order), None, "groups")
        self.of_items = of_items
        self._members = Block(
            offsets_of(np.bincount(of_items.indices)),
            of_items.row_of_entries()[np.argsort(of_items.indices, kind="stable")],
        )
        self._catalogue = Catalogue(order, eligible, None, None)

    def top(self, scorer: Scorer, rows: Inputs, top: int, excluded: Block, most: int) -> Ranking:
        """As `scorer.top`, with at most `most` items of a group. The same items are eligible."""
        short = scorer.top(rows, DEPTH * top, excluded)
        lists = self._empty_lists(rows.rows, top)
        unfinished = self._walk((short.items, short.scores), np.arange(rows.rows), most, lists)
        step = scorer.step(self.of_items.rows)
        for at in range(0, len(unfinished), step):
            users = unfinished[at : at + step]
            self._finish(scorer.whole_scores(rows.take(users)), users, excluded, most, lists)
        return Ranking(*lists, short.drew_on)

    def select(self, scores: np.ndarray, top: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The lists and their scores, from users × items scores, which are overwritten."""
        lists, users = self._empty_lists(len(scores), top), np.arange(len(scores))
        self._finish(scores, users, Block.empty(len(users)), most, lists)
        return lists

    def _empty_lists(self, users: int, top: int) -> tuple[np.ndarray, np.ndarray]:
        shape = (users, min(top, len(self._catalogue)))
        return np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)

    def _finish(
        self,
        scores: np.ndarray,
        users: np.ndarray,
        excluded: Block,
        most: int,
        lists: tuple[np.ndarray, np.ndarray],
    ) -> None:
        scores, counts = np.ascontiguousarray(scores), np.zeros(self._members.rows, np.int32)
        while len(users):
            kernels.strike_out(lists[0], users, self.of_items, self._members, most, counts, scores)
            ranked = self._catalogue.select(scores, lists[0].shape[1], excluded.take(users))
            left = self._walk(ranked, users, most, lists)
            if len(left) < len(users):
                scores, users = scores[np.isin(users, left)], left

    def _walk(
        self,
        ranked: tuple[np.ndarray, np.ndarray],
        users: np.ndarray,
        most: int,
        lists: tuple[np.ndarray, np.ndarray],
    ) -> np.ndarray:
        """Extend these users' lists, and return the users whose lists may grow further."""
        counts, depth = np.zeros(self._members.rows, np.int32), ranked[0].shape[1]
        items, scores = map(np.ascontiguousarray, ranked)
        kernels.extend_lists(items, scores, users, self.of_items, most, counts, *lists)
        if depth == len(self._catalogue):
            return users[:0]
        left: np.ndarray = users[(lists[0][users, -1] < 0) & (items[:, -1] >= 0)]
        return left
