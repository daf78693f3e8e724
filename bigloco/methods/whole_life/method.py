"""LoCo, with what a user's own purchases add to it."""

from bigloco.configs.history import WholeLifeConfig
from bigloco.methods.cold.loco import Loco


class WholeLife(Loco[WholeLifeConfig]):
    pass
