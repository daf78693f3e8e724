"""The configuration of each method that scores the users whom it was fitted on."""

from dataclasses import dataclass

from bigloco.configs.common import Descended, Iterated, Penalised, Ranked, Ranking
from bigloco.configs.option import option

#: The penalties on users' factors, items' factors, users' biases and items' biases.
FixedPenalties = tuple[float | None, ...]


@dataclass(frozen=True, kw_only=True)
class SvdConfig(Iterated, Ranking, Ranked):
    pass


@dataclass(frozen=True, kw_only=True)
class AlsConfig(Iterated, Ranking, Penalised, Ranked):
    pass


@dataclass(frozen=True, kw_only=True)
class KnnConfig(Ranking):
    neighbours: int = option(int, "The length of a neighbour list.", 50, low=1)


@dataclass(frozen=True, kw_only=True)
class LatentConfig(Descended, Penalised, Ranked):
    biases: bool = option("switch", "Fit global, user and item biases.", True)

    @property
    def fixed_penalties(self) -> FixedPenalties:
        """Those that the user set, with None for the rest."""
        return (None,) * 4


@dataclass(frozen=True, kw_only=True)
class LfmConfig(LatentConfig):
    user_penalty: float | None = option(float, "λ₁, on users' factors, in place of --penalty.")
    item_penalty: float | None = option(float, "λ₂, on items' factors, in place of --penalty.")
    user_bias_penalty: float | None = option(float, "λ₃, on users' biases.")
    item_bias_penalty: float | None = option(float, "λ₄, on items' biases.")

    @property
    def fixed_penalties(self) -> FixedPenalties:
        return self.user_penalty, self.item_penalty, self.user_bias_penalty, self.item_bias_penalty


@dataclass(frozen=True, kw_only=True)
class PmfConfig(LatentConfig):
    noise_variance: float = option(float, "σ², the variance of a rating.", 1.0, low=1e-12)
    user_precision: float | None = option(float, "The prior precision of users' factors.")
    item_precision: float | None = option(float, "The prior precision of items' factors.")
    user_bias_precision: float | None = option(float, "The prior precision of users' biases.")
    item_bias_precision: float | None = option(float, "The prior precision of items' biases.")

    @property
    def fixed_penalties(self) -> FixedPenalties:
        """Each penalty is σ² times a precision."""
        factors = (self.user_precision, self.item_precision)
        precisions = (*factors, self.user_bias_precision, self.item_bias_precision)
        return tuple(None if one is None else one * self.noise_variance for one in precisions)
