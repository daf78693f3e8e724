"""Trials for methods that map a user's embedding to items through a small matrix.

The matrix is applied to the few held-out users rather than to every item, so no model is built.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bigloco.kernels.block import ONES, Block
from bigloco.linalg.panel import Rows
from bigloco.model.facts import Settings
from bigloco.model.model import Dense, Factors, Model, Weighting
from bigloco.runtime.executor import Runtime
from bigloco.runtime.shared import Latest
from bigloco.scoring.catalogue import Catalogue
from bigloco.scoring.metrics import DEPTH
from bigloco.scoring.terms import Embedder, dense
from bigloco.training.basis import Basis, mixed
from bigloco.training.regression import Solution
from bigloco.training.trials import ModelTrials, on_all_threads

#: Settings that add a term to the solution's, and so need the whole model.
OTHER_TERMS = ("friends_of_friends", "friend_weight")
_STEP_ROWS = 4096


@dataclass(frozen=True)
class ItemRows:
    """Items' vectors: [totals, the first columns of cross] · diag(scale)."""

    cross: Dense
    totals: np.ndarray
    scale: np.ndarray

    @staticmethod
    def of(solution: Solution, *, all_columns: bool = False) -> "ItemRows":
        """Whitened, which keeps the scorer's bound tight."""
        moments = solution.sums.moments
        size = (len(moments.gram) if all_columns else solution.mapping.shape[1]) - 1
        spread = np.sqrt(np.append(moments.gram[-1, -1], np.diagonal(moments.gram)[:size])) + 1e-9
        return ItemRows(moments.cross, moments.totals, (1 / spread).astype(np.float32))

    def take(self, items: np.ndarray, runtime: Runtime | None = None) -> np.ndarray:
        """The vectors of these items, which are in order."""
        vectors = np.empty((len(items), len(self.scale)), np.float32)
        vectors[:, 0] = self.totals[items]
        for start in np.unique(items // _STEP_ROWS).tolist():
            first, stop = start * _STEP_ROWS, min((start + 1) * _STEP_ROWS, len(self.totals))
            here = slice(*np.searchsorted(items, [first, stop]))
            vectors[here, 1:] = dense(self.cross, first, stop)[
                items[here] - first, : len(self.scale) - 1
            ]
        vectors *= self.scale
        return vectors


class QuickTrials:
    def __init__(
        self,
        solve: Callable[[Settings], Solution],
        basis: Basis,
        popular: Model,
        whole: ModelTrials,
    ) -> None:
        self.solve, self.sample, self.runtime = solve, whole.sample, basis.space.runtime
        self._basis, self._popular, self._whole, self._catalogue = basis, popular, whole, Latest()
        self._likes = basis.weights.weighting.apply(whole.sample.likes)
        #: Whether each user has a known page. The others get popular items whatever the settings.
        self.known = self._likes.counts > 0

    @cached_property
    def _embeddings(self) -> np.ndarray:
        basis, weights, likes = self._basis, self._basis.weights.pages, self._likes
        if basis.data.is_wide:
            tables = replace(basis.factors(), weighting=Weighting(ONES))
        else:  # The table already holds the pages' weights.
            tables = Factors(Weighting(ONES), basis.table)
            likes = likes._replace(values=likes.values / weights[likes.indices])
        job = partial(_embed, tables, basis.space.share(weights), len(weights), likes)
        return self.runtime.on_one_machine(job)

    def vectors(self, solution: Solution, users: np.ndarray) -> np.ndarray:
        """What `ItemRows` are multiplied by for these users, before any damping."""
        mapping = np.roll(solution.mapping, 1, axis=1) / ItemRows.of(solution).scale
        mapping, embeddings = mapping.astype(np.float32), self._embeddings[users]
        features = solution.head.apply(mixed(embeddings, solution.mixing))
        vectors: np.ndarray = features @ mapping[:-1] + mapping[-1]
        return vectors

    def lists(
        self, settings: Settings, users: np.ndarray | None = None, depth: int = DEPTH
    ) -> np.ndarray:
        if any(settings.get(name) for name in OTHER_TERMS):
            return self._whole.lists(settings)
        users = np.arange(len(self.known)) if users is None else users
        solution = self.solve(settings)
        key = (solution.sums.moments, solution.mapping.shape[1], settings.get("damping"))
        parts = (ItemRows.of(solution), solution.damping, solution.fixed_bias, self._popular)
        catalogue = partial(self._catalogue.get, key, partial(_catalogue, *parts))
        vectors = self._basis.space.share(self.vectors(solution, users))
        lists = self.runtime.on_one_machine(partial(_lists, catalogue, vectors, len(users), depth))
        lists[~self.known[users]] = self._popular.order[: lists.shape[1]]
        return lists


def _catalogue(
    rows: ItemRows, damping: np.ndarray, bias: np.ndarray | None, popular: Model
) -> Catalogue:
    factors = rows.take(np.arange(len(damping)))
    factors *= damping[:, None]
    return Catalogue(popular.order, popular.popularity > 0, factors, bias)


def _embed(
    factors: Factors, page_weights: Rows, pages: int, weighted: Block, runtime: Runtime
) -> np.ndarray:
    """The pages' weights come apart from `factors`, since they are too many to send."""
    embedder = Embedder(replace(factors, weighting=Weighting(page_weights.read(0, pages))))
    return on_all_threads(lambda some: embedder(weighted.take(some)), weighted.rows, runtime)


def _lists(
    catalogue: Callable[[], Catalogue], users: Rows, count: int, depth: int, runtime: Runtime
) -> np.ndarray:
    search, vectors = catalogue().search, users.read(0, count)
    return on_all_threads(
        lambda some: search(vectors[some], depth, Block.empty(len(some)))[0], len(vectors), runtime
    )
