"""Every method by name, and the options that a user gave, checked against their configurations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bigloco.configs import cold, warm
from bigloco.configs.history import WholeLifeConfig
from bigloco.configs.option import Config
from bigloco.errors import InputError


class Entry(NamedTuple):
    config: type[Config]
    #: The method's module and class, under `bigloco.methods`.
    path: str


METHODS = {
    "loco": Entry(WholeLifeConfig, "whole_life.method.WholeLife"),
    "loco-kernel": Entry(cold.KernelLocoConfig, "cold.loco_kernel.KernelLoco"),
    "popularity": Entry(cold.PopularityConfig, "cold.popularity.Popularity"),
    "social": Entry(cold.SocialConfig, "cold.neighbourhood.Social"),
    "cos-cos": Entry(cold.CosCosConfig, "cold.neighbourhood.CosCos"),
    "cbf-knn": Entry(cold.CbfKnnConfig, "cold.cbf_knn.CbfKnn"),
    "bpr-linmap": Entry(cold.BprLinMapConfig, "cold.bpr_linmap.BprLinMap"),
    "cmf": Entry(cold.CmfConfig, "cold.cmf.Cmf"),
    "ridge": Entry(cold.RidgeConfig, "cold.ridge.Ridge"),
    "svd": Entry(warm.SvdConfig, "warm.svd.TruncatedSvd"),
    "als": Entry(warm.AlsConfig, "warm.als.Als"),
    "lfm": Entry(warm.LfmConfig, "warm.latent.Lfm"),
    "pmf": Entry(warm.PmfConfig, "warm.latent.Pmf"),
    "user-knn": Entry(warm.KnnConfig, "warm.knn.UserKnn"),
    "item-knn": Entry(warm.KnnConfig, "warm.knn.ItemKnn"),
}
#: Every option of any method, with its default.
OPTIONS = {name: one for entry in METHODS.values() for name, one in entry.config.options().items()}


def entry_of(method: str) -> Entry:
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[method]


def methods_taking(name: str) -> list[str]:
    return [method for method, entry in METHODS.items() if name in entry.config.options()]


@dataclass(frozen=True)
class Options:
    """What a user asked of one method, or of several at once."""

    #: The checked values that differ from their defaults.
    given: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def split(keywords: Mapping[str, Any]) -> tuple["Options", Any]:
        """The methods' options among some keywords, and the other keywords."""
        checked = {
            name: OPTIONS[name][0].checked(name, value)
            for name, value in keywords.items()
            if name in OPTIONS and value is not None
        }
        given = {name: value for name, value in checked.items() if value != OPTIONS[name][1]}
        return Options(given), {k: v for k, v in keywords.items() if k not in OPTIONS}

    @property
    def seed(self) -> int:
        return int(self.given.get("seed", 0))

    @property
    def min_rating(self) -> float | None:
        return self.given.get("min_rating")

    def config_for(self, method: str) -> Config:
        kind = entry_of(method).config
        return kind(**{name: one for name, one in self.given.items() if name in kind.options()})

    def unused_by(self, methods: list[str]) -> list[str]:
        return [name for name in self.given if not set(methods) & set(methods_taking(name))]
