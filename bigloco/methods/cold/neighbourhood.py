"""Methods that only count: popularity, and scores of the form x · Xᵀ · R (equations 4 and 11).

W = XᵀR can be far larger than X and R together, so the model keeps those two instead.
"""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bigloco.linalg.plan import Needs
from bigloco.linalg.svd import inverse_lengths, safe_inverse
from bigloco.model.model import Votes
from bigloco.scoring.scorer import HOT_BYTES
from bigloco.training.data import Training
from bigloco.training.method import Method, Settings
from bigloco.training.weights import Weights, fit_weights, long_side


class Popularity(Method):
    name = "popularity"
    takes = ()

    @classmethod
    def scoring_bytes(cls, data: Training, rank: int) -> int:
        return 0


class Social(Method):
    """Equation 11. With `rocchio`, each column of R is first scaled to sum to 1."""

    name = "social"
    takes: ClassVar[tuple[str, ...]] = ("weighting", "rocchio")

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        return Needs(data=long_side(data).nbytes, passes=3)

    @classmethod
    def scoring_bytes(cls, data: Training, rank: int) -> int:
        return data.likes.by_column.nbytes + data.purchases.by_user.nbytes + HOT_BYTES

    def item_weights(self) -> np.ndarray | None:
        if not self.data.options.rocchio:
            return None
        totals = self.space.column_sums(self.data.purchases.by_user, 1, self.weights.buyers)
        return safe_inverse(totals * (np.abs(totals) > 1e-15))

    def parts(self, settings: Settings) -> dict[str, Any]:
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
        return {"votes": votes}


class CosCos(Social):
    """Equation 4 with cosines: between users' likes, then between those and each item's buyers.

    The second cosine's division by the length of the user's similarities is left out. It is the
    same for all of a user's items, so no list changes.
    """

    name = "cos-cos"
    takes = ("weighting",)

    @cached_property
    def weights(self) -> Weights:
        return fit_weights(self.data, self.space, unit_rows=True)

    def item_weights(self) -> np.ndarray:
        squares = self.space.column_sums(self.data.purchases.by_user, 2, self.weights.buyers**2)
        return inverse_lengths(squares)
