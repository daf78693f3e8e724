"""A fold's test users: what a method is told of them, and what it is judged on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bigloco.kernels.block import Block, offsets_of
from bigloco.kernels.products import pair_buckets
from bigloco.model.model import Inputs
from bigloco.runtime.location import Location
from bigloco.scoring.terms import one_hot
from bigloco.store.arrays import Array, write_array
from bigloco.store.matrix import NO_TIME, Matrix, cut_rows

#: A batch of test users has about this many likes and purchases, and at most this many users.
_BATCH_ENTRIES, _BATCH_USERS = 500_000, 10_000


class Batch(NamedTuple):
    """Some test users, with a row for each in every block."""

    #: With --split history, how many of each user's purchases are known.
    known: int | None
    users: np.ndarray
    inputs: Inputs
    #: What may not be in their lists.
    excluded: Block
    #: At least one item in each row.
    truth: Block

    def take(self, rows: np.ndarray) -> "Batch":
        blocks = (self.inputs.take(rows), self.excluded.take(rows), self.truth.take(rows))
        return Batch(self.known, self.users[rows], *blocks)


@dataclass(frozen=True)
class HeldOut:
    """Handles on stored data, small enough to send with a task."""

    #: In ascending order.
    users: Array
    #: Where each batch starts among them, and then their number.
    bounds: tuple[int, ...]
    truth: Matrix
    likes: Matrix | None
    #: The wanted purchases that a method may read, and all those that it may not recommend.
    purchases: Matrix | None = None
    excluded: Matrix | None = None
    #: With --split history: how many purchases move from the truth to the inputs, in each test.
    known: tuple[int, ...] = ()
    seed: int = 0

    @staticmethod
    def of(users: np.ndarray, truth: Matrix, likes: Matrix | None, folder: Location) -> "HeldOut":
        sizes = np.full(len(users), _BATCH_ENTRIES // _BATCH_USERS, np.int32)
        for matrix in filter(None, (truth, likes)):
            for start, stop, mine in spans_with(matrix, users):
                counts = np.diff(matrix.indptr.read(start, stop + 1))[users[mine] - start]
                sizes[mine] = np.maximum(sizes[mine], counts)
        bounds = tuple(cut_rows(offsets_of(sizes), _BATCH_ENTRIES).tolist())
        stored = write_array(folder, users.astype(np.int32, copy=False))
        return HeldOut(stored, bounds, truth, likes)

    def __len__(self) -> int:
        """The number of batches."""
        return len(self.bounds) - 1

    def users_of(self, number: int) -> np.ndarray:
        return self.users.read(*self.bounds[number : number + 2])

    def batches(self, number: int) -> Iterator[Batch]:
        """One batch; with --split history, once for each length that some of its users exceed."""
        users = self.users_of(number)
        likes, purchases, excluded, truth = (
            _rows(matrix, users)
            for matrix in (self.likes, self.purchases, self.excluded, self.truth)
        )
        whole = Batch(None, users, Inputs(likes, purchases, one_hot(users)), excluded, truth)
        if not self.known:
            yield whole
            return
        places = self.places(users, truth)
        for known in self.known:
            if len(rows := np.flatnonzero(truth.counts > known)):
                shown, hidden = truth.keep(places < known), truth.keep(places >= known)
                inputs = whole.inputs._replace(purchases=shown)
                yield Batch(known, users, inputs, shown, hidden).take(rows)

    def places(self, users: np.ndarray, truth: Block) -> np.ndarray:
        """For each entry of these users' truth, how many of the user's others become known first.

        Earlier purchases come first, and those with no time last. Ties fall at random.
        """
        rows, chance = truth.row_of_entries(), np.empty(len(truth.indices), np.int32)
        pair_buckets(users[rows], truth.indices, self.seed + 2, 2**31 - 1, chance)
        keys = [chance]
        if "time" in self.truth.fields:
            times = times_of(self.truth, users).values
            keys += [times, times == NO_TIME]
        places = np.empty(len(rows), np.int64)
        places[np.lexsort([*keys, rows])] = np.arange(len(rows)) - truth.indptr[rows]
        return places


def _rows(matrix: Matrix | None, users: np.ndarray) -> Block:
    return replace(matrix, memo=None).take(users) if matrix else Block.empty(len(users))


def spans_with(matrix: Matrix, users: np.ndarray) -> Iterator[tuple[int, int, slice]]:
    """Ranges of rows of a block or less that cover ascending users, and which users each has."""
    for start, stop in matrix.spans():
        low, high = np.searchsorted(users, np.array([start, stop], users.dtype))
        if high > low:
            yield int(users[low]), int(users[high - 1]) + 1, slice(low, high)


def timed_rows(matrix: Matrix, start: int, stop: int) -> Block:
    """Rows of a matrix, after its filter, with each entry's int64 time as its value."""
    indptr, read = matrix.reader(start, stop)
    block = Block(indptr, read("indices"), read("time"))
    return block.keep(matrix.keep(block.row_of_entries() + start, read)) if matrix.keep else block


def times_of(matrix: Matrix, users: np.ndarray) -> Block:
    return Block.stack(
        [
            timed_rows(matrix, start, stop).take(users[mine] - start)
            for start, stop, mine in spans_with(matrix, users)
        ]
    )


def pairs_of(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """One int64 for each pair, which sorts by row and then by column."""
    pairs: np.ndarray = rows.astype(np.int64) << 32 | columns
    return pairs


def is_among(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return np.zeros(len(values), bool)
    found: np.ndarray = ascending.take(np.searchsorted(ascending, values), mode="clip") == values
    return found
