"""Exact top-N for a model that only counts votes, without a table of users × items."""

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.ranking import Candidates, empty_heaps
from bigloco.kernels.voting import RUN, Pending, best_voted
from bigloco.model.model import Inputs
from bigloco.scoring.catalogue import Lists, keys_of, lists_of
from bigloco.scoring.checks import check_block
from bigloco.scoring.terms import VoteCounter


class VoteSearch:
    def __init__(
        self,
        counter: VoteCounter,
        order: np.ndarray,
        eligible: np.ndarray,
        scale: np.ndarray | None,
    ) -> None:
        self._counter, self._order, self._most = counter, np.append(order, -1), eligible.sum()
        self._scale = np.where(eligible, 1, np.nan).astype(np.float32)
        for factor in (counter.votes.item_weights, scale):
            self._scale *= 1 if factor is None else factor
        count, hot = len(order), counter.voters.hot
        runs = np.arange(0, count, RUN)
        self._bounds = np.maximum(
            np.maximum.reduceat(hot, runs, axis=1), -np.minimum.reduceat(hot, runs, axis=1)
        )
        nothing = np.empty((count, 0), np.float32), np.empty(0, np.float32)
        self._items = Candidates(*nothing, np.arange(count, dtype=np.int32), keys_of(order))

    def search(self, rows: Inputs, top: int, excluded: Block) -> Lists:
        votes = self._counter.votes
        likes = self._counter.linked(votes.weighting.apply(rows.get(votes.input)))
        check_block(excluded, rows.rows, None, "excluded items")
        heaps = empty_heaps(rows.rows, min(top, self._most))
        if heaps.size:
            scratch = np.zeros(len(self._scale) + self._bounds.shape[1] + RUN, np.float32)
            room = (Pending.empty(), scratch, np.empty(likes.counts.max(), np.int64))
            tables = (self._counter.voters, self._bounds, self._scale, self._items)
            best_voted(likes, *tables, excluded, heaps, *room)
        return lists_of(heaps, self._order)
