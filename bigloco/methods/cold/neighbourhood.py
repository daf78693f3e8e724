"""Methods that only count, with scores of the form x · Xᵀ · R (equations 4 and 11).

W = XᵀR can be far larger than X and R together, so the model keeps those two instead.
"""

from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from bigloco.configs.cold import CosCosConfig, SocialConfig
from bigloco.configs.common import Weighted
from bigloco.linalg.plan import Needs
from bigloco.linalg.small import inverse_lengths, safe_inverse
from bigloco.model.facts import Settings
from bigloco.model.model import Model, Votes
from bigloco.scoring.terms import HOT_BYTES
from bigloco.training.method import Method
from bigloco.training.weights import Weights, fit_weights, long_side

C = TypeVar("C", bound=Weighted, covariant=True)


class _Counting(Method[C]):
    def needs(self) -> Needs:
        data = self.data
        return Needs(data=long_side(data).nbytes, passes=3)

    def scoring_bytes(self) -> int:
        data = self.data
        return data.likes.by_column.nbytes + data.purchases.by_user.nbytes + HOT_BYTES

    def item_weights(self) -> np.ndarray | None:
        raise NotImplementedError

    def fit(self, settings: Settings) -> Model:
        data, weights = self.data, self.weights
        voters = weights.likers * weights.buyers
        votes = Votes(
            weights.weighting,
            data.likes.by_column,
            voters,
            data.purchases.by_user,
            self.item_weights(),
            weights.pages,
        )
        return replace(self.popular, votes=votes)


class Social(_Counting[SocialConfig]):
    """Equation 11. With `rocchio`, each column of R is first scaled to sum to 1."""

    name = "social"

    def item_weights(self) -> np.ndarray | None:
        if not self.config.rocchio:
            return None
        totals = self.space.column_sums(self.data.purchases.by_user, 1, self.weights.buyers)
        return safe_inverse(totals * (np.abs(totals) > 1e-15))


class CosCos(_Counting[CosCosConfig]):
    """Equation 4 with cosines: between users' likes, then between those and each item's buyers.

    The second cosine's division by the length of the user's similarities is left out. It is the
    same for all of a user's items, so no list changes.
    """

    name = "cos-cos"

    @cached_property
    def weights(self) -> Weights:
        return fit_weights(self.data, self.space, self.weighting, unit_rows=True)

    def item_weights(self) -> np.ndarray:
        squares = self.space.column_sums(self.data.purchases.by_user, 2, self.weights.buyers**2)
        return inverse_lengths(squares)
