"""What the methods for warm users share."""

from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import msgspec
import numpy as np

from bigloco.configs.option import Config
from bigloco.linalg.plan import Needs
from bigloco.model.facts import Report
from bigloco.model.model import Dense, Factors, Model, Votes, Weighting
from bigloco.store.matrix import Matrix
from bigloco.training.data import Training
from bigloco.training.method import Method, popular_model

C = TypeVar("C", bound=Config, covariant=True)

#: The buyers that stand for an item which was rated, but which nobody wanted.
_UNWANTED = 1e-6


def long_history(data: Training) -> Matrix:
    """R or its transpose, whichever has fewer columns."""
    return min(data.history.by_user, data.history.by_column, key=lambda matrix: matrix.columns)


def known_users(data: Training) -> Weighting:
    return Weighting(data.warm.astype(np.float32))


def factor_needs(data: Training, columns: int, passes: int) -> Needs:
    """For an iteration on the short side of R, after which both sides are written out."""
    long = long_history(data)
    return Needs(
        4 * long.columns + long.rows,
        columns,
        2 * long.columns,
        long.nbytes,
        100 * columns**2,
        passes,
    )


def rating_facts(ratings: Matrix) -> dict[str, Any]:
    count, total, squares, low, high = 0, 0.0, 0.0, np.inf, -np.inf
    for _, block in ratings.blocks():
        values = block.values.astype(np.float64)
        count += len(values)
        total += values.sum()
        squares += float(values @ values)
        low, high = values.min(initial=low), values.max(initial=high)
    mean = float(total / count)
    spread = float(np.sqrt(max(squares / count - mean**2, 0)))
    return {"mean_rating": mean, "rating_spread": spread, "rating_scale": [float(low), float(high)]}


class Warm(Method[C]):
    """A model whose input is a user's id."""

    inputs = ("user",)

    def sides(self, short: Dense, long: Dense) -> Factors:
        """Factors for the columns and the rows of `long_history`."""
        users, items = (
            (long, short) if long_history(self.data) is self.data.history.by_user else (short, long)
        )
        return Factors(known_users(self.data), users, items, input="user")

    @cached_property
    def popular(self) -> Model:
        """Only wanted purchases count, but a rating of any other item can still be predicted."""
        every, wanted = (replace(self.data, wanted_only=only) for only in (False, True))
        buyers = self.space.column_sums(wanted.purchases.by_user, 0, wanted.warm)
        if self.data.store.has("ratings"):
            rated = self.space.column_sums(every.relation("ratings").by_user, 0, every.warm)
            buyers = np.maximum(buyers, np.float32(_UNWANTED) * (rated > 0))
        return popular_model(self.data.store, buyers, max(int(wanted.warm.sum()), 1))

    def finished(
        self, report: Report, factors: Factors | None = None, votes: Votes | None = None
    ) -> Model:
        """The model with this term, which also knows the scale of any ratings."""
        if self.data.is_rated and report.rating_scale is None:
            ratings = replace(self.data, wanted_only=False).relation("ratings").by_user
            report = msgspec.structs.replace(report, **rating_facts(ratings))
        return replace(self.popular, factors=factors, votes=votes, report=report)
