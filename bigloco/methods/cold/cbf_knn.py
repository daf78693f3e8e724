"""CBF-KNN-Low, equation 4: scores are cos(xV, XV) · R, over every training user."""

from dataclasses import replace
from functools import partial

import numpy as np

from bigloco.linalg.plan import Needs
from bigloco.methods.cold.projected import Projected
from bigloco.model.model import Head, Moments
from bigloco.training.basis import basis_needs
from bigloco.training.data import Training
from bigloco.training.method import RANKS, Axis, Settings


class CbfKnn(Projected):
    name = "cbf-knn"

    @classmethod
    def axes(cls, data: Training) -> dict[str, Axis]:
        return {
            "rank": Axis(RANKS, 100, reach=2),
            "whitening": Axis((0.0, 0.25, 0.5, 0.75, 1.0), 0.5, plain=0.0),
        }

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        needs, users = basis_needs(data, rank), data.count("users")
        return replace(
            needs, panel_rows=needs.panel_rows + 2 * users, task_rows=max(needs.task_rows, users)
        )

    def stretch(self, settings: Settings) -> np.ndarray:
        values = self.basis.values[: self.rank_of(settings)]
        return ((values[0] / values) ** settings["whitening"]).astype(np.float32)

    def regression(self, settings: Settings) -> tuple[Head, Moments]:
        rank, head = self.rank_of(settings), Head("unit")

        def centroids() -> Moments:
            embeddings = self.basis.embeddings()
            unit = self.space.panel(embeddings.rows, rank)
            self.space.map_tiles(
                partial(_unit_rows, self.stretch(settings)), unit.rows, [embeddings], [unit]
            )
            return Moments(
                np.eye(rank + 1),
                self.basis.cross(unit),
                np.zeros(self.data.count("items"), np.float32),
            )

        return head, self._regression.get((rank, settings["whitening"]), centroids)

    def mapping(self, settings: Settings) -> np.ndarray:
        return np.eye(self.rank_of(settings) + 1)


def _unit_rows(stretch: np.ndarray, first: int, tile: np.ndarray) -> list[np.ndarray]:
    return [Head("unit").apply(tile[:, : len(stretch)] * stretch)]
