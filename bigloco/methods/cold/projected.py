"""Methods that project likes onto V and then map the result to items through a small matrix."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from bigloco.kernels.block import ONES
from bigloco.linalg.plan import Needs
from bigloco.linalg.svd import Start
from bigloco.model.model import Head, Moments, Weighting
from bigloco.runtime.shared import Latest
from bigloco.training.basis import Basis, basis_needs
from bigloco.training.data import Sample, Training
from bigloco.training.method import Method, Settings
from bigloco.training.regression import (
    item_damping,
    penalties,
    pool_weights,
    ridge_mapping,
    scatter_tile,
    solve_tile,
    with_bias_share,
)
from bigloco.training.trials import ItemSide, embed, vector_lists


class Projected(Method):
    """Scores are [head(xV), 1] · mapping · [cross, totals]ᵀ; settings change only the mapping."""

    takes: ClassVar[tuple[str, ...]] = ("weighting", "tolerance", "max_passes", "friend_votes")

    def __init__(self, data: Training, rank: int, *, scored: bool = False) -> None:
        super().__init__(data, rank, scored=scored)
        self._embedded = Latest()
        self._catalogue = Latest()
        self._regression = Latest()
        self._scatter = Latest()
        self._mapping = Latest()

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        return basis_needs(data, rank)

    @cached_property
    def basis(self) -> Basis:
        return Basis(self.data, self.space, self.weights, self.rank)

    def rank_of(self, settings: Settings) -> int:
        return min(settings["rank"], self.basis.rank)

    def regression(self, settings: Settings) -> tuple[Head, Moments]:
        """Asked again for settings that share them, this returns the same moments."""
        raise NotImplementedError

    def mapping(self, settings: Settings) -> np.ndarray:
        """Equation 18's inverse."""
        moments = self.regression(settings)[1]
        scatter = partial(self._scatter.get, moments, partial(self.scatter, moments))
        penalty, share = self.penalties(settings), settings["intercept"]
        # Trials that differ only in damping, or in how much of the bias they keep, share it.
        form = (bool(share), settings.get("pooling"))
        solve = partial(ridge_mapping, moments.gram, penalty, *form, scatter)
        return with_bias_share(self._mapping.get((moments, penalty.tobytes(), form), solve), share)

    def penalties(self, settings: Settings) -> np.ndarray:
        return penalties(self.basis.values[: self.rank_of(settings)], settings)

    def scatter(self, moments: Moments) -> np.ndarray:
        weights = pool_weights(moments.totals, self.buyers, moments.gram[-1, -1])
        inputs: list[Any] = [moments.cross, *map(self.space.share, (moments.totals, weights))]
        return self.space.map_tiles(scatter_tile, len(weights), inputs)[0]

    def stretch(self, settings: Settings) -> np.ndarray:
        """What each column of V is multiplied by."""
        return np.ones(self.rank_of(settings), np.float32)

    def start_for(self, settings: Settings) -> Start | None:
        return self.basis.start_for(settings["rank"])

    def fixed_bias(self) -> np.ndarray | None:
        return None

    def parts(self, settings: Settings) -> dict[str, Any]:
        head, moments = self.regression(settings)
        space = self.space
        rank = self.rank_of(settings)
        mapping = self.mapping(settings).astype(np.float32)
        count = self.data.count("items")
        items = space.panel(count, len(mapping) - 1)
        fitted_bias = space.panel(count, 1)
        inputs: list[Any] = [
            moments.cross,
            space.share(moments.totals),
            space.share(item_damping(self.buyers, settings)),
        ]
        space.map_tiles(partial(solve_tile, mapping), count, inputs, [items, fitted_bias])
        bias = self.fixed_bias()
        if settings.get("intercept"):
            bias = fitted_bias.read()[:, 0] + (0 if bias is None else bias)
        values = self.basis.values[:rank]
        facts = {
            "rank": rank,
            "singular_values": values.tolist(),
            "captured_energy": float((values**2).sum() / self.weights.energy),
            "training_likes": self.weights.likes,
            **self.basis.report,
        }
        return {
            "factors": replace(self.basis.factors(self.stretch(settings)), items=items, head=head),
            "bias": bias,
            "facts": facts,
        }

    def lists(self, sample: Sample, settings: Settings) -> np.ndarray:
        """Applies the mapping to the few users rather than to every item."""
        if "friend_weight" in settings:
            return super().lists(sample, settings)
        (head, moments), mapping = self.regression(settings), self.mapping(settings)
        embedded, known = self._embedded.get(sample, partial(self._embed, sample))
        size = mapping.shape[1] - 1
        # Whitening the items' side keeps the scorer's bound tight.
        spread = np.sqrt(np.append(np.diagonal(moments.gram)[:size], moments.gram[-1, -1])) + 1e-9
        mapping = (mapping * spread).astype(np.float32)
        features = head.apply(embedded[:, : self.rank_of(settings)] * self.stretch(settings))
        items = ItemSide(
            moments.cross,
            moments.totals,
            item_damping(self.buyers, settings),
            (1 / spread).astype(np.float32),
            self.fixed_bias(),
            *self.popularity,
        )
        key = (moments, size, settings.get("damping"))
        catalogue = partial(self._catalogue.get, key, items.catalogue)
        vectors = self.space.share(features @ mapping[:-1] + mapping[-1])
        lists = self.space.runtime.on_one_machine(
            partial(vector_lists, catalogue, vectors, len(known))
        )
        lists[~known] = items.order[: lists.shape[1]]
        return lists

    def _embed(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """The users' embeddings, and whether each has a known page."""
        space, weights = self.space, self.weights.pages
        weighted = self.weights.weighting.apply(sample.likes)
        tables = replace(self.basis.factors(), weighting=Weighting(ONES))
        job = partial(embed, tables, space.share(weights), len(weights), weighted)
        return space.runtime.on_one_machine(job), weighted.counts > 0
