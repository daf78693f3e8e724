"""Which of a store's users are scored: all, the cold ones, or those listed."""

from dataclasses import replace

import numpy as np

from bigloco.runtime.location import Location
from bigloco.serving.users import UserSet
from bigloco.store.arrays import ArrayWriter
from bigloco.store.matrix import Matrix

_USERS_AT_ONCE = 1 << 20


def choose_users(users: UserSet, whom: str | np.ndarray, scratch: Location) -> UserSet:
    """Mark "all" of the first `users.size` users, the "cold" ones, or those with these numbers."""
    marks, size = ArrayWriter(scratch, np.uint8), 0
    for start in range(0, len(users), _USERS_AT_ONCE):
        stop = min(start + _USERS_AT_ONCE, len(users))
        if isinstance(whom, str):
            chosen = np.arange(start, stop) < users.size
            for links in users.wanted if whom == "cold" else ():
                chosen[_filled_rows(links.matrix, start, stop) - start] = False
        else:
            chosen = np.zeros(stop - start, bool)
            chosen[whom[(whom >= start) & (whom < stop)] - start] = True
        marks.append(chosen.view(np.uint8))
        size += int(chosen.sum())
    return replace(users, size=size, chosen=marks.close())


def _filled_rows(matrix: Matrix, start: int, stop: int) -> np.ndarray:
    stop = min(stop, matrix.rows)
    if matrix.keep is None and start < stop:
        return start + np.flatnonzero(np.diff(matrix.indptr.read(start, stop + 1)))
    found = [first + np.flatnonzero(block.counts) for first, block in matrix.blocks(start, stop)]
    return np.concatenate([np.empty(0, int), *found])
