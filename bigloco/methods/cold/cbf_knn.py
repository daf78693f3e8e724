"""CBF-KNN-Low, equation 4: scores are cos(xV, XV) · R, over every training user."""

from dataclasses import replace
from functools import partial

import numpy as np

from bigloco.configs.cold import CbfKnnConfig
from bigloco.linalg.plan import Needs
from bigloco.methods.cold.projected import Projected
from bigloco.model.facts import Settings
from bigloco.model.model import Head, Moments
from bigloco.training.axes import RANKS, Axis
from bigloco.training.moments import cross_of
from bigloco.training.regression import Solution, Sums


class CbfKnn(Projected[CbfKnnConfig]):
    name = "cbf-knn"

    def axes(self) -> dict[str, Axis]:
        return {
            "rank": Axis(RANKS, 100, reach=2),
            "whitening": Axis((0.0, 0.25, 0.5, 0.75, 1.0), 0.5, plain=0.0),
        }

    def needs(self) -> Needs:
        data = self.data
        needs, users = super().needs(), data.count("users")
        return replace(
            needs, panel_rows=needs.panel_rows + 2 * users, task_rows=max(needs.task_rows, users)
        )

    def solve(self, settings: Settings) -> Solution:
        values = self.basis.values[: self.rank_of(settings)]
        stretch = ((values[0] / values) ** settings["whitening"]).astype(np.float32)
        identity, items = np.eye(len(values) + 1), self.data.count("items")

        def centroids() -> Sums:
            embeddings = self.basis.embeddings()
            unit = self.space.panel(embeddings.rows, len(values))
            self.space.map_tiles(partial(_unit_rows, stretch), unit.rows, [embeddings], [unit])
            moments = Moments(identity, cross_of(self.basis, unit), np.zeros(items, np.float32))
            return Sums(self.space, moments, values, self.buyers)

        sums, mapping = self._sums.get(stretch.tobytes(), centroids), identity.copy()
        mapping[-1] = 0
        return Solution(sums, mapping, np.ones(items, np.float32), stretch, Head("unit"))


def _unit_rows(stretch: np.ndarray, first: int, tile: np.ndarray) -> list[np.ndarray]:
    return [Head("unit").apply(tile[:, : len(stretch)] * stretch)]
