"""LoCo. X is users × pages, R is users × items, and V holds X's leading right singular vectors.

    Z = (VᵀXᵀXV + λI)⁻¹ VᵀXᵀR        (equation 18)

A user with likes x gets the scores x · V · Z.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from bigloco.configs.cold import LocoConfig
from bigloco.methods.cold.projected import Projected
from bigloco.model.facts import Settings
from bigloco.model.model import Model
from bigloco.training.axes import RANKS, Axis, penalty_axis
from bigloco.training.data import Training
from bigloco.training.method import popular_model
from bigloco.training.recency import half_life_axis, recency_of
from bigloco.training.regression import Regression, Solution, Sums, pooled_inverse, tapered

C = TypeVar("C", bound=LocoConfig, covariant=True)

#: Among fewer users every direction looks like noise, and pooling would leave only popularity.
_FEWEST_TO_POOL = 200


def equation_18(sums: Sums, settings: Regression) -> Solution:
    """Z, from the sums EᵀE and RᵀE for E = [XV, 1]."""
    values = sums.values[: settings.rank]
    others = np.full(
        len(sums.moments.gram) - 1 - len(sums.values), max(settings.kernel_penalty, 1e-6)
    )
    penalties = np.append(tapered(values, settings.penalty, settings.taper), others)
    form = (bool(settings.intercept), settings.pooling)
    inverse = sums.inverses.get(
        (penalties.tobytes(), form), lambda: pooled_inverse(sums, penalties, *form)
    )
    mapping = np.vstack([inverse[:-1], inverse[-1] * settings.intercept])
    # Least squares favours popular items a little more than a ranking should.
    damping = ((1 + sums.buyers) ** -settings.damping).astype(np.float32)
    return Solution(sums, mapping, damping, np.ones(len(values), np.float32))


def regression_axes(data: Training, weighting: str) -> dict[str, Axis]:
    crowded = bool(data.warm.sum() >= _FEWEST_TO_POOL)
    return {
        "penalty": replace(penalty_axis(data, weighting, 1.0), reach=2),
        "intercept": Axis((0.0, 0.25, 0.5, 0.75, 1.0), 0.75, plain=0.0),
        "taper": Axis((0.0, 0.5, 1.0, 1.5, 2.0), 1.5, plain=0.0, refines=True),
        "damping": Axis((0.0, 0.1, 0.2, 0.3, 0.4), 0.2 * crowded, plain=0.0, refines=True),
        "pooling": Axis((0.0, 0.5, 1.0, 2.0, 4.0, 8.0), 2.0 * crowded, plain=0.0, refines=True),
        "rank": Axis(RANKS, RANKS[-1], reach=2),
    }


class Loco(Projected[C]):
    name = "loco"

    def axes(self) -> dict[str, Axis]:
        return regression_axes(self.data, self.weighting) | {"half_life": half_life_axis(self.data)}

    def solve(self, settings: Settings) -> Solution:
        return equation_18(self.sums(settings.get("half_life", 0.0)), Regression.of(settings))

    def sums(self, half_life: float) -> Sums:
        def add_up() -> Sums:
            recency = recency_of(self.data, self.space, half_life) if half_life else None
            buyers = recency.buyers if recency else self.buyers
            return Sums(self.space, self.basis.moments(recency), self.basis.values, buyers)

        return self._sums.get(half_life, add_up)

    def fit(self, settings: Settings) -> Model:
        model, half_life = super().fit(settings), settings.get("half_life", 0.0)
        sums = self.sums(half_life)
        if not half_life:
            return replace(model, moments=sums.moments)
        recent = popular_model(self.data.store, sums.buyers, sums.users)
        return replace(model, popularity=recent.popularity, order=recent.order)
