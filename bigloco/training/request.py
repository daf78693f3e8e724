"""A method's configuration, sorted into what is fixed, what is listed, and what is left to us."""

from dataclasses import dataclass
from itertools import product

from bigloco.configs.cold import LocoConfig
from bigloco.configs.option import Config
from bigloco.model.facts import Settings
from bigloco.training.axes import Axis
from bigloco.training.friends import FRIEND_WEIGHTS, friends_source
from bigloco.training.method import Method
from bigloco.training.source_weights import parse_weights

_LAST = ("friend_votes", "friend_weight")


@dataclass(frozen=True)
class Request:
    start: Settings
    listed: dict[str, tuple[float, ...]]
    free: dict[str, Axis]
    #: Whether the sources' weights are left to us.
    weighs_sources: bool = False

    @staticmethod
    def of(method: Method[Config]) -> "Request":
        axes = method.axes()
        given = {name: getattr(method.config, name) for name in axes}
        automatic = any(given[name] is None for name, axis in axes.items() if axis.plain is None)
        start: Settings = {}
        listed, free = {}, {}
        for name, axis in axes.items():
            value = given[name]
            # A penalty that the user chose means what equation 18 says, with nothing added.
            if value is None and (not automatic or (axis.refines and given["penalty"] is not None)):
                value = axis.plain
            if value is None and len(axis.values) == 1:
                value = axis.start
            if value is None:
                start[name], free[name] = axis.start, axis
            elif isinstance(value, tuple):
                start[name], listed[name] = value[-1], value
            else:
                start[name] = value
        if method.has_votes:
            friends_source(method.data.store)
            weight = method.data.options.given.get("friend_weight")
            start |= {
                "friend_votes": True,
                "friend_weight": FRIEND_WEIGHTS[3] if weight is None else weight,
            }
            if weight is None:
                free["friend_weight"] = Axis(FRIEND_WEIGHTS, FRIEND_WEIGHTS[3], reach=4)
        sources, weighs = method.data.store.facts.sources, False
        if isinstance(config := method.config, LocoConfig):
            if config.source_weights is not None:
                parse_weights(config.source_weights, sources)
                start["source_weights"] = config.source_weights
            weighs = config.source_weights is None and config.penalty is None and len(sources) > 1
        return Request(start, listed, free, weighs)

    @property
    def tunes(self) -> bool:
        return bool(self.listed or self.free)

    @staticmethod
    def without_terms(settings: Settings) -> Settings:
        """The settings less those of the terms that are tuned last."""
        return {name: value for name, value in settings.items() if name not in _LAST}

    def grid(self, settings: Settings) -> list[Settings]:
        """These settings with every combination of the listed values."""
        combinations = product(*self.listed.values())
        return [settings | dict(zip(self.listed, values, strict=True)) for values in combinations]
