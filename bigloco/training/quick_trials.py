"""Trials for methods that map a user's embedding to items through a small matrix.

The matrix is applied to the few held-out users rather than to every item, so no model is built.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bigloco.kernels.block import ONES, Block
from bigloco.linalg.panel import Rows
from bigloco.linalg.workspace import Workspace
from bigloco.model.facts import Settings
from bigloco.model.model import Dense, Factors, Model, Weighting
from bigloco.runtime.executor import Runtime
from bigloco.runtime.shared import Latest
from bigloco.scoring.catalogue import Catalogue
from bigloco.scoring.metrics import DEPTH
from bigloco.scoring.terms import Embedder, dense
from bigloco.training.regression import Solution
from bigloco.training.trials import ModelTrials, on_all_threads

_STEP_ROWS = 4096


@dataclass(frozen=True)
class _ItemSide:
    """Items' factors as diag(damping) · [the first columns of cross, totals] · diag(scale)."""

    cross: Dense
    totals: np.ndarray
    damping: np.ndarray
    scale: np.ndarray
    bias: np.ndarray | None
    popular: Model

    def catalogue(self) -> Catalogue:
        factors = np.empty((len(self.totals), len(self.scale)), np.float32)
        for start in range(0, len(factors), _STEP_ROWS):
            rows = slice(start, min(start + _STEP_ROWS, len(factors)))
            factors[rows, :-1] = dense(self.cross, rows.start, rows.stop)[:, : len(self.scale) - 1]
            factors[rows, -1] = self.totals[rows]
            factors[rows] *= self.damping[rows, None] * self.scale
        return Catalogue(self.popular.order, self.popular.popularity > 0, factors, self.bias)


class QuickTrials:
    def __init__(
        self,
        solve: Callable[[Settings], Solution],
        pages: Factors,
        popular: Model,
        whole: ModelTrials,
        space: Workspace,
    ) -> None:
        """`pages` is V. Settings that add a term to the solution's are left to `whole`."""
        self._solve, self._pages, self._popular, self._whole = solve, pages, popular, whole
        self._space, self._catalogue = space, Latest()
        self._likes = pages.weighting.apply(whole.sample.likes)

    @cached_property
    def _embeddings(self) -> np.ndarray:
        weights, tables = (
            self._pages.weighting.pages,
            replace(self._pages, weighting=Weighting(ONES)),
        )
        job = partial(_embed, tables, self._space.share(weights), len(weights), self._likes)
        return self._space.runtime.on_one_machine(job)

    def lists(self, settings: Settings) -> np.ndarray:
        if "friend_weight" in settings:
            return self._whole.lists(settings)
        solution = self._solve(settings)
        moments, size = solution.sums.moments, solution.mapping.shape[1] - 1
        # Whitening the items' side keeps the scorer's bound tight.
        spread = np.sqrt(np.append(np.diagonal(moments.gram)[:size], moments.gram[-1, -1])) + 1e-9
        mapping = (solution.mapping * spread).astype(np.float32)
        stretched = self._embeddings[:, : len(solution.stretch)] * solution.stretch
        vectors = self._space.share(solution.head.apply(stretched) @ mapping[:-1] + mapping[-1])
        items = _ItemSide(
            moments.cross,
            moments.totals,
            solution.damping,
            (1 / spread).astype(np.float32),
            solution.fixed_bias,
            self._popular,
        )
        key = (moments, size, settings.get("damping"))
        catalogue = partial(self._catalogue.get, key, items.catalogue)
        job = partial(_vector_lists, catalogue, vectors, self._likes.rows)
        lists = self._space.runtime.on_one_machine(job)
        lists[self._likes.counts == 0] = self._popular.order[: lists.shape[1]]
        return lists


def _embed(
    factors: Factors, page_weights: Rows, pages: int, weighted: Block, runtime: Runtime
) -> np.ndarray:
    """The pages' weights come apart from `factors`, since they are too many to send."""
    embedder = Embedder(replace(factors, weighting=Weighting(page_weights.read(0, pages))))
    return on_all_threads(lambda some: embedder(weighted.take(some)), weighted.rows, runtime)


def _vector_lists(
    catalogue: Callable[[], Catalogue], users: Rows, count: int, runtime: Runtime
) -> np.ndarray:
    search, vectors = catalogue().search, users.read(0, count)
    return on_all_threads(
        lambda some: search(vectors[some], DEPTH, Block.empty(len(some)))[0], len(vectors), runtime
    )
