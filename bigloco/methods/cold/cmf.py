"""Equation 5, collective matrix factorisation: R and X share the users' factors."""

from dataclasses import replace

import numpy as np

from bigloco.configs.cold import CmfConfig
from bigloco.linalg.plan import Needs
from bigloco.methods.alternating import MOST_PASSES, Term, alternate
from bigloco.model.facts import Settings
from bigloco.model.model import Model
from bigloco.training.axes import PENALTIES, Axis
from bigloco.training.method import Method
from bigloco.training.weights import factors_from_users


class Cmf(Method[CmfConfig]):
    """A cold user's factors come from equation 12 with no purchases."""

    name = "cmf"
    ceilings = (200,)

    def axes(self) -> dict[str, Axis]:
        return {
            "page_weight": Axis(
                (0.01, 0.1, 1.0, 10.0, 100.0),
                10.0 if self.weighting == "balanced" else 1.0,
                plain=1.0,
            ),
            "penalty": Axis(PENALTIES[::2], 1.0),
            "rank": Axis((5, 10, 20, 50, 100, 200), 100),
        }

    def needs(self) -> Needs:
        data, rank = self.data, self.rank
        users = data.count("users")
        return Needs(
            panel_rows=6 * users + data.count("items") + min(data.count("pages"), users),
            columns=rank,
            task_rows=2 * users,
            data=data.likes.by_column.nbytes + data.purchases.by_column.nbytes,
            held=100 * rank**2,
            passes=self.config.max_passes or MOST_PASSES,
            note="Each task holds a slab of every user's factors in memory.",
        )

    def fit(self, settings: Settings) -> Model:
        data, space, weights, mu = self.data, self.space, self.weights, settings["page_weight"]
        terms = [
            Term(
                data.purchases.by_column, np.ones(data.count("items"), np.float32), weights.buyers
            ),
            Term(data.likes.by_column, weights.pages, weights.likers, mu),
        ]
        found = alternate(
            space, terms, min(settings["rank"], self.rank), settings["penalty"], self.config
        )
        users = data.count("users")
        items = space.multiply(
            terms[0].matrix, space.transform(found.scaled[0], users, found.maps[0])
        )
        by_liker = space.transform(found.scaled[1], users, mu * found.maps[1] @ found.fold_in)
        factors = replace(factors_from_users(data, space, weights, by_liker), items=items)
        return replace(self.popular, factors=factors, report=found.report)
