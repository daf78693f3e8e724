"""V, the leading right singular vectors of the weighted likes, and what follows from it."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bigloco.configs.common import Iterated
from bigloco.linalg.panel import Panel
from bigloco.linalg.plan import Needs
from bigloco.linalg.svd import (
    MOST_PASSES,
    Iteration,
    Start,
    probe_columns,
    randomized_svd,
    safe_inverse,
    scale_rows,
)
from bigloco.linalg.workspace import Workspace
from bigloco.model.facts import Report
from bigloco.model.model import Factors, Moments
from bigloco.store.store import Relation
from bigloco.training.data import Training
from bigloco.training.recency import Recency
from bigloco.training.weights import Weights, dense_pages, factors_from_users, long_side, page_sums


def iteration_of(data: Training, config: Iterated, key: str | None = None) -> Iteration:
    most_passes = config.max_passes or MOST_PASSES
    return Iteration(config.seed, config.tolerance, most_passes, key, data.start)


def basis_needs(data: Training, config: Iterated, rank: int) -> Needs:
    short, items = long_side(data).columns, data.count("items")
    columns = probe_columns(rank, short)
    return Needs(
        panel_rows=2 * short + 2 * items + data.is_wide * dense_pages(data),
        columns=columns,
        task_rows=short + max(short, items),
        data=long_side(data).nbytes + data.purchases.by_user.nbytes,
        held=108 * columns**2,
        passes=iteration_of(data, config).most_passes + 2,
    )


class Basis:
    """Holds two panels as long as the shorter side of X, and nothing as long as the longer."""

    def __init__(
        self, data: Training, config: Iterated, space: Workspace, weights: Weights, rank: int
    ) -> None:
        self._data, self._space, self._weights = data, space, weights
        sides = (weights.pages, weights.likers) if data.is_wide else (weights.likers, weights.pages)
        iteration = iteration_of(data, config, data.key)
        svd = randomized_svd(space, long_side(data), sides, rank, iteration, left=data.is_wide)
        self.values, self._report, self.rank = svd.values, svd.report, len(svd.values)
        self.resumed_after_pass = svd.resumed_after_pass
        rotation, length = svd.rotation.astype(np.float32), svd.probe.rows
        #: diag(pages) · V, or for wide data diag(likers) · T, where V = XᵀT.
        self._table = space.successor(svd.probe, self.rank)
        self._embeddings: Panel | None = None
        if data.is_wide:
            self._embeddings = (
                space.successor(svd.image, self.rank)
                if isinstance(svd.image, Panel)
                else space.panel(length, self.rank)
            )
            inputs = [svd.probe, svd.image, space.share(weights.likers)]
            (self._sums,) = space.map_tiles(
                partial(_rotate_both, rotation), length, inputs, [self._table, self._embeddings]
            )
        else:
            totals = page_sums(data, space, 1, weights.likers)
            (self._sums,) = space.map_tiles(
                partial(_rotate, rotation), length, [svd.probe, space.share(totals)], [self._table]
            )

    def report(self, rank: int) -> Report:
        """What a model with the first `rank` directions tells of them."""
        values = self.values[:rank]
        return Report(
            singular_values=values.tolist(),
            captured_energy=float((values**2).sum() / self._weights.energy),
            training_likes=self._weights.likes,
            **self._report,
        )

    def start_for(self, rank: int) -> Start | None:
        """The leading vectors on the short side, in scratch, where they take no room in a plan."""
        if rank > self.rank:
            return None
        columns = min(probe_columns(rank, self._table.rows), self.rank)
        if self._data.is_wide:
            source, scale = self.embeddings(), 1 / self.values[:columns]
        else:
            source, scale = self._pages, np.ones(columns)
        vectors = self._space.panel(source.rows, columns, in_scratch=True)
        self._space.map_tiles(partial(scale_columns, scale), source.rows, [source], [vectors])
        return Start(self.values, vectors)

    def embeddings(self) -> Panel:
        """XV, with a row for every user of the store."""
        if self._embeddings is None:
            self._embeddings = self._space.multiply(
                self._data.likes.by_user, self._table, self._weights.likers
            )
        return self._embeddings

    def cross(self, features: Panel, purchases: Relation | None = None) -> Panel:
        """RᵀE, for features with a row for every user."""
        by_item = (purchases or self._data.purchases).by_column
        return self._space.multiply(by_item, features, column_scale=self._weights.buyers)

    def totals(self, purchases: Relation | None = None) -> np.ndarray:
        by_user = (purchases or self._data.purchases).by_user
        return self._space.column_sums(by_user, 1, self._weights.buyers)

    def gram(self) -> np.ndarray:
        """EᵀE for E = [XV, 1]. The last pass made VᵀXᵀXV diagonal."""
        gram = np.diag(np.append(self.values**2, self._data.warm.sum()))
        gram[-1, :-1] = gram[:-1, -1] = self._sums
        return gram

    def _weighted_gram(self, users: np.ndarray) -> np.ndarray:
        """Eᵀ · diag(users) · E."""
        data, space, gram = (
            self._data,
            self._space,
            np.full((self.rank + 1,) * 2, users.sum(dtype=float)),
        )
        if self._embeddings is not None:
            inputs = [self._embeddings, space.share(users)]
            block, sums = space.map_tiles(_weighted_products, self._embeddings.rows, inputs)
        else:
            likes, likers = data.likes.by_user, self._weights.likers
            image = space.sandwich(
                likes, space.share(users * likers**2), likes, self._table, "Weighing"
            )
            totals = space.share(page_sums(data, space, 1, users * likers))
            block, sums = space.map_tiles(_products, self._table.rows, [self._table, image, totals])
        gram[:-1, :-1], gram[-1, :-1], gram[:-1, -1] = (block + block.T) / 2, sums, sums
        return gram

    def moments(self, recency: Recency | None = None) -> Moments:
        data, space, weights = self._data, self._space, self._weights
        purchases = recency.purchases if recency else data.purchases
        gram = self._weighted_gram(recency.users) if recency else self.gram()
        if self._embeddings is not None:
            return Moments(gram, self.cross(self._embeddings, purchases), self.totals(purchases))
        scale = space.share(weights.buyers * weights.likers)
        cross = space.sandwich(
            purchases.by_user, scale, data.likes.by_user, self._table, "Regressing"
        )
        if not isinstance(cross, Panel):
            cross = space.transform(cross, data.count("items"), np.eye(self.rank))
        return Moments(gram, cross, self.totals(purchases))

    @cached_property
    def _pages(self) -> Panel:
        """V itself, where pages are the short side."""
        pages, space = self._space.panel(*self._table.shape), self._space
        inverse = space.share(safe_inverse(self._weights.pages))
        space.map_tiles(scale_rows, pages.rows, [self._table, inverse], [pages])
        return pages

    @cached_property
    def _factors(self) -> Factors:
        if self._data.is_wide:
            return factors_from_users(self._data, self._space, self._weights, self._table)
        return Factors(self._weights.weighting, self._pages)

    def factors(self, stretch: np.ndarray | None = None) -> Factors:
        """The page side of a model: V, or its first columns, each multiplied by its `stretch`."""
        whole = self._factors
        if stretch is None or np.array_equal(stretch, np.ones(self.rank)):
            return whole
        tables = {name: getattr(whole, name) for name in ("pages", "by_liker")}
        cut: dict[str, Any] = {
            name: self._space.transform(table, table.rows, np.diag(stretch))
            for name, table in tables.items()
            if table
        }
        return replace(whole, **cut)


def scale_columns(scale: np.ndarray, first: int, tile: np.ndarray) -> list[np.ndarray]:
    return [tile[:, : len(scale)] * scale.astype(np.float32)]


def _products(
    first: int, table: np.ndarray, image: np.ndarray, totals: np.ndarray
) -> list[np.ndarray]:
    return [table.T @ image, totals @ table]


def _weighted_products(first: int, embeddings: np.ndarray, users: np.ndarray) -> list[np.ndarray]:
    return _products(first, embeddings, embeddings * users[:, None], users)


def _rotate(
    rotation: np.ndarray, first: int, probe: np.ndarray, totals: np.ndarray
) -> list[np.ndarray]:
    table = probe @ rotation
    return [table, totals @ table]


def _rotate_both(
    rotation: np.ndarray, first: int, probe: np.ndarray, image: np.ndarray, scale: np.ndarray
) -> list[np.ndarray]:
    (embeddings,) = scale_rows(first, image @ rotation, scale)
    return [probe @ rotation, embeddings, np.ones(len(scale), np.float32) @ embeddings]
