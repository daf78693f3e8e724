"""Who is to be scored: their ids, likes and purchases, as stored arrays that any task can read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.text import Text
from bigloco.runtime.shared import Memo
from bigloco.serving.numbering import joined, renumbered, united
from bigloco.store import matrix as matrices
from bigloco.store.arrays import Array
from bigloco.store.ids import StoredIds
from bigloco.store.matrix import Matrix, cut_rows

_ENTRIES_PER_BATCH = 1 << 18
#: What scoring takes for each like or purchase in a batch.
_BYTES_PER_ENTRY = 48


@dataclass(frozen=True, eq=False)
class Links:
    """Users' links to pages or items. A user past the matrix's last row has none."""

    matrix: Matrix
    #: The ids of its columns, and the job's number for each or -1; None if they are the job's.
    ids: StoredIds | None = None
    numbers: Array | None = None

    def load(self, start: int, stop: int) -> Block:
        have = min(max(self.matrix.rows, start), stop)
        parts = [self.matrix.load(start, have)] if have > start else []
        return Block.stack(parts + [Block.empty(stop - have)] * (stop > have))

    def in_job_numbers(self, block: Block, memo: Memo) -> Block:
        if self.numbers is None:
            return block
        return renumbered(block, memo.get(self.numbers.location, self.numbers.read))


class Batch(NamedTuple):
    """A few users, with pages in the model's numbers and items in the job's."""

    #: Their numbers in the set, ascending.
    users: np.ndarray
    likes: Block
    #: Each row of these two has its items in order.
    purchases: Block
    barred: Block
    #: The likes and purchases that were left out, since the job has no number for them.
    dropped_likes: int
    dropped_purchases: int


@dataclass(frozen=True)
class UserSet:
    #: Users are numbered through these in turn: a store's, then those that only tables name.
    ids: list[StoredIds]
    #: How many are to be scored.
    size: int
    #: The mean length of an id.
    id_bytes: float
    #: 1 for each user to be scored; None if all are.
    chosen: Array | None = None
    likes: Links | None = None
    #: A purchase counts if it is in some of `wanted` and none of `unwanted`.
    wanted: list[Links] = field(default_factory=list)
    unwanted: list[Links] = field(default_factory=list)
    #: What each user may not be given: whatever they bought, refunded or rated, and exclusions.
    barred: list[Links] = field(default_factory=list)
    #: For each warm model, by its place in the job, each user's number in it or -1.
    known_as: dict[int, Array] = field(default_factory=dict)
    #: The likes that were left out on reading, since the model lacks their page.
    dropped_likes: int = 0

    def __len__(self) -> int:
        return sum(map(len, self.ids))

    @property
    def _links(self) -> list[Links]:
        likes = [self.likes] if self.likes else []
        return list(dict.fromkeys([*likes, *self.wanted, *self.unwanted, *self.barred]))

    @property
    def batch_bytes(self) -> int:
        """What a batch takes beyond the usual, for a user with millions of likes or purchases."""
        return sum(longest_row_bytes(links.matrix) for links in self._links)

    def load_ids(self, start: int, stop: int) -> Text:
        texts = []
        for part in self.ids:
            if max(start, 0) < min(stop, len(part)):
                texts.append(part.load(max(start, 0), min(stop, len(part))).text)
            start, stop = start - len(part), stop - len(part)
        return joined(texts)

    def warm_numbers(self, start: int, stop: int) -> dict[int, np.ndarray]:
        return {at: numbers.read(start, stop) for at, numbers in self.known_as.items()}

    def batches(self, start: int, stop: int, memo: Memo) -> Iterator[Batch]:
        """The chosen users from `start` to `stop`, with a bounded number of entries at a time."""
        chosen = self.chosen.read(start, stop) > 0 if self.chosen else np.ones(stop - start, bool)
        edges = [low for links in self._links for low, _ in links.matrix.spans(start, stop)]
        for low, high in pairwise(sorted({start, *edges, stop})):
            users = np.flatnonzero(chosen[low - start : high - start])
            if not len(users):
                continue
            blocks = {links: links.load(low, high) for links in self._links}
            entries = sum((one.indptr for one in blocks.values()), np.zeros(high - low + 1, int))
            for first, last in pairwise(cut_rows(entries, _ENTRIES_PER_BATCH).tolist()):
                some = users[slice(*np.searchsorted(users, [first, last]))]
                if len(some) == last - first:
                    rows = {links: one.slice(first, last) for links, one in blocks.items()}
                else:
                    rows = {links: one.take(some) for links, one in blocks.items()}
                if len(some):
                    yield self._batch(some + low, rows, memo)

    def _batch(self, users: np.ndarray, rows: dict[Links, Block], memo: Memo) -> Batch:
        moved = {links: links.in_job_numbers(block, memo) for links, block in rows.items()}
        dropped = {links: len(rows[links].indices) - len(moved[links].indices) for links in rows}
        wanted, unwanted, barred = (
            [moved[links] for links in some] for some in (self.wanted, self.unwanted, self.barred)
        )
        all_barred = united(barred, len(users))
        return Batch(
            users,
            moved[self.likes] if self.likes else Block.empty(len(users)),
            all_barred if self.wanted == self.barred else united(wanted, len(users), unwanted),
            all_barred,
            dropped[self.likes] if self.likes else 0,
            sum(dropped[links] for links in self.wanted),
        )


def longest_row_bytes(matrix: Matrix) -> int:
    """A block outgrows the usual size only by its last row, so no row need be read."""
    longest = int(np.diff(matrix.marks[:, 1]).max(initial=0))
    return _BYTES_PER_ENTRY * longest * (longest > 1.25 * matrices.BLOCK_SIZE)
