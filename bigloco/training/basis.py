"""V, the leading right singular vectors of the weighted likes, and the sums that follow from it."""

from functools import cached_property, partial

import numpy as np

from bigloco.configs.common import Iterated
from bigloco.linalg.columns import joined
from bigloco.linalg.panel import Panel, Rows
from bigloco.linalg.plan import Needs
from bigloco.linalg.small import safe_inverse, side_by_side
from bigloco.linalg.stopping import FEWEST_PASSES, MOST_PASSES, Stopping
from bigloco.linalg.subspace import Locked, Subspace, scale_rows
from bigloco.linalg.svd import (
    Decomposition,
    Iteration,
    Start,
    extension,
    free_passes,
    probe_columns,
    randomized_svd,
)
from bigloco.linalg.workspace import Workspace
from bigloco.model.facts import Report
from bigloco.model.model import Factors
from bigloco.runtime.shared import Latest
from bigloco.training.data import Training
from bigloco.training.weights import Weights, dense_pages, factors_from_users, long_side, page_sums

#: The SVD watches how much it explains of this many random mixtures of items.
_MIXTURES = 16


def iteration_of(data: Training, config: Iterated, key: str | None = None) -> Iteration:
    stopping = Stopping(
        config.tolerance, config.max_passes or MOST_PASSES, 0 if config.tolerance else FEWEST_PASSES
    )
    return Iteration(config.seed, stopping, key, data.start)


def basis_needs(data: Training, config: Iterated, rank: int) -> Needs:
    short, items = long_side(data).columns, data.count("items")
    columns = probe_columns(rank, short)
    return Needs(
        panel_rows=(2 + bool(data.start)) * short
        + 2 * items
        + data.is_wide * dense_pages(data)
        + short * _MIXTURES // columns,
        columns=columns,
        task_rows=short + max(short, items),
        data=long_side(data).nbytes + data.purchases.by_user.nbytes,
        held=108 * columns**2,
        passes=(config.max_passes or MOST_PASSES) + 2,
    )


class Basis:
    """Holds two panels as long as the shorter side of X, and nothing as long as the longer.

    One that extends an `earlier` basis keeps its directions as they are, and only seeks more.
    """

    def __init__(
        self,
        data: Training,
        config: Iterated,
        space: Workspace,
        weights: Weights,
        rank: int,
        earlier: "Basis | None" = None,
    ) -> None:
        self.data, self.space, self.weights = data, space, weights
        sides = (weights.pages, weights.likers) if data.is_wide else (weights.likers, weights.pages)
        self._scale = sides[1]
        iteration = iteration_of(data, config, data.key)
        subspace = Subspace(space, long_side(data), sides)
        if earlier:
            subspace.locked = Locked(earlier.table, earlier._overlap, earlier.values[0] ** 2)
            passes = min(earlier._later_passes, iteration.stopping.most_passes)
            svd = extension(subspace, rank - earlier.rank, passes, iteration, left=data.is_wide)
        else:
            is_watched = not config.tolerance and not data.start
            subspace.target = self._target(config.seed) if is_watched else None
            svd = randomized_svd(subspace, rank, iteration, left=data.is_wide)
        self.convergence, self.resumed_after_pass = svd.report, svd.resumed_after_pass
        self.values: np.ndarray = np.append(earlier.values if earlier else [], svd.values)
        self.rank: int = len(self.values)
        # With the strongest directions out of the way, the later ones settle sooner.
        self._later_passes: int = int(np.clip(svd.report["passes"] - 1, 3 if earlier else 4, 9))
        self._mixtures = Latest()
        if earlier and not data.is_wide:
            self._page_totals = earlier._page_totals
        self._rotate(svd, earlier)

    def _rotate(self, svd: Decomposition, earlier: "Basis | None") -> None:
        space, length, is_wide = self.space, svd.probe.rows, self.data.is_wide
        #: diag(pages) · V, or for wide data diag(likers) · T, where V = XᵀT.
        self.table: Panel = space.successor(svd.probe, len(svd.values))
        self._embeddings = space.successor(svd.image, len(svd.values)) if is_wide else None
        outputs = [self.table, *([self._embeddings] if self._embeddings else [])]
        inputs = [svd.probe, space.share(self._scale if is_wide else self._page_totals)]
        inputs += [svd.image] * (is_wide or bool(earlier))
        inputs += [earlier.embeddings() if is_wide else earlier.table] if earlier else []
        rotate = partial(_rotate_both if is_wide else _rotate, svd.rotation.astype(np.float32))
        sums, *corner = space.map_tiles(rotate, length, inputs, outputs)
        #: EᵀE and Eᵀ1 for E = XV. The last pass made each extension's own block diagonal.
        self._gram: np.ndarray = np.diag(svd.values**2)
        self._sums: np.ndarray = sums
        self._overlap: np.ndarray = svd.overlap
        if earlier:
            across = corner[0] if is_wide else corner[0] @ svd.rotation
            self._gram = side_by_side(earlier._gram, across, self._gram)
            self._sums = np.append(earlier._sums, sums)
            self._overlap = side_by_side(earlier._overlap, 0 * across, svd.overlap)
            self.table = joined(space, earlier.table, self.table)
            if self._embeddings:
                self._embeddings = joined(space, earlier.embeddings(), self._embeddings)

    @cached_property
    def _page_totals(self) -> np.ndarray:
        return page_sums(self.data, self.space, 1, self.weights.likers)

    def _target(self, seed: int) -> Rows:
        """Mixtures of R's centred columns or, where pages are the short side, Xᵀ times those."""
        data, space, weights = self.data, self.space, self.weights
        mixtures = np.random.default_rng([seed, 6]).standard_normal(
            (data.count("items"), _MIXTURES)
        )
        totals = space.column_sums(data.purchases.by_user, 1, weights.buyers)
        means = (totals @ mixtures / data.warm.sum()).astype(np.float32)
        panel = space.transform(space.share(mixtures), len(mixtures), np.eye(_MIXTURES))
        if data.is_wide:
            mixed = space.multiply(data.purchases.by_user, panel, weights.buyers)
            sums, scale = data.warm, data.warm
        else:
            both = space.share(weights.buyers * weights.likers)
            mixed = space.sandwich(
                data.likes.by_user, both, data.purchases.by_user, panel, "Mixing"
            )
            sums, scale = self._page_totals, weights.pages
        target = space.panel(len(scale), _MIXTURES)
        inputs = [mixed, space.share(sums), space.share(scale)]
        space.map_tiles(partial(_centred, means), target.rows, inputs, [target])
        return target

    def report(self, values: np.ndarray) -> Report:
        """What a model whose directions have these singular values tells of them."""
        return Report(
            singular_values=values.tolist(),
            captured_energy=float((values**2).sum() / self.weights.energy),
            training_likes=self.weights.likes,
            **self.convergence,
        )

    def gram(self) -> np.ndarray:
        """EᵀE for E = [XV, 1]."""
        users = np.array([[self.data.warm.sum()]])
        return side_by_side(self._gram, self._sums[:, None], users)

    def embeddings(self) -> Panel:
        """XV, with a row for every user of the store."""
        if self._embeddings is None:
            likes = self.data.likes.by_user
            self._embeddings = self.space.multiply(likes, self.table, self.weights.likers)
        return self._embeddings

    @property
    def has_embeddings(self) -> bool:
        return self._embeddings is not None

    def start_for(self, rank: int, chosen: np.ndarray | None = None) -> Start | None:
        """The leading vectors on the short side, or the `chosen` mixtures of them."""
        length, columns = self.table.rows, min(probe_columns(rank, self.table.rows), self.rank)
        if chosen is not None:
            gram = mixed(mixed(self._gram, chosen).T, chosen)
            values = np.sqrt(np.diagonal(gram))
            return Start(
                values, self._mixed(chosen * values if self.data.is_wide else chosen), True
            )
        if rank > self.rank or columns == length or self._is_small(probe_columns(rank, length)):
            return None
        if not self.data.is_wide:
            return Start(self.values, self._mixed(np.ones(columns)))
        mixing = np.diag(1 / self.values[:columns])
        return Start(self.values, self.space.transform(self.embeddings(), length, mixing))

    def _mixed(self, mixing: np.ndarray, *, weighted: bool = False) -> Panel:
        """V or, for wide data, T, times a matrix or with a factor for each leading column."""

        def mix() -> Panel:
            scale = np.ones(self.table.rows) if weighted else safe_inverse(self._scale)
            out, inputs = (
                self.space.panel(len(scale), mixing.shape[-1]),
                [self.table, self.space.share(scale)],
            )
            self.space.map_tiles(partial(_mixed, mixing), out.rows, inputs, [out])
            return out

        return self._mixtures.get((mixing.shape, mixing.tobytes(), weighted), mix)

    def _is_small(self, columns: int) -> bool:
        return free_passes(long_side(self.data).entries, self.table.rows, columns) > FEWEST_PASSES

    def factors(self, mixing: np.ndarray | None = None) -> Factors:
        """The page side of a model: V, times a matrix or with a factor for each leading column."""
        mixing = np.ones(self.rank) if mixing is None else mixing
        if not self.data.is_wide:
            return Factors(self.weights.weighting, self._mixed(mixing))
        is_plain = np.array_equal(mixing, np.ones(self.rank))
        table = self.table if is_plain else self._mixed(mixing, weighted=True)
        return factors_from_users(self.data, self.space, self.weights, table)


def mixed(rows: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """The leading columns of `rows` times a matrix, or each times a factor."""
    leading, mixing = rows[:, : len(mixing)], mixing.astype(np.float32)
    product: np.ndarray = leading * mixing if mixing.ndim == 1 else leading @ mixing
    return product


def _mixed(mixing: np.ndarray, first: int, tile: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
    return scale_rows(first, mixed(tile, mixing), scale)


def _centred(
    means: np.ndarray, first: int, tile: np.ndarray, sums: np.ndarray, scale: np.ndarray
) -> list[np.ndarray]:
    return scale_rows(first, tile - sums[:, None] * means, scale)


def _rotate(
    rotation: np.ndarray, first: int, probe: np.ndarray, totals: np.ndarray, *others: np.ndarray
) -> list[np.ndarray]:
    """`others` are the image and the earlier table, if there is one."""
    table = probe @ rotation
    return [table, totals @ table, *(earlier.T @ others[0] for earlier in others[1:])]


def _rotate_both(
    rotation: np.ndarray, first: int, probe: np.ndarray, scale: np.ndarray, *others: np.ndarray
) -> list[np.ndarray]:
    """`others` are the image, and the earlier embeddings if there are any."""
    (embeddings,) = scale_rows(first, others[0] @ rotation, scale)
    sums = np.ones(len(scale), np.float32) @ embeddings
    return [probe @ rotation, embeddings, sums, *(earlier.T @ embeddings for earlier in others[1:])]
