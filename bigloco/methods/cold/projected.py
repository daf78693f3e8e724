"""Methods that project likes onto V and then map the result to items through a small matrix."""

from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from bigloco.configs.cold import ProjectedConfig
from bigloco.linalg.plan import Needs
from bigloco.linalg.svd import Start
from bigloco.model.facts import Settings
from bigloco.model.model import Model
from bigloco.runtime.shared import Latest
from bigloco.training.basis import Basis, basis_needs
from bigloco.training.data import Sample
from bigloco.training.method import Method
from bigloco.training.quick_trials import QuickTrials
from bigloco.training.regression import Solution
from bigloco.training.trials import ModelTrials, Trials

C = TypeVar("C", bound=ProjectedConfig, covariant=True)


class Projected(Method[C]):
    def solve(self, settings: Settings) -> Solution:
        raise NotImplementedError

    def needs(self) -> Needs:
        return basis_needs(self.data, self.config, self.rank)

    @cached_property
    def basis(self) -> Basis:
        return self.new_basis(None)

    def new_basis(self, earlier: Basis | None) -> Basis:
        basis = Basis(self.data, self.config, self.space, self.weights, self.rank, earlier)
        self.resumed_after_pass = basis.resumed_after_pass
        return basis

    @cached_property
    def _sums(self) -> Latest:
        """Settings that differ only in their small matrix share one pass over the data."""
        return Latest()

    def rank_of(self, settings: Settings) -> int:
        return int(min(settings["rank"], self.basis.rank))

    def effective(self, settings: Settings) -> Settings:
        return settings | {"rank": self.rank_of(settings)}

    def fit(self, settings: Settings) -> Model:
        solution = self.solve(settings)
        items, bias = solution.item_side()
        factors = replace(self.basis.factors(solution.mixing), items=items, head=solution.head)
        report = self.basis.report(solution.sums.values[: solution.mixing.shape[-1]])
        return replace(self.popular, factors=factors, bias=bias, report=report)

    def start_for(self, settings: Settings) -> Start | None:
        return self.basis.start_for(settings["rank"])

    def new_trials(self, sample: Sample) -> Trials:
        whole = ModelTrials(self.model, sample, self.space.runtime)
        return QuickTrials(self.solve, self.basis, self.popular, whole)
