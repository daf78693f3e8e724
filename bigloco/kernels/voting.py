"""Scores of the form likes · links · diag(weights) · ballots, and top lists by them."""

from typing import NamedTuple

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.products import value_at
from bigloco.kernels.ranking import Candidates, offer, worst_score
from bigloco.kernels.vectors import prefetch

#: A hot page's totals are bounded in runs of this many items.
RUN = 64
_VOTERS_AT_ONCE = 256
#: Far above float32's error in a sum, relative to its terms.
_SLACK = np.float32(1.001)


class Voters(NamedTuple):
    links: Block
    weights: np.ndarray
    ballots: Block
    #: For each page, its row of `hot` or -1. It may be empty if `hot` is.
    hot_rows: np.ndarray
    #: Pages × items: the totals of the pages with the most voters.
    hot: np.ndarray


class Pending(NamedTuple):
    """Room for some voters whose ballots have been found, and not yet counted."""

    starts: np.ndarray
    stops: np.ndarray
    weights: np.ndarray

    @staticmethod
    def empty() -> "Pending":
        return Pending(*(np.empty(_VOTERS_AT_ONCE, kind) for kind in ("u8", "u8", "f4")))


@inlined
def _hot_row(voters: Voters, page: int) -> int:
    return voters.hot_rows[page] if len(voters.hot) else -1


@inlined
def _count(voters: Voters, page: int, value: float, pending: Pending, scores: np.ndarray) -> None:
    """Add one page's votes. Its voters are looked up first, so that their cache misses overlap."""
    links, ballots, (starts, stops, weights) = voters.links, voters.ballots, pending
    for first in range(links.indptr[page], links.indptr[page + 1], len(starts)):
        count = min(len(starts), links.indptr[page + 1] - first)
        for at in range(count):
            voter = np.uint32(links.indices[first + at])
            starts[at], stops[at] = ballots.indptr[voter], ballots.indptr[voter + 1]
            weights[at] = value * value_at(links.values, first + at) * voters.weights[voter]
        for at in range(count):
            prefetch(ballots.indices, starts[at])
        for at in range(count):
            weight = weights[at]
            for vote in range(starts[at], stops[at] if weight != 0 else starts[at]):
                scores[np.uint32(ballots.indices[vote])] += weight * value_at(ballots.values, vote)


@inlined
def _add(total: np.ndarray, scale: float, row: np.ndarray) -> None:
    for at in range(np.uint64(len(row))):
        total[at] += scale * row[at]


@kernel
def add_votes(likes: Block, voters: Voters, pending: Pending, out: np.ndarray) -> None:
    """out += every user's votes for every item."""
    for user in range(len(likes.indptr) - 1):
        for entry in range(likes.indptr[user], likes.indptr[user + 1]):
            page, value = likes.indices[entry], value_at(likes.values, entry)
            if _hot_row(voters, page) >= 0:
                _add(out[user], value, voters.hot[_hot_row(voters, page)])
            else:
                _count(voters, page, value, pending, out[user])


@kernel
def best_voted(
    likes: Block, voters: Voters, hot_bounds: np.ndarray, scale: np.ndarray, items: Candidates,
    excluded: Block, heaps: np.ndarray, pending: Pending, scratch: np.ndarray, hot: np.ndarray,
) -> None:  # fmt: skip
    """Fill each user's heap by votes × `scale`, which is NaN to bar an item.

    The hot pages' totals are read only for the runs of items that they could bring onto the list:
    `hot_bounds` has the largest magnitude in each run. `scratch` is zeros, with a place for each
    item, each run and each item of a run; `hot` has a place for each like of a user.
    """
    count, runs = len(scale), hot_bounds.shape[1]
    scores, bounds, sums = scratch[:count], scratch[count : count + runs], scratch[count + runs :]
    for user in range(len(heaps)):
        heap, hot_likes = heaps[user], 0
        bounds[:] = 0
        for entry in range(likes.indptr[user], likes.indptr[user + 1]):
            page, value = likes.indices[entry], value_at(likes.values, entry)
            if _hot_row(voters, page) >= 0:
                _add(bounds, abs(value) * _SLACK, hot_bounds[_hot_row(voters, page)])
                hot[hot_likes] = entry
                hot_likes += 1
            else:
                _count(voters, page, value, pending, scores)
        for run in range(runs):
            begin, end = np.uint64(run * RUN), np.uint64(min(run * RUN + RUN, count))
            floor, bound, nominees = worst_score(heap), bounds[run], np.int32(0)
            for at in range(begin, end):
                most = max((scores[at] + bound) * scale[at], (scores[at] - bound) * scale[at])
                nominees = np.int32(nominees | np.int32(most >= floor))
            if nominees:
                sums[:] = 0
                for entry in hot[:hot_likes]:
                    totals = voters.hot[voters.hot_rows[likes.indices[entry]]]
                    _add(sums, value_at(likes.values, entry), totals[begin:end])
                for at in range(begin, end):
                    score = (scores[at] + sums[at - begin]) * scale[at]
                    if score >= floor:
                        offer(heap, score, items, at, excluded, user)
            for at in range(begin, end):
                scores[at] = 0
