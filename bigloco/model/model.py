"""A model scores a row x as head(x · V) · Zᵀ + x · L · B + bias; any of the terms may be absent.

Each term names the input that is its x: a user's likes, their purchases, or a single 1 in the
user's own column. While a model is being fitted its large parts are panels and stored matrices;
once it is loaded they are arrays and blocks.

A model with a `History` blends that score with terms from the user's purchases, if they have any.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from bigloco.kernels.block import Block
from bigloco.linalg.panel import Panel
from bigloco.model.facts import Input, Report
from bigloco.store.matrix import Matrix

Dense = np.ndarray | Panel
Sparse = Block | Matrix


class Inputs(NamedTuple):
    """What is known of some users, with a row for each, in the model's own numbers."""

    likes: Block
    #: Only wanted purchases, with each row's items in order.
    purchases: Block
    #: A single entry, at the user's number in a warm model.
    user: Block

    @staticmethod
    def of(**known: Block) -> "Inputs":
        """These inputs, with empty rows for the rest."""
        nothing = Block.empty(next(iter(known.values())).rows)
        return Inputs(*(known.get(name, nothing) for name in Inputs._fields))

    @property
    def rows(self) -> int:
        return self.likes.rows

    def get(self, name: Input) -> Block:
        return self[self._fields.index(name)]

    def slice(self, start: int, stop: int) -> "Inputs":
        return Inputs(*(block.slice(start, stop) for block in self))

    def take(self, rows: np.ndarray) -> "Inputs":
        return Inputs(*(block.take(rows) for block in self))


@dataclass(frozen=True)
class Weighting:
    """How x is scaled before use."""

    #: One for each page; 0 marks a page that training never saw.
    pages: np.ndarray
    unit_rows: bool = False

    def of_entries(self, rows: Block) -> np.ndarray:
        """Each entry's value times its page's weight."""
        weights = self.pages.take(rows.indices, mode="clip")
        weights[rows.indices >= len(self.pages)] = 0
        if len(rows.values):
            weights *= rows.values
        return weights

    def apply(self, rows: Block) -> Block:
        """The weighted rows, without unknown pages."""
        weighted = Block(rows.indptr, rows.indices, self.of_entries(rows))
        if not weighted.values.all():
            weighted = weighted.keep(weighted.values != 0)
        if self.unit_rows and len(weighted.values):
            counts = weighted.counts
            squares = np.add.reduceat(
                weighted.values.astype(np.float64) ** 2, weighted.indptr[:-1][counts > 0]
            )
            weighted.values[:] /= np.repeat(np.sqrt(squares).astype(np.float32), counts[counts > 0])
        return weighted


@dataclass(frozen=True)
class Head:
    """What happens to an embedding before it meets the items' factors."""

    kind: Literal["linear", "unit", "rbf"] = "linear"
    landmarks: np.ndarray | None = None
    gamma: float = 0.0

    def apply(self, embeddings: np.ndarray) -> np.ndarray:
        if self.kind == "linear":
            return embeddings
        leading = embeddings if self.landmarks is None else embeddings[:, : self.landmarks.shape[1]]
        # Next to nothing is rounding noise, and must not be blown up into a direction.
        unit: np.ndarray = leading / np.maximum(
            np.linalg.norm(leading, axis=1, keepdims=True), np.float32(1e-6)
        )
        if self.landmarks is None:
            return unit
        near = unit @ self.landmarks.T
        near -= 1
        near *= np.float32(self.gamma)
        return np.hstack([embeddings, np.exp(near, out=near)])

    def parts(self, whole: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """What each of the `terms` that sum to one embedding, `whole`, adds to its features."""
        if self.kind == "rbf":
            terms = self.apply(whole) - self.apply(whole - terms)
        elif self.kind == "unit":
            terms = terms / max(float(np.linalg.norm(whole)), 1e-6)
        return terms


@dataclass(frozen=True)
class Factors:
    """The low-rank term.

    When pages outnumber users, `pages` has rows for the popular pages only. The row of any later
    page p is its weight times Σ likers[p, u] · by_liker[u].
    """

    weighting: Weighting
    pages: Dense
    #: Items × features; None if the embedding is already one score for each item.
    items: Dense | None = None
    likers: Sparse | None = None
    by_liker: Dense | None = None
    #: A like of page p also brings row `added_rows[p]` of `added`, unless that is -1.
    added: Dense | None = None
    added_rows: np.ndarray | None = None
    head: Head = field(default_factory=Head)
    input: Input = "likes"


@dataclass(frozen=True)
class Votes:
    """The sparse term: pages link to voters, and each voter has a ballot of items."""

    weighting: Weighting
    links: Sparse
    voter_weights: np.ndarray
    ballots: Sparse
    item_weights: np.ndarray | None = None
    #: Scales the rows of `links`.
    link_weights: np.ndarray | None = None
    input: Input = "likes"


@dataclass(frozen=True)
class History:
    """What a user's own purchases add to their scores.

    With r the mean of their purchases and Q the `factors`, there are five terms: the score from
    likes, popularity, r · diag(weighting) · Q · diag(s) · Qᵀ for each of the two rows s of
    `strengths`, and r · neighbours. Their weights follow the number of purchases.
    """

    #: One for each item; 0 marks an item that tells nothing of its buyer.
    weighting: Weighting
    #: Items × rank.
    factors: Dense
    strengths: np.ndarray
    #: Items × items, with a few positive entries in a row and none on the diagonal.
    neighbours: Sparse
    #: Some numbers of purchases, ascending.
    lengths: np.ndarray
    #: Lengths × 2 × terms: for a user without known likes, and for one with.
    weights: np.ndarray

    def weights_for(self, lengths: np.ndarray, has_likes: np.ndarray) -> np.ndarray:
        """Users × terms, interpolated in the logarithm of their numbers of purchases."""
        last = len(self.lengths) - 1
        place = np.interp(np.log(lengths), np.log(self.lengths), np.arange(last + 1))
        below, kind = place.astype(int), has_likes.astype(int)
        low, high = self.weights[below, kind], self.weights[np.minimum(below + 1, last), kind]
        weights: np.ndarray = (low + (place - below)[:, None] * (high - low)).astype(np.float32)
        # Beyond the longest history that was tuned, all but the purchases goes on fading.
        weights[:, :2] *= np.sqrt(np.minimum(self.lengths[last] / lengths, 1))[:, None]
        return weights


@dataclass(frozen=True, eq=False)
class Moments:
    """The sums that ridge regression needs, for features E with a last column of ones."""

    #: EᵀE, in float64.
    gram: np.ndarray
    #: RᵀE: all but its last column, and its last column.
    cross: Dense
    totals: np.ndarray


@dataclass(frozen=True)
class Model:
    #: The share of training users who bought each item.
    popularity: np.ndarray
    #: Items from most to least popular. Equal scores are ranked in this order.
    order: np.ndarray
    factors: Factors | None = None
    votes: Votes | None = None
    #: Stands in for `votes` when ratings are predicted: it holds the low ratings too.
    rating_votes: Votes | None = None
    bias: np.ndarray | None = None
    history: History | None = None
    #: Popularity, mixed with what items' features predict. It is 0 only for an item with neither.
    expected_popularity: np.ndarray | None = None
    #: Kept by models that `update` can refresh.
    moments: Moments | None = None
    #: For a warm model: what its users bought, and so is not recommended to them.
    bought: Matrix | None = None
    report: Report = field(default_factory=Report)

    @property
    def popularity_term(self) -> np.ndarray:
        """The popularity that a history weighs. The model can score the items that have any."""
        return self.popularity if self.expected_popularity is None else self.expected_popularity

    @property
    def terms(self) -> list[Factors | Votes]:
        return [term for term in (self.factors, self.votes) if term]

    @property
    def inputs(self) -> list[Input]:
        """What it reads. A model with no terms takes likes, and ignores them."""
        read = list(dict.fromkeys(term.input for term in self.terms)) or ["likes"]
        return [*read, "purchases"] if self.history else read
