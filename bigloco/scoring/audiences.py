"""The best users for each of some items, by scores that compare across users."""

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.ranking import Candidates, collect, empty_heaps, unpack
from bigloco.model.model import Inputs
from bigloco.scoring.scorer import Scorer


def comparable_scores(scorer: Scorer, rows: Inputs, items: np.ndarray) -> np.ndarray:
    """Users × these items: the scores of the users' own lists, on one scale for all users.

    A user of whom the model knows nothing scores 0. Their list is by popularity, which is on
    another scale, and would put them first for every item.
    """
    scores = scorer.whole_scores(rows, items)
    scores[~scorer.known(rows)] = 0
    return scores


class BestUsers:
    """The best `top` users so far for each item, in 8 bytes each. The lower number wins a tie."""

    def __init__(self, items: np.ndarray, top: int) -> None:
        """`items` are distinct numbers of the model's."""
        self._items, self._heaps = items, empty_heaps(len(items), top)

    def add(self, scorer: Scorer, rows: Inputs, users: np.ndarray, excluded: Block) -> None:
        """Offer the users with these numbers, each for all items but their `excluded` ones."""
        columns = np.full(len(scorer.model.order), -1, np.int32)
        columns[self._items] = np.arange(len(self._items))
        step = scorer.step(len(self._items))
        for start in range(0, len(users) if self._heaps.size else 0, step):
            stop = min(start + step, len(users))
            some = Inputs(*(block.slice(start, stop) for block in rows))
            scores = np.ascontiguousarray(comparable_scores(scorer, some, self._items).T)
            barred = excluded.slice(start, stop)
            places = columns[barred.indices]
            scores[places[places >= 0], barred.row_of_entries()[places >= 0]] = np.nan
            # The kernel that finds a user's best items, with the two sides exchanged.
            numbers, none = users[start:stop].astype(np.int32), np.zeros(stop - start, np.float32)
            candidates = Candidates(np.empty((0, 0), np.float32), none, numbers, numbers)
            collect(scores, candidates, Block.empty(len(scores)), self._heaps)

    def merge(self, other: "BestUsers") -> None:
        """Take in the best of other users, for the same items."""
        both = np.hstack([self._heaps, other._heaps])
        both.sort()
        self._heaps = both[:, other._heaps.shape[1] :].copy()  # A sorted row is a heap.

    def ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """Items × top users, best first and padded with -1, and their scores."""
        return unpack(np.sort(self._heaps)[:, ::-1])
