"""The configuration of plain `fit`: LoCo, and what it learns from a user's own purchases."""

from dataclasses import dataclass

from bigloco.configs.cold import LocoConfig


@dataclass(frozen=True, kw_only=True)
class WholeLifeConfig(LocoConfig):
    pass
