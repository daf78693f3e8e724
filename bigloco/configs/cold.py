"""The configuration of each method that scores a user from their likes."""

from dataclasses import dataclass

from bigloco.configs.common import (
    Decayed,
    Descended,
    Iterated,
    Penalised,
    Ranked,
    Ranking,
    Voted,
    Weighted,
)
from bigloco.configs.option import option


@dataclass(frozen=True, kw_only=True)
class PopularityConfig(Decayed, Ranking):
    pass


@dataclass(frozen=True, kw_only=True)
class ProjectedConfig(Voted, Iterated, Weighted, Ranked):
    """For any method that starts from the SVD of the likes."""


@dataclass(frozen=True, kw_only=True)
class RegressedConfig(Penalised, ProjectedConfig):
    intercept: float | None = option(
        "share", "Fit an unpenalised bias for each item, and keep it or this share of it."
    )


@dataclass(frozen=True, kw_only=True)
class RefinedConfig(RegressedConfig):
    taper: float | None = option(
        float, "Multiply each direction's penalty by (σ₅₀ / σ)^(2 × taper).", high=4
    )
    damping: float | None = option(
        float, "Multiply each item's scores by (1 + its buyers)^-damping.", high=2
    )
    pooling: float | None = option(
        float, "Shrink the directions that predict items no better than noise does."
    )


@dataclass(frozen=True, kw_only=True)
class LocoConfig(Decayed, RefinedConfig):
    dimensions: int | None = option(
        int, "Keep only this many mixtures of the directions: those that predict best. 0 keeps all."
    )
    source_weights: str | None = option(str, "The weight of each source of pages, as in friends=2.")
    friends_of_friends: float | None = option(
        float, "The weight of what the likes of a user's friends predict.", high=100
    )


@dataclass(frozen=True, kw_only=True)
class KernelLocoConfig(RefinedConfig):
    gamma: float | None = option(float, "The sharpness of the kernel.", high=1000)
    kernel_penalty: float | None = option(float, "The penalty on the kernel's features.")
    landmarks: int | None = option(int, "How many users anchor the kernel.", low=1)


@dataclass(frozen=True, kw_only=True)
class SocialConfig(Weighted):
    rocchio: bool = option("switch", "Divide each item's score by its total of purchases.", False)


@dataclass(frozen=True, kw_only=True)
class CosCosConfig(Weighted):
    pass


@dataclass(frozen=True, kw_only=True)
class CbfKnnConfig(ProjectedConfig):
    whitening: float | None = option(
        float, "Multiply each direction by (σ₁ / σ)^whitening before the cosine.", high=2
    )


@dataclass(frozen=True, kw_only=True)
class BprLinMapConfig(Descended, RegressedConfig):
    pass


@dataclass(frozen=True, kw_only=True)
class CmfConfig(Voted, Iterated, Weighted, Penalised, Ranked):
    page_weight: float | None = option(float, "μ, the weight of likes beside purchases.")


@dataclass(frozen=True, kw_only=True)
class RidgeConfig(Voted, Iterated, Weighted, Penalised):
    pass
