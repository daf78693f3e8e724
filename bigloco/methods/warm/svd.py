"""Truncated SVD of R, in which a missing entry counts as 0: scores are R · V · Vᵀ."""

from functools import cached_property
from typing import Any

import numpy as np

from bigloco.linalg.plan import Needs
from bigloco.linalg.svd import Decomposition, probe_columns, randomized_svd
from bigloco.methods.warm.base import Warm, factor_needs, long_history
from bigloco.training.basis import iteration_of
from bigloco.training.data import Training
from bigloco.training.method import RANKS, Axis, Settings


class TruncatedSvd(Warm):
    name = "svd"
    takes = ("tolerance", "max_passes")
    ceilings = (100,)

    @classmethod
    def axes(cls, data: Training) -> dict[str, Axis]:
        return {"rank": Axis((1, 2, *RANKS), 20, reach=3)}

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        columns = probe_columns(rank, long_history(data).columns)
        return factor_needs(data, columns, iteration_of(data).most_passes + 1)

    @cached_property
    def decomposition(self) -> Decomposition:
        data, matrix = self.data, long_history(self.data)
        ones = (np.ones(matrix.rows, np.float32), np.ones(matrix.columns, np.float32))
        return randomized_svd(
            self.space,
            matrix,
            ones,
            self.rank,
            iteration_of(data, data.key and f"{data.key}-svd"),
            left=False,
        )

    def parts(self, settings: Settings) -> dict[str, Any]:
        svd, rank = self.decomposition, min(settings["rank"], len(self.decomposition.values))
        short = self.space.transform(svd.probe, svd.probe.rows, svd.rotation[:, :rank])
        facts = {"rank": rank, "singular_values": svd.values[:rank].tolist(), **svd.report}
        return {
            "factors": self.sides(short, self.space.multiply(long_history(self.data), short)),
            "facts": facts,
        }
