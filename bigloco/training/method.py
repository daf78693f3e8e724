"""What every method provides."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np

from bigloco.configs.common import Voted
from bigloco.configs.option import Config
from bigloco.linalg.plan import Needs, Plan, make_plan
from bigloco.linalg.svd import Start
from bigloco.linalg.workspace import Workspace
from bigloco.model.facts import Input, Settings
from bigloco.model.model import Model
from bigloco.runtime.shared import Latest
from bigloco.store.store import Store
from bigloco.training.axes import Axis
from bigloco.training.data import Sample, Training
from bigloco.training.friends import Friends
from bigloco.training.trials import ModelTrials, Trials
from bigloco.training.weights import Weights, fit_weights

C = TypeVar("C", bound=Config, covariant=True)

#: Counts, masks and weights: for each user, page and item.
_BYTES_PER_USER, _BYTES_PER_PAGE, _BYTES_PER_ITEM = 32, 24, 100


class Tuned(NamedTuple):
    settings: Settings
    #: The validation's result, if anything was chosen by one.
    report: dict[str, Any] | None = None
    #: What the fit on all users can take over from tuning's.
    start: Start | None = None
    carried: Mapping[str, Any] = MappingProxyType({})


class Method(Generic[C]):
    """A method on one training set, with ranks up to `rank`. Its settings share the costly work.

    Nothing is planned or read until it is needed. A `scored` fit leaves room for scoring.
    """

    name: ClassVar[str]
    #: What its models need to know of a user.
    inputs: ClassVar[tuple[Input, ...]] = ("likes",)
    needs_ratings: ClassVar[bool] = False
    #: Whether it holds all of a fit at a lower rank, and so is at least as good.
    is_extension = False
    #: Tuning goes up to each of these ranks in turn, while that gains.
    ceilings: ClassVar[tuple[int, ...]] = (100, 300, 1000)

    def __init__(self, data: Training, rank: int = 0, *, scored: bool = False) -> None:
        self.data = replace(data, wanted_only=False) if self.needs_ratings else data
        self.config = cast(C, data.options.config_for(self.name))
        self.rank, self.scored = min(rank, self.highest_rank()), scored
        #: The pass of the SVD that an interrupted run had reached.
        self.resumed_after_pass = 0
        self._trials = Latest()

    def axes(self) -> dict[str, Axis]:
        return {}

    def highest_rank(self) -> int:
        columns = "pages" if "likes" in self.inputs else "items"
        return min(self.data.count("users"), self.data.count(columns))

    def needs(self) -> Needs:
        return Needs()

    def scoring_bytes(self) -> int:
        """The memory that scoring a fresh model takes, beside its panels."""
        data = self.data
        links = data.likes.by_column.nbytes if "likes" in self.inputs and data.is_wide else 0
        return links + 12 * data.count("items") * self.rank

    def fit(self, settings: Settings) -> Model:
        """The model for these settings, before any friend votes."""
        raise NotImplementedError

    def effective(self, settings: Settings) -> Settings:
        """The settings as far as the data can honour them."""
        return {k: min(v, self.rank) if k == "rank" else v for k, v in settings.items()}

    def tune_itself(self) -> Tuned | None:
        """The choice of a method that is not judged by its lists."""
        return None

    def tune_further(self, tuned: Tuned, sample: Sample | None) -> Tuned:
        """Add settings that are no axes, once those are chosen.

        With a `sample`, this fit has left out its users. Without one, nothing is being tuned.
        """
        return tuned

    def promises_more(self) -> bool | None:
        """Whether a higher rank is worth fitting; None if only trials can tell."""
        return None

    def extended(self, rank: int) -> Self:
        """The same fit for tuning at a higher rank."""
        return self.at_rank(rank, scored=True)

    def start_for(self, settings: Settings) -> Start | None:
        """A head start for the fit with these settings on a few more users."""
        return None

    def new_trials(self, sample: Sample) -> Trials:
        return ModelTrials(self.model, sample, self.space.runtime)

    def at_rank(self, rank: int, *, scored: bool = False) -> Self:
        return type(self)(self.data, rank, scored=scored)

    def model(self, settings: Settings) -> Model:
        model = self.fit(settings)
        if "friend_weight" not in settings:
            return model
        votes = self.friends.votes(self.data, self.weights.buyers, settings["friend_weight"])
        return replace(model, votes=votes)

    def trials(self, sample: Sample) -> Trials:
        """Lists for held-out users, under one setting after another."""
        return self._trials.get(sample, lambda: self.new_trials(sample))

    def lists(self, sample: Sample, settings: Settings) -> np.ndarray:
        """The top items for held-out users."""
        return self.trials(sample).lists(settings)

    @property
    def has_votes(self) -> bool:
        return isinstance(self.config, Voted) and self.config.friend_votes

    @property
    def weighting(self) -> str:
        return str(getattr(self.config, "weighting", "none"))

    @cached_property
    def plan(self) -> Plan:
        """Raises `BudgetError` if the fit does not fit."""
        data, needs = self.data, self.needs()
        held = (
            needs.held
            + _BYTES_PER_USER * data.count("users")
            + _BYTES_PER_PAGE * data.count("pages")
        )
        held += _BYTES_PER_ITEM * data.count("items") + self.scored * self.scoring_bytes()
        held += Friends.bytes_needed(data) if self.has_votes else 0
        job = f"{'Tuning' if self.scored else 'Fitting'} {self.name}"
        job += f" at rank {self.rank}" if self.rank else ""
        return make_plan(replace(needs, held=held), data.runtime, job)

    @cached_property
    def space(self) -> Workspace:
        self.data.memo.resize(self.plan.cache_bytes)
        return Workspace(replace(self.data.runtime, threads=self.plan.threads), self.plan)

    @cached_property
    def weights(self) -> Weights:
        return fit_weights(self.data, self.space, self.weighting)

    @cached_property
    def friends(self) -> Friends:
        return Friends(self.data.store)

    @cached_property
    def buyers(self) -> np.ndarray:
        """How many training users bought each item."""
        return self.space.column_sums(self.data.purchases.by_user, 0, self.data.warm)

    @cached_property
    def popular(self) -> Model:
        """The model with no terms, to which every method adds its own."""
        return popular_model(self.data.store, self.buyers, int(self.data.warm.sum()))


def popular_model(store: Store, buyers: np.ndarray, users: float) -> Model:
    """Ties go by id, since item numbers reflect held-out data."""
    hashes = store.stored_ids("items").load().text.hashes()
    order = np.lexsort((hashes, -buyers)).astype(np.int32)
    return Model((buyers / users).astype(np.float32), order)
