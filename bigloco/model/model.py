"""A model scores a row x as head(x · V) · Zᵀ + x · L · B + bias; any of the terms may be absent.

For a cold-start model, x holds a user's likes. For a warm model, x has a single 1, in the user's
own column. While a model is being fitted its large parts are panels and stored matrices; once it
is loaded they are arrays and blocks.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bigloco.kernels.block import Block
from bigloco.linalg.panel import Panel
from bigloco.store.matrix import Matrix

Dense = np.ndarray | Panel
Sparse = Block | Matrix


@dataclass(frozen=True)
class Weighting:
    """How x is scaled before use."""

    #: One for each page; 0 marks a page that training never saw.
    pages: np.ndarray
    unit_rows: bool = False

    def apply(self, rows: Block) -> Block:
        """The weighted rows, without unknown pages."""
        weights = self.pages.take(rows.indices, mode="clip")
        weights[rows.indices >= len(self.pages)] = 0
        weighted = Block(
            rows.indptr, rows.indices, weights * rows.values if len(rows.values) else weights
        )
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
        unit = leading / np.maximum(
            np.linalg.norm(leading, axis=1, keepdims=True), np.float32(1e-6)
        )
        if self.landmarks is None:
            return unit
        near = unit @ self.landmarks.T
        near -= 1
        near *= np.float32(self.gamma)
        return np.hstack([embeddings, np.exp(near, out=near)])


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
    head: Head = field(default_factory=Head)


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
    bias: np.ndarray | None = None
    #: Kept by models that `update` can refresh.
    moments: Moments | None = None
    #: For a warm model: what its users bought, and so is not recommended to them.
    bought: Matrix | None = None
    #: What the method has to report, such as singular values.
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def weightings(self) -> list[Weighting]:
        return [term.weighting for term in (self.factors, self.votes) if term]
