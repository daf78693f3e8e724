"""The names that `evaluate` offers."""

from bigloco.configs.registry import METHODS as METHODS

SPLITS = ("users", "time", "ratings")
