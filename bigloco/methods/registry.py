"""From a method's name to its class."""

from collections.abc import Sequence
from importlib import import_module

from bigloco.configs.option import Config, flag_of
from bigloco.configs.registry import entry_of
from bigloco.errors import InputError
from bigloco.runtime.progress import log
from bigloco.training.data import Training
from bigloco.training.leaks import refuse_purchases_as_pages
from bigloco.training.method import Method


def method_named(name: str, data: Training) -> type[Method[Config]]:
    """A method's class, after checking that the store has what it needs."""
    module, _, attribute = entry_of(name).path.rpartition(".")
    method: type[Method[Config]] = getattr(import_module(f"bigloco.methods.{module}"), attribute)
    data.store.relation("purchases")
    if "likes" in method.inputs and name != "popularity":
        if not data.store.has("likes"):
            raise InputError(
                f"{name} learns from likes, and the store has none. Ingest --pages or --friends, "
                "or choose a method for warm users, such as --method als or --method lfm."
            )
        refuse_purchases_as_pages(data.store)
    if method.needs_ratings and not data.store.has("ratings"):
        raise InputError(
            f"{name} learns from ratings, and the store has none. Ingest --ratings, "
            "or use --method als."
        )
    return method


def warn_of_unused(methods: Sequence[type[Method[Config]]], data: Training) -> None:
    """Say which of the options and ratings these methods pass over."""
    unrated = [one.name for one in methods if "user" in one.inputs and not one.needs_ratings]
    if unrated and data.store.has("ratings") and not data.is_rated:
        log.warning(
            f"Some purchases have no rating, so the ratings are not used by {', '.join(unrated)}, "
            "but to leave out the low ones. To predict ratings, use lfm or a store of "
            "ratings alone."
        )
    names = [method.name for method in methods]
    if unused := data.options.unused_by(names):
        log.warning(f"Not used by {', '.join(names)}: {', '.join(map(flag_of, unused))}.")
    if data.options.min_rating is not None and not data.store.has("ratings"):
        raise InputError(
            "--min-rating needs ratings, and the store has none. Ingest them with --ratings."
        )
