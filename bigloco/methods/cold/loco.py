"""LoCo. X is users × pages, R is users × items, and V holds X's leading right singular vectors.

    Z = (VᵀXᵀXV + λI)⁻¹ VᵀXᵀR        (equation 18)

A user with likes x gets the scores x · V · Z.
"""

from dataclasses import replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from bigloco.configs.cold import LocoConfig
from bigloco.linalg.panel import Panel
from bigloco.linalg.plan import Needs
from bigloco.linalg.svd import Start
from bigloco.methods.cold.projected import Projected
from bigloco.model.facts import Settings
from bigloco.model.model import Model
from bigloco.runtime.shared import Latest
from bigloco.training import friends_of_friends as friends
from bigloco.training.axes import RANKS, Axis, penalty_axis
from bigloco.training.data import Training
from bigloco.training.holdout import is_small
from bigloco.training.method import popular_model
from bigloco.training.moments import moments_of
from bigloco.training.recency import half_life_axis, recency_of
from bigloco.training.regression import Regression, Solution, Sums, pooled_inverse, tapered

C = TypeVar("C", bound=LocoConfig, covariant=True)

#: Among fewer users every direction looks like noise, and pooling would leave only popularity.
_FEWEST_TO_POOL = 200
_DIMENSIONS = (0, 100, 150, 200, 256, 320, 400, 500)
#: The rank climbs while 256 more directions like the last 64 would add this share to what all
#: of them predict.
_WORTHWHILE = 0.16


def equation_18(sums: Sums, settings: Regression) -> Solution:
    """Z, from the sums EᵀE and RᵀE for E = [XV, 1]."""
    if 0 < settings.dimensions < (rank := min(settings.rank, len(sums.values))):
        sums = sums.narrowed(rank, settings.dimensions)
    values = sums.values[: settings.rank]
    others = np.full(len(sums.gram) - 1 - len(sums.values), max(settings.kernel_penalty, 1e-6))
    penalties = np.append(tapered(values, settings.penalty, settings.taper), others)
    form = (bool(settings.intercept), settings.pooling)
    inverse = sums.inverses.get(
        (penalties.tobytes(), form), lambda: pooled_inverse(sums, penalties, *form)
    )
    mapping = sums.lifted(np.vstack([inverse[:-1], inverse[-1] * settings.intercept]))
    # Least squares favours popular items a little more than a ranking should.
    damping = ((1 + sums.buyers) ** -settings.damping).astype(np.float32)
    return Solution(sums, mapping, damping, sums.mixing(len(values)))


def regression_axes(data: Training, weighting: str) -> dict[str, Axis]:
    crowded = bool(data.warm.sum() >= _FEWEST_TO_POOL)
    return {
        "penalty": replace(penalty_axis(data, weighting, 1.0), reach=2),
        "intercept": Axis((0.0, 0.25, 0.5, 0.75, 1.0), 0.75, plain=0.0),
        "taper": Axis((0.0, 0.5, 1.0, 1.5, 2.0), 1.5, plain=0.0, refines=True),
        "damping": Axis((0.0, 0.1, 0.2, 0.3, 0.4), 0.2 * crowded, plain=0.0, refines=True),
        "pooling": Axis((0.0, 0.5, 1.0, 2.0, 4.0, 8.0), 2.0 * crowded, plain=0.0, refines=True),
        "rank": Axis(RANKS, RANKS[-1], reach=2, caution=2.0),
    }


class Loco(Projected[C]):
    name = "loco"
    #: Whole slabs, so that an extension need not be copied to join what it extends.
    ceilings = (96, 448, 704, 1000)
    #: RᵀE for the directions that a lower rank had found.
    _known_cross: Panel | None = None

    def axes(self) -> dict[str, Axis]:
        data, sizes = self.data, _DIMENSIONS[: 1 if is_small(self.data) else None]
        return regression_axes(data, self.weighting) | {
            "dimensions": Axis(sizes, 0, plain=0, refines=True),
            "half_life": half_life_axis(data, tuned=self.config.penalty is None),
            "friends_of_friends": friends.friends_axis(data),
        }

    def solve(self, settings: Settings) -> Solution:
        return equation_18(self.sums(settings.get("half_life", 0.0)), Regression.of(settings))

    def sums(self, half_life: float) -> Sums:
        if not half_life:
            return self._all_time

        def add_up() -> Sums:
            recency = recency_of(self.data, self.space, half_life)
            return Sums(
                self.space, moments_of(self.basis, recency), self.basis.values, recency.buyers
            )

        return self._sums.get(half_life, add_up)

    @cached_property
    def _all_time(self) -> Sums:
        moments = moments_of(self.basis, known=self._known_cross)
        self._known_cross = None
        return Sums(self.space, moments, self.basis.values, self.buyers)

    def fit(self, settings: Settings) -> Model:
        model, solution = super().fit(settings), self.solve(settings)
        if weight := settings.get("friends_of_friends"):
            model = self._with_friends(model, settings, weight)
        if not settings.get("half_life"):
            return replace(model, moments=solution.sums.kept_moments())
        recent = popular_model(self.data.store, solution.sums.buyers, solution.sums.users)
        return replace(model, popularity=recent.popularity, order=recent.order)

    def _with_friends(self, model: Model, settings: Settings, weight: float) -> Model:
        assert model.factors
        data, half_life = self.data, settings.get("half_life")
        bought = recency_of(data, self.space, half_life).purchases if half_life else data.purchases
        added = friends.predictions(self.basis, self.solve(settings), bought, weight)
        rows = data.memo.get("friends", lambda: friends.users_of_pages(data.store))
        return replace(model, factors=replace(model.factors, added=added, added_rows=rows))

    def effective(self, settings: Settings) -> Settings:
        is_cut_already = self.data.start and self.data.start.chosen
        return settings if is_cut_already else super().effective(settings)

    def needs(self) -> Needs:
        needs, data, config = super().needs(), self.data, self.config
        rows = needs.panel_rows + (data.count("items") if config.dimensions != 0 else 0)
        may_use_friends = config.penalty is None and len(friends.friends_axis(data).values) > 1
        if config.friends_of_friends or (may_use_friends and config.friends_of_friends is None):
            rows += 2 * data.count("users") + 2 * data.count("items")
            needs = replace(needs, held=needs.held + friends.bytes_needed(data.store))
        return replace(needs, panel_rows=rows)

    def promises_more(self) -> bool:
        """Judged on all the training users, so no sample's luck ends the climb."""
        excess = self._all_time.excess()
        return self.basis.rank == self.rank and bool(
            256 * excess[-64:].mean() > _WORTHWHILE * excess.sum() > 0
        )

    def extended(self, rank: int) -> Self:
        """The directions that are found stay as they are, and nothing about them is done again."""
        higher, cross = self.at_rank(rank, scored=True), self._all_time.moments.cross
        assert isinstance(cross, Panel)
        self._trials = self._sums = Latest()
        higher.weights, higher.buyers, higher.popular = self.weights, self.buyers, self.popular
        higher.basis, higher._known_cross, higher.is_extension = (
            higher.new_basis(self.basis),
            cross,
            True,
        )
        return higher

    def start_for(self, settings: Settings) -> Start | None:
        mixing = self.solve(settings).mixing
        if mixing.ndim == 1 and not self.is_extension:
            return super().start_for(settings)
        return self.basis.start_for(settings["rank"], mixing)
