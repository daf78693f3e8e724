"""Equation 3, R ≈ U · Vᵀ over all entries, by alternating least squares."""

from dataclasses import replace

import numpy as np

from bigloco.configs.warm import AlsConfig
from bigloco.linalg.plan import Needs
from bigloco.methods.alternating import MOST_PASSES, Term, alternate
from bigloco.methods.warm.base import Warm, factor_needs, long_history
from bigloco.model.facts import Settings
from bigloco.model.model import Model
from bigloco.training.axes import PENALTIES, RANKS, Axis


class Als(Warm[AlsConfig]):
    name = "als"
    ceilings = (100,)

    def axes(self) -> dict[str, Axis]:
        return {"penalty": Axis(PENALTIES, 10.0), "rank": Axis((2, *RANKS), 20)}

    def needs(self) -> Needs:
        data, rank = self.data, self.rank
        needs = factor_needs(data, rank, self.config.max_passes or MOST_PASSES)
        return replace(
            needs, note="Users' factors are a panel, which goes to scratch if it does not fit."
        )

    def fit(self, settings: Settings) -> Model:
        space, matrix = self.space, long_history(self.data)
        term = Term(matrix, np.ones(matrix.rows, np.float32), np.ones(matrix.columns, np.float32))
        found = alternate(
            space, [term], min(settings["rank"], self.rank), settings["penalty"], self.config
        )
        long = space.multiply(
            matrix, space.transform(found.scaled[0], matrix.columns, found.maps[0])
        )
        return self.finished(found.report, factors=self.sides(found.scaled[0], long))
