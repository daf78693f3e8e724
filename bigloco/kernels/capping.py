"""The greedy walk that keeps at most a few items of each group on a list.

`groups` has a row for each item, with its groups, and `members` is its transpose. `counts` has a
zero for each group, before and after. Lists are padded with -1.
"""

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.jit import inlined, kernel


@inlined
def _count(listed: np.ndarray, groups: Block, step: int, counts: np.ndarray) -> int:
    """Add `step` to the groups of a list's items, and return the list's length."""
    length = 0
    while length < len(listed) and listed[length] >= 0:
        for entry in range(groups.indptr[listed[length]], groups.indptr[listed[length] + 1]):
            counts[groups.indices[entry]] += step
        length += 1
    return length


@kernel
def extend_lists(
    ranked: np.ndarray, ranked_scores: np.ndarray, users: np.ndarray, groups: Block, most: int,
    counts: np.ndarray, items: np.ndarray, scores: np.ndarray,
) -> None:  # fmt: skip
    """Walk down each row of `ranked`, adding to its user's list every item that still fits."""
    for row in range(len(users)):
        listed = items[users[row]]
        length = _count(listed, groups, 1, counts)
        for place in range(ranked.shape[1]):
            item = ranked[row, place]
            if item < 0 or length == len(listed):
                break
            fits = True
            for entry in range(groups.indptr[item], groups.indptr[item + 1]):
                fits &= counts[groups.indices[entry]] < most
            if fits:
                listed[length], scores[users[row], length] = item, ranked_scores[row, place]
                _count(listed[length : length + 1], groups, 1, counts)
                length += 1
        _count(listed, groups, -1, counts)


@kernel
def strike_out(
    items: np.ndarray, users: np.ndarray, groups: Block, members: Block, most: int,
    counts: np.ndarray, scores: np.ndarray,
) -> None:  # fmt: skip
    """In each row of `scores`, put NaN for its user's items and for all items of full groups."""
    for row in range(len(users)):
        listed = items[users[row]]
        for item in listed[: _count(listed, groups, 1, counts)]:
            scores[row, item] = np.nan
            for entry in range(groups.indptr[item], groups.indptr[item + 1]):
                group = groups.indices[entry]
                if counts[group] >= most:
                    for member in range(members.indptr[group], members.indptr[group + 1]):
                        scores[row, members.indices[member]] = np.nan
                counts[group] = 0
