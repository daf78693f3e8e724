"""LoCo, with what a user's own purchases add to it."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bigloco.configs.history import WholeLifeConfig, format_weights
from bigloco.errors import BudgetError
from bigloco.linalg.plan import Needs
from bigloco.methods.cold.loco import Loco
from bigloco.methods.whole_life.blending import LengthReport, choose_weights, draw_cases
from bigloco.methods.whole_life.history import (
    USUAL_WEIGHTS,
    fit_history,
    history_bytes,
    usual_rank,
)
from bigloco.methods.whole_life.terms import add_terms, with_terms
from bigloco.model.facts import Settings
from bigloco.model.model import Model
from bigloco.runtime.progress import log
from bigloco.training.data import Sample
from bigloco.training.holdout import hold_out
from bigloco.training.method import Tuned

#: The rank for purchases is halved down to this, if memory is short.
_LEAST_RANK = 16


class WholeLife(Loco[WholeLifeConfig]):
    @property
    def is_equation_18(self) -> bool:
        """With both a rank and a penalty, no term is added unless it is asked for."""
        return self.config.rank is not None and self.config.penalty is not None

    @cached_property
    def purchase_rank(self) -> int:
        """0 if the model is to ignore a user's purchases."""
        config = self.config
        if config.purchase_rank is not None:
            return config.purchase_rank
        if self.is_equation_18 and not config.purchase_weights:
            return 0
        rank = usual_rank(self.data)
        while rank > _LEAST_RANK and not self._has_room_for(rank):
            rank //= 2
        return rank

    def _has_room_for(self, purchase_rank: int) -> bool:
        """Beside the first rank that LoCo is tuned at."""
        trial = self.at_rank(int(np.max(self.config.rank or self.ceilings[0])), scored=True)
        trial.purchase_rank = purchase_rank
        try:
            return bool(trial.plan)
        except BudgetError:
            return False

    @property
    def feature_weight(self) -> float:
        """0 if the model is to ignore the items' features."""
        given = self.config.feature_weight
        return (0.0 if self.is_equation_18 else 1.0) if given is None else given

    def needs(self) -> Needs:
        return with_terms(super().needs(), self.data, self.purchase_rank, bool(self.feature_weight))

    def scoring_bytes(self) -> int:
        return super().scoring_bytes() + history_bytes(self.data, self.purchase_rank)

    def fit(self, settings: Settings) -> Model:
        return add_terms(super().fit(settings), self.data, self.space, settings)

    def tune_further(self, tuned: Tuned, sample: Sample | None) -> Tuned:
        if self.purchase_rank:
            tuned = self._with_weights(tuned, sample)
        # It is kept for a store without features too, which may gain some before an update.
        borrowing = {"feature_weight": self.feature_weight} if self.feature_weight else {}
        return tuned._replace(settings=tuned.settings | borrowing)

    def _with_weights(self, tuned: Tuned, sample: Sample | None) -> Tuned:
        weights, report = self.config.purchase_weights, tuned.report
        if self.config.purchase_rank is None and self.purchase_rank < usual_rank(self.data):
            log.warning(
                f"Memory limited the model: purchases have rank {self.purchase_rank}, and "
                f"{usual_rank(self.data)} may be more accurate. Raise --memory to use it."
            )
        if not weights:
            fitted = self
            if sample is None and (split := hold_out(self.data, cold=True)):
                fitted, sample = type(self)(split[0], tuned.settings["rank"], scored=True), split[1]
            weights, lengths = fitted._weights_for(tuned.settings, sample)
            report = report and report | {"history": lengths}
        settings = {"purchase_rank": self.purchase_rank, "purchase_weights": weights}
        return tuned._replace(settings=tuned.settings | settings, report=report)

    def _weights_for(
        self, settings: Settings, sample: Sample | None
    ) -> tuple[str, list[LengthReport]]:
        if sample is None or not (drawn := draw_cases(sample, self.config.seed)):
            return USUAL_WEIGHTS, []
        log.info("Weighing likes against purchases.")
        users = np.unique(np.concatenate([cases.users for cases in drawn.values()]))
        shown = np.zeros(self.data.count("items"), bool)
        for length, cases in drawn.items():
            shown[cases.shown.indices] = True
            drawn[length] = cases._replace(users=np.searchsorted(users, cases.users))
        history = fit_history(self.data, self.space, self.purchase_rank, USUAL_WEIGHTS, shown)
        model = replace(self.model(settings), history=history, moments=None)
        job = partial(choose_weights, model, sample.likes.take(users), drawn)
        table, lengths = self.space.runtime.on_one_machine(job)
        return format_weights(table) or USUAL_WEIGHTS, lengths
