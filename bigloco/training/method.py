"""What every method provides."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from bigloco.errors import InputError
from bigloco.linalg.plan import Needs, Plan, make_plan
from bigloco.linalg.svd import Start
from bigloco.linalg.workspace import Workspace
from bigloco.model.facts import Input, Report, Settings
from bigloco.model.model import Model
from bigloco.options import METHODS
from bigloco.runtime.progress import log
from bigloco.store.store import Store
from bigloco.training.data import Sample, Training
from bigloco.training.friends import Friends
from bigloco.training.trials import model_lists
from bigloco.training.weights import Weights, fit_weights

RANKS = (5, 10, 20, 50, 100, 200, 300, 500, 700, 1000)
PENALTIES = tuple(float(f"{lead}e{power}") for power in range(-3, 7) for lead in (1, 3))
#: Counts, masks and weights: for each user or page, and for each item.
_BYTES_PER_ROW, _BYTES_PER_ITEM = 24, 100


@dataclass(frozen=True)
class Axis:
    """A setting that can be tuned, unless it has just one value."""

    values: tuple[float, ...]
    #: Where tuning starts, and the value on data too small to tune on.
    start: float
    #: The value when the user fixes the rank and penalty; None for those two themselves.
    plain: float | None = None
    #: How many steps along it tuning looks.
    reach: int = 1


class Tuned(NamedTuple):
    settings: Settings
    #: The validation's result, if anything was chosen by one.
    report: dict[str, Any] | None = None
    start: Start | None = None


class Method:
    """A fit on one training set, with ranks up to `rank`. Its settings share the costly work."""

    name: ClassVar[str]
    #: What its models need to know of a user.
    inputs: ClassVar[tuple[Input, ...]] = ("likes",)
    needs_ratings: ClassVar[bool] = False
    #: The options that it takes, beside its axes.
    takes: ClassVar[tuple[str, ...]] = ("weighting",)
    #: Tuning goes up to each of these ranks in turn, while that gains.
    ceilings: ClassVar[tuple[int, ...]] = (100, 300, 1000)

    def __init__(self, data: Training, rank: int, *, scored: bool = False) -> None:
        """Plan the fit, or refuse it. If it is to be `scored`, the plan leaves room for that."""
        self.data, self.rank = data, rank
        self.plan = self.make_plan(data, rank, scored=scored)
        data.memo.resize(self.plan.cache_bytes)
        self.space = Workspace(replace(data.runtime, threads=self.plan.threads), self.plan)

    @classmethod
    def axes(cls, data: Training) -> dict[str, Axis]:
        return {}

    @classmethod
    def tune_itself(cls, data: Training) -> Tuned | None:
        """The choice of a method that is not judged by its lists."""
        return None

    @classmethod
    def highest_rank(cls, data: Training) -> int:
        return min(data.count("users"), data.count("pages" if "likes" in cls.inputs else "items"))

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        return Needs()

    @classmethod
    def scoring_bytes(cls, data: Training, rank: int) -> int:
        """The memory that scoring a fresh model takes, beside its panels."""
        links = data.likes.by_column.nbytes if "likes" in cls.inputs and data.is_wide else 0
        return links + 12 * data.count("items") * rank

    @classmethod
    def make_plan(cls, data: Training, rank: int, *, scored: bool = False) -> Plan:
        needs = cls.needs(data, rank)
        held = _BYTES_PER_ROW * (
            data.count("users") + data.count("pages")
        ) + _BYTES_PER_ITEM * data.count("items")
        held += needs.held + scored * cls.scoring_bytes(data, rank) + Friends.bytes_needed(data)
        job = f"{'Tuning' if scored else 'Fitting'} {cls.name}" + (
            f" at rank {rank}" if rank else ""
        )
        return make_plan(replace(needs, held=held), data.runtime, job)

    def parts(self, settings: Settings) -> dict[str, Any]:
        """The fields of the `Model`, apart from popularity."""
        return {}

    def model(self, settings: Settings) -> Model:
        return self.model_and_facts(settings)[0]

    def model_and_facts(self, settings: Settings) -> tuple[Model, dict[str, Any]]:
        parts = self.parts(settings)
        if "friend_weight" in settings:
            parts["votes"] = self.friends.votes(
                self.data, self.weights.buyers, settings["friend_weight"]
            )
        told = parts.pop("facts", {})
        return Model(*self.popularity, **parts, report=msgspec.convert(told, Report)), told

    def start_for(self, settings: Settings) -> Start | None:
        """A head start for the fit with these settings on a few more users."""
        return None

    def lists(self, sample: Sample, settings: Settings) -> np.ndarray:
        """The top items for held-out users."""
        model = replace(self.model(settings), moments=None)
        rows = sample.inputs
        return self.space.runtime.on_one_machine(partial(model_lists, model, rows, sample.seen))

    @cached_property
    def weights(self) -> Weights:
        return fit_weights(self.data, self.space)

    @cached_property
    def friends(self) -> Friends:
        return Friends(self.data.store)

    @cached_property
    def buyers(self) -> np.ndarray:
        """How many training users bought each item."""
        return self.space.column_sums(self.data.purchases.by_user, 0, self.data.warm)

    @cached_property
    def popularity(self) -> tuple[np.ndarray, np.ndarray]:
        return popularity_of(self.data.store, self.buyers, int(self.data.warm.sum()))


def popularity_of(store: Store, buyers: np.ndarray, users: int) -> tuple[np.ndarray, np.ndarray]:
    """Shares of users, and their order. Ties go by id, since item numbers reflect held-out data."""
    hashes = store.stored_ids("items").load().text.hashes()
    return (buyers / users).astype(np.float32), np.lexsort((hashes, -buyers)).astype(np.int32)


def penalty_axis(data: Training, for_unit_rows: float = 3.0) -> Axis:
    """Starts in proportion to the squared length of a row of X."""
    is_unit = data.options.weighting == "balanced"
    start = for_unit_rows * (1 if is_unit else max(data.count("likes") / data.count("users"), 1))
    return Axis(PENALTIES, min(PENALTIES, key=lambda value: abs(np.log(value / start))))


def method_named(name: str, data: Training) -> type[Method]:
    """A method's class, after checking that the store has what it needs."""
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    module, _, attribute = METHODS[name].rpartition(".")
    method = getattr(import_module(f"bigloco.methods.{module}"), attribute)
    data.store.relation("purchases")
    if "likes" in method.inputs and name != "popularity" and not data.store.has("likes"):
        raise InputError(
            f"{name} learns from likes, and the store has none. Ingest --pages or --friends, or "
            "choose a method for warm users, such as --method als or --method lfm."
        )
    return method


def warn_of_unused(methods: list[type[Method]], data: Training) -> None:
    """Say which of the options and ratings these methods pass over."""
    unrated = [one.name for one in methods if "user" in one.inputs and not one.needs_ratings]
    if unrated and data.store.has("ratings") and not data.is_rated:
        log.warning(
            f"Some purchases have no rating, so the ratings are not used by {', '.join(unrated)}. "
            "To predict ratings, use lfm or a store of ratings alone."
        )
    used = {"seed", *(name for method in methods for name in (*method.takes, *method.axes(data)))}
    if "friend_votes" in used:
        used.add("friend_weight")
    if unused := [name.replace("_", "-") for name in data.options.given() if name not in used]:
        names = ", ".join(method.name for method in methods)
        log.warning(f"Not used by {names}: --{', --'.join(unused)}.")
