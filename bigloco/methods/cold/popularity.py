"""The share of users who bought each item, over all time or with a half-life."""

from bigloco.configs.cold import PopularityConfig
from bigloco.model.facts import Settings
from bigloco.model.model import Model
from bigloco.training.axes import Axis
from bigloco.training.method import Method, popular_model
from bigloco.training.recency import recency_of


class Popularity(Method[PopularityConfig]):
    name = "popularity"

    def axes(self) -> dict[str, Axis]:
        """As the baseline of every comparison, it is never tuned."""
        return {"half_life": Axis((0.0,), 0.0, plain=0.0)} if self.config.half_life else {}

    def scoring_bytes(self) -> int:
        return 0

    def fit(self, settings: Settings) -> Model:
        if not settings.get("half_life"):
            return self.popular
        recency = recency_of(self.data, self.space, settings["half_life"])
        return popular_model(self.data.store, recency.buyers, float(recency.users.sum(dtype=float)))
