"""LoCo's sums, brought up to date without a new SVD.

With V fixed, equation 18 needs only the sums EᵀE and RᵀE over users. So each user who changed is
taken out of the sums as they were, and put back as they are.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.scoring import scatter_rows
from bigloco.model.model import Factors, Moments
from bigloco.scoring.terms import STEP_VALUES, Embedder, dense
from bigloco.store.matrix import Matrix
from bigloco.store.wanted import WantedFilter
from bigloco.training.data import Training
from bigloco.training.filters import Read, also_filtered
from bigloco.training.weights import buyer_weights_of


@dataclass(frozen=True)
class _UpTo:
    """Keeps the entries that a revision of the store already had."""

    revision: int

    def __call__(self, rows: np.ndarray, read: Read) -> np.ndarray:
        return read("revision") <= self.revision


def _as_it_was(matrix: Matrix, revision: int) -> Matrix:
    if isinstance(keep := matrix.keep, WantedFilter) and keep.ratings:
        matrix = replace(matrix, keep=replace(keep, ratings=_as_it_was(keep.ratings, revision)))
    return also_filtered(matrix, _UpTo(revision)) if "revision" in matrix.fields else matrix


def _changed_rows(matrices: list[Matrix], revision: int, start: int, stop: int) -> np.ndarray:
    changed = np.zeros(stop - start, bool)
    for matrix in matrices:
        if "revision" in matrix.fields:
            indptr, read = matrix.reader(start, stop)
            fresh = np.flatnonzero(read("revision") > revision)
            changed[np.searchsorted(indptr, fresh, "right") - 1] = True
    return np.flatnonzero(changed)


def _changes(
    matrices: list[Matrix], revision: int, start: int, stop: int
) -> tuple[np.ndarray, list[tuple[Block, Block]]]:
    """The users who changed after `revision`, and their (likes, purchases) now and before."""
    rows = start + _changed_rows(matrices, revision, start, stop)
    if not len(rows):
        return rows, []
    now = matrices[:2]
    before = [_as_it_was(matrix, revision) for matrix in now]
    return rows, [(likes.take(rows), bought.take(rows)) for likes, bought in (now, before)]


class Increment:
    """A model's moments plus what its store has gained, in memory."""

    def __init__(self, factors: Factors, moments: Moments, weighting: str, items: int) -> None:
        more = items - len(moments.totals)
        self._cross = np.pad(dense(moments.cross), ((0, more), (0, 0)))
        self.moments = Moments(moments.gram.copy(), self._cross, np.pad(moments.totals, (0, more)))
        self._embed, self._weighting = Embedder(factors), weighting
        #: The users who changed, and the net gains in warm users and in their likes.
        self.changed = np.zeros(0, np.int64)
        self.users = self.likes = 0
        #: Over the changed users as they are now: their likes, those of known pages, the energy
        #: of those, and how much of it V captures.
        self._seen = np.zeros(4)

    def add_changes(self, data: Training, revision: int) -> None:
        """Move each user who has changed since a revision of the store."""
        names = ["likes", "purchases", *["ratings"] * data.store.has("ratings")]
        matrices = [replace(data.relation(name).by_user, memo=None) for name in names]
        tasks = (partial(_changes, matrices, revision, *span) for span in matrices[0].spans())
        for rows, versions in data.runtime.stream(tasks):
            self.changed = np.append(self.changed, rows)
            for (likes, bought), sign in zip(versions, (1, -1), strict=False):
                warm = np.flatnonzero(bought.counts)
                steps = 1 + len(warm) * len(self.moments.gram) // STEP_VALUES
                for some in np.array_split(warm, steps):
                    self._add(likes.take(some), bought.take(some), sign)

    def _add(self, likes: Block, purchases: Block, sign: int) -> None:
        moments, weighted = self.moments, self._embed.factors.weighting.apply(likes)
        embeddings = self._embed(weighted)
        features = np.c_[embeddings, np.ones(likes.rows)]
        moments.gram[:] += sign * (features.T @ features)
        weights = buyer_weights_of(purchases, self._weighting, len(moments.totals))
        scale = np.float32(sign) * weights[:, None]
        scatter_rows(purchases, embeddings * scale, self._cross)
        scatter_rows(purchases, scale, moments.totals[:, None])
        self.users += sign * likes.rows
        self.likes += sign * len(likes.indices)
        if sign > 0:
            energies = [np.square(one).sum(dtype=float) for one in (weighted.values, embeddings)]
            self._seen += (len(likes.indices), len(weighted.indices), *energies)

    def novelty(self, usual: float) -> float:
        """How much less of the changed users V captures than the `usual` share."""
        likes, known, energy, captured = self._seen
        kept = known / likes * captured / (energy or 1) / usual if likes else 1
        return float(np.clip(1 - kept, 0, 1))
