"""What the methods for warm users share."""

from dataclasses import replace
from typing import Any, ClassVar

import msgspec
import numpy as np

from bigloco.linalg.plan import Needs
from bigloco.model.model import Dense, Factors, Model, Weighting
from bigloco.store.matrix import Matrix
from bigloco.training.data import Training
from bigloco.training.method import Method, Settings


def long_history(data: Training) -> Matrix:
    """R or its transpose, whichever has fewer columns."""
    return min(data.history.by_user, data.history.by_column, key=lambda matrix: matrix.columns)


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


class Warm(Method):
    """A model whose input is a user's id."""

    inputs = ("user",)
    takes: ClassVar[tuple[str, ...]] = ()

    def known_users(self) -> Weighting:
        return Weighting(self.data.warm.astype(np.float32))

    def sides(self, short: Dense, long: Dense) -> Factors:
        """Factors for the columns and the rows of `long_history`."""
        users, items = (
            (long, short) if long_history(self.data) is self.data.history.by_user else (short, long)
        )
        return Factors(self.known_users(), users, items, input="user")

    def model_and_facts(self, settings: Settings) -> tuple[Model, dict[str, Any]]:
        model, told = super().model_and_facts(settings)
        if self.data.is_rated and model.report.rating_scale is None:
            scale = rating_facts(self.data.history.by_user)
            model = replace(model, report=msgspec.structs.replace(model.report, **scale))
        return model, told
