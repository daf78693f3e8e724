"""Truncated SVD of R, in which a missing entry counts as 0: scores are R · V · Vᵀ."""

from functools import cached_property

import numpy as np

from bigloco.configs.warm import SvdConfig
from bigloco.linalg.plan import Needs
from bigloco.linalg.subspace import Subspace
from bigloco.linalg.svd import Decomposition, probe_columns, randomized_svd
from bigloco.methods.warm.base import Warm, factor_needs, long_history
from bigloco.model.facts import Report, Settings
from bigloco.model.model import Model
from bigloco.training.axes import RANKS, Axis
from bigloco.training.basis import iteration_of


class TruncatedSvd(Warm[SvdConfig]):
    name = "svd"
    ceilings = (100,)

    def axes(self) -> dict[str, Axis]:
        return {"rank": Axis((1, 2, *RANKS), 20, reach=3)}

    def needs(self) -> Needs:
        data, rank = self.data, self.rank
        columns = probe_columns(rank, long_history(data).columns)
        return factor_needs(data, columns, iteration_of(data, self.config).stopping.most_passes + 1)

    @cached_property
    def decomposition(self) -> Decomposition:
        data, matrix = self.data, long_history(self.data)
        ones = (np.ones(matrix.rows, np.float32), np.ones(matrix.columns, np.float32))
        return randomized_svd(
            Subspace(self.space, matrix, ones),
            self.rank,
            iteration_of(data, self.config, data.key and f"{data.key}-svd"),
            left=False,
        )

    def fit(self, settings: Settings) -> Model:
        svd, rank = self.decomposition, min(settings["rank"], len(self.decomposition.values))
        short = self.space.transform(svd.probe, svd.probe.rows, svd.rotation[:, :rank])
        report = Report(singular_values=svd.values[:rank].tolist(), **svd.report)
        self.resumed_after_pass = svd.resumed_after_pass
        long = self.space.multiply(long_history(self.data), short)
        return self.finished(report, factors=self.sides(short, long))

    def effective(self, settings: Settings) -> Settings:
        return settings | {"rank": min(settings["rank"], len(self.decomposition.values))}
