"""Cosine neighbours on R: scores are S · R among users (equation 1), or R · S among items."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bigloco.kernels.block import Block, offsets_of
from bigloco.kernels.ranking import empty_heaps, nearest_rows, unpack
from bigloco.linalg.panel import Rows
from bigloco.linalg.plan import Needs
from bigloco.linalg.svd import inverse_lengths
from bigloco.methods.warm.base import Warm
from bigloco.model.model import Votes
from bigloco.model.storage import in_memory
from bigloco.runtime.shared import Memo
from bigloco.store.matrix import Matrix
from bigloco.training.data import Training
from bigloco.training.method import Settings

_TASKS_PER_SLOT = 8


def _neighbours(
    matrix: Matrix,
    transposed: Matrix,
    inverse_norms: Rows,
    size: int,
    memo: Memo,
    start: int,
    stop: int,
) -> Block:
    whole = memo.get("transposed", partial(in_memory, transposed))
    sums = np.full(matrix.rows, np.nan, np.float32)
    touched = np.empty(matrix.rows + 1, np.int32)
    norms, found = inverse_norms.read(0, matrix.rows), []
    for first, block in matrix.blocks(start, stop):
        heaps = empty_heaps(block.rows, size)
        nearest_rows(block, first, whole, norms, sums, touched, heaps)
        keys, cosines = unpack(heaps)
        real = keys >= 0
        found.append(Block(offsets_of(real.sum(axis=1)), keys[real], cosines[real]))
    return Block.stack(found)


class _Knn(Warm):
    takes = ("neighbours",)
    among: str

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        rows = data.count(cls.among)
        lists = rows * (20 * min(data.options.neighbours, rows) + 12 * data.runtime.task_threads)
        return Needs(
            data=2 * data.history.by_user.nbytes,
            held=2 * data.history.by_user.nbytes + lists,
            note=(
                "Purchases and neighbour lists are held in memory. Time grows with the number "
                "of pairs that share a purchase."
            ),
        )

    @classmethod
    def scoring_bytes(cls, data: Training, rank: int) -> int:
        return data.history.by_user.nbytes

    def similarities(self, matrix: Matrix, transposed: Matrix) -> Block:
        """For each row, its nearest other rows and their cosines."""
        space = self.space
        norms = inverse_lengths(space.row_sums(matrix, 2, np.ones(matrix.columns, np.float32)))
        size = min(self.data.options.neighbours, matrix.rows)
        task = partial(_neighbours, matrix, transposed, space.share(norms), size, Memo())
        edges = np.unique(
            np.linspace(0, matrix.rows, _TASKS_PER_SLOT * space.runtime.slots + 1).astype(int)
        ).tolist()
        return Block.stack(
            space.runtime.run(
                [partial(task, *pair) for pair in pairwise(edges)], "Finding neighbours"
            )
        )


class UserKnn(_Knn):
    name, among = "user-knn", "users"

    def parts(self, settings: Settings) -> dict[str, Any]:
        history = self.data.history
        links = self.similarities(history.by_user, history.by_column)
        votes = Votes(
            self.known_users(),
            links,
            np.ones(links.rows, np.float32),
            history.by_user,
            input="user",
        )
        return {
            "votes": votes,
            "facts": {"neighbours": self.data.options.neighbours, "ratings_in": "ballots"},
        }


class ItemKnn(_Knn):
    name, among = "item-knn", "items"

    def parts(self, settings: Settings) -> dict[str, Any]:
        history = self.data.history
        ballots = self.similarities(history.by_column, history.by_user)
        votes = Votes(
            self.known_users(),
            history.by_user,
            np.ones(ballots.rows, np.float32),
            ballots,
            input="user",
        )
        return {
            "votes": votes,
            "facts": {"neighbours": self.data.options.neighbours, "ratings_in": "links"},
        }
