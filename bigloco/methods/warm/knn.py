"""Cosine neighbours on R: scores are S · R among users (equation 1), or R · S among items."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np

from bigloco.configs.warm import KnnConfig
from bigloco.kernels.block import Block, offsets_of
from bigloco.kernels.ranking import empty_heaps, nearest_rows, unpack
from bigloco.linalg.panel import Rows
from bigloco.linalg.plan import Needs
from bigloco.linalg.small import inverse_lengths
from bigloco.methods.warm.base import Warm, known_users
from bigloco.model.facts import Report, Settings
from bigloco.model.model import Model, Votes
from bigloco.model.storage import in_memory
from bigloco.runtime.shared import Memo
from bigloco.store.matrix import Matrix
from bigloco.training.data import Training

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


class _Knn(Warm[KnnConfig]):
    among: str
    #: The part of the votes that holds the ratings.
    ratings_in: Literal["links", "ballots"]

    def needs(self) -> Needs:
        data = self.data
        rows = data.count(self.among)
        lists = 20 * rows * min(self.config.neighbours, rows) * (1 + data.is_rated)
        return Needs(
            data=2 * data.history.by_user.nbytes,
            held=2 * data.history.by_user.nbytes + lists,
            per_thread=12 * rows,
            note=(
                "Purchases and neighbour lists are held in memory. Time grows with the number "
                "of pairs that share a purchase."
            ),
        )

    def scoring_bytes(self) -> int:
        data = self.data
        return data.history.by_user.nbytes

    def similarities(self, matrix: Matrix, transposed: Matrix) -> Block:
        """For each row, its nearest other rows and their cosines."""
        space = self.space
        norms = inverse_lengths(space.row_sums(matrix, 2, np.ones(matrix.columns, np.float32)))
        size = min(self.config.neighbours, matrix.rows)
        task = partial(_neighbours, matrix, transposed, space.share(norms), size, Memo())
        edges = np.unique(
            np.linspace(0, matrix.rows, _TASKS_PER_SLOT * space.runtime.slots + 1).astype(int)
        ).tolist()
        return Block.stack(
            space.runtime.run(
                [partial(task, *pair) for pair in pairwise(edges)], "Finding neighbours"
            )
        )

    def votes(self, data: Training) -> Votes:
        raise NotImplementedError

    def fit(self, settings: Settings) -> Model:
        """Lists come from the wanted purchases alone, and predicted ratings from all of them."""
        report = Report(neighbours=self.config.neighbours, ratings_in=self.ratings_in)
        model, every = (
            self.finished(report, votes=self.votes(self.data)),
            replace(self.data, wanted_only=False),
        )
        scale = model.report.rating_scale
        if scale and scale[0] < (self.data.min_rating or 0):
            return replace(model, rating_votes=self.votes(every))
        return model


class UserKnn(_Knn):
    name, among, ratings_in = "user-knn", "users", "ballots"

    def votes(self, data: Training) -> Votes:
        links = self.similarities(data.history.by_user, data.history.by_column)
        ones = np.ones(links.rows, np.float32)
        return Votes(known_users(data), links, ones, data.history.by_user, input="user")


class ItemKnn(_Knn):
    name, among, ratings_in = "item-knn", "items", "links"

    def votes(self, data: Training) -> Votes:
        ballots = self.similarities(data.history.by_column, data.history.by_user)
        ones = np.ones(ballots.rows, np.float32)
        return Votes(known_users(data), data.history.by_user, ones, ballots, input="user")
