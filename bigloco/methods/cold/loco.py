"""LoCo, equation 18: Z = (VᵀXᵀXV + λI)⁻¹ VᵀXᵀR, and scores are x · V · Z."""

from dataclasses import replace
from typing import Any

from bigloco.methods.cold.projected import Projected
from bigloco.model.model import Head, Moments
from bigloco.training.data import Training
from bigloco.training.method import RANKS, Axis, Settings, penalty_axis

#: Among fewer users every direction looks like noise, and pooling would leave only popularity.
_FEWEST_TO_POOL = 200


class Loco(Projected):
    name = "loco"

    @classmethod
    def axes(cls, data: Training) -> dict[str, Axis]:
        crowded = bool(data.warm.sum() >= _FEWEST_TO_POOL)
        return {
            "penalty": replace(penalty_axis(data, 1.0), reach=2),
            "intercept": Axis((0.0, 0.25, 0.5, 0.75, 1.0), 0.75, plain=0.0),
            "taper": Axis((0.0, 0.5, 1.0, 1.5, 2.0), 1.5, plain=0.0),
            "damping": Axis((0.0, 0.1, 0.2, 0.3, 0.4), 0.2 * crowded, plain=0.0),
            "pooling": Axis((0.0, 0.5, 1.0, 2.0, 4.0, 8.0), 2.0 * crowded, plain=0.0),
            "rank": Axis(RANKS, RANKS[-1], reach=2),
        }

    def regression(self, settings: Settings) -> tuple[Head, Moments]:
        return Head(), self._regression.get(None, self.basis.moments)

    def parts(self, settings: Settings) -> dict[str, Any]:
        return {**super().parts(settings), "moments": self.regression(settings)[1]}
