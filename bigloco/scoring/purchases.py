"""A model's history, ready to be applied to users' purchases."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.neighbours import add_votes_at
from bigloco.kernels.scanning import lengths_of
from bigloco.model.model import Factors, History
from bigloco.model.storage import in_memory
from bigloco.scoring.catalogue import vote_scratch
from bigloco.scoring.checks import check_block, check_numbers
from bigloco.scoring.terms import STEP_VALUES, Embedder, dense

#: The scan bounds a score by the lengths of two vectors. That bound stays tight if the user's
#: weight for popularity is small, and so the items' column of it is this many times their longest
#: factor.
_POPULARITY_REACH = 4


class Blend(NamedTuple):
    """For some users who have known purchases, what each term is multiplied by."""

    likes_weights: np.ndarray
    #: Users × columns of `PurchaseTerms.item_vectors`.
    vectors: np.ndarray
    #: The purchases, each with the weight of its votes.
    voters: Block


class PurchaseTerms:
    def __init__(self, history: History, popularity: np.ndarray) -> None:
        count, rank = history.factors.shape
        #: Items × (rank + 1): their factors, and a multiple of their popularity.
        self.item_vectors = np.zeros((count, rank + 1), np.float32)
        step = STEP_VALUES // (rank + 1)
        for start in range(0, count, step):
            stop = min(start + step, count)
            self.item_vectors[start:stop, :rank] = dense(history.factors, start, stop)
        longest = float(lengths_of(self.item_vectors).max()) or 1.0
        self._popularity_scale = _POPULARITY_REACH * longest / (float(popularity.max()) or 1.0)
        self.item_vectors[:, rank] = popularity * self._popularity_scale
        self.neighbours = in_memory(history.neighbours)
        check_block(self.neighbours, count, count, "neighbours")
        if (self.neighbours.values < 0).any() or (history.weights[..., [0, -1]] < 0).any():
            raise ValueError("Neither votes nor the weight of likes may be negative.")
        self.history = replace(
            history, factors=self.item_vectors[:, :rank], neighbours=self.neighbours
        )
        self._embedder = Embedder(Factors(history.weighting, self.item_vectors))

    def is_known(self, purchases: Block) -> np.ndarray:
        """For each entry, whether its item tells the model anything."""
        unvalued = Block(purchases.indptr, purchases.indices)
        return self.history.weighting.of_entries(unvalued).astype(bool)

    def known(self, purchases: Block) -> Block:
        """The purchases that the model can use. Each counts once, whatever its value."""
        return Block(purchases.indptr, purchases.indices).keep(self.is_known(purchases))

    def blend(self, known: Block, weights: np.ndarray) -> Blend:
        """For `known` purchases, given `History.weights_for` those users."""
        counts = known.counts
        shares = weights[:, 2:] / np.maximum(counts, 1, dtype=np.float32)[:, None]
        vectors = self._embedder(self.history.weighting.apply(known))
        vectors[:, :-1] *= sum(
            shares[:, term, None] * strengths
            for term, strengths in enumerate(self.history.strengths)
        )
        vectors[:, -1] = weights[:, 1] / self._popularity_scale
        voters = known._replace(values=np.repeat(shares[:, -1], counts))
        return Blend(weights[:, 0], vectors, voters)

    def add_votes(self, voters: Block, items: np.ndarray, out: np.ndarray) -> None:
        """Add to `out` each user's votes for `items`: one row of them, or a row for each user."""
        count = len(self.item_vectors)
        check_block(voters, len(out), count, "purchases")
        check_numbers(items.ravel(), count, "items")
        if items.shape not in (out.shape, (1, out.shape[1])):
            raise IndexError(f"Items of shape {items.shape} do not match scores of {out.shape}.")
        wanted = np.ascontiguousarray(items, np.int32)
        add_votes_at(voters, self.neighbours, wanted, *vote_scratch(count), out)

    def scores(self, blend: Blend, items: np.ndarray | None) -> np.ndarray:
        """Users × items, or users × these `items`: every term but the one from likes."""
        table = self.item_vectors if items is None else self.item_vectors[items]
        out: np.ndarray = blend.vectors @ table.T
        self.add_votes(blend.voters, (np.arange(len(table)) if items is None else items)[None], out)
        return out

    def parts(self, known: Block, weights: np.ndarray, item: int) -> np.ndarray:
        """What each of one user's `known` purchases adds to an item's score."""
        count, step = len(known.indices), STEP_VALUES // self.item_vectors.shape[1]
        each = weights / np.float32(count)
        each[:, 1] = 0
        singles, parts = Block(np.arange(count + 1), known.indices), np.empty(count)
        for start in range(0, count, step):
            some = singles.slice(start, start + step)
            blend = self.blend(some, np.repeat(each, some.rows, axis=0))
            parts[start : start + step] = self.scores(blend, np.array([item]))[:, 0]
        return parts
