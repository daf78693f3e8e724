"""Nonlinear LoCo: equation 18 on the features [xV, φ(xV)].

φ is the Nyström map of the kernel exp(γ(cos − 1)) on a sample of users, the landmarks, so the
cost is linear in the number of users.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bigloco.configs.cold import KernelLocoConfig
from bigloco.linalg.plan import Needs
from bigloco.linalg.small import whitener
from bigloco.methods.cold.loco import equation_18, regression_axes
from bigloco.methods.cold.projected import Projected
from bigloco.model.facts import Settings
from bigloco.model.model import Head, Moments
from bigloco.training.axes import PENALTIES, Axis
from bigloco.training.moments import cross_of, totals_of
from bigloco.training.regression import Regression, Solution, Sums

#: The kernel compares users along this many of the leading directions.
_KERNEL_RANK = 100


class KernelLoco(Projected[KernelLocoConfig]):
    name = "loco-kernel"

    def axes(self) -> dict[str, Axis]:
        data = self.data
        axes = regression_axes(data, self.weighting)
        return {
            "kernel_penalty": Axis(PENALTIES, 3.0, plain=3.0),
            **axes,
            "taper": replace(axes["taper"], values=(1.0,), start=1.0),
            "gamma": Axis((2.5,), 2.5, plain=2.5),
            "rank": Axis((), axes["rank"].start),
        }

    def needs(self) -> Needs:
        data = self.data
        needs, users = super().needs(), data.count("users")
        columns = needs.columns + self._landmarks
        rows = (
            (needs.panel_rows + users) * needs.columns // columns + users + 2 * data.count("items")
        )
        return replace(
            needs,
            panel_rows=rows,
            columns=columns,
            task_rows=max(needs.task_rows, users),
            held=56 * columns**2,
            per_thread=16 * columns**2,
        )

    def scoring_bytes(self) -> int:
        return super().scoring_bytes() + 12 * self.data.count("items") * self._landmarks

    @property
    def _landmarks(self) -> int:
        """Fewer where users or items are many, since each landmark is a column for all of them."""
        users, items = self.data.count("users"), self.data.count("items")
        return min(
            self.config.landmarks or int(np.clip(2e8 / (users + 4 * items), 256, 2000)), users
        )

    def _fit_features(self, rank: int, gamma: float) -> tuple[Head, Sums, np.ndarray]:
        data, space, embeddings = self.data, self.space, self.basis.embeddings()
        chosen = np.random.default_rng([self.config.seed, 2]).permutation(np.flatnonzero(data.warm))
        chosen = np.sort(chosen[: self._landmarks])
        (anchors,) = space.map_tiles(
            partial(_pick, chosen, min(rank, _KERNEL_RANK)), embeddings.rows, [embeddings]
        )
        anchors = Head("unit").apply(anchors[anchors.any(axis=1)].astype(np.float32))
        head = Head("rbf", anchors, float(gamma))
        whiten = whitener(head.apply(anchors)[:, anchors.shape[1] :].astype(np.float64), 1e-5)
        features = space.panel(embeddings.rows, rank + whiten.shape[1])
        step = partial(_features, head, rank, whiten.astype(np.float32))
        (gram,) = space.map_tiles(
            step, features.rows, [embeddings, space.share(data.warm)], [features]
        )
        moments = Moments(gram, cross_of(self.basis, features), totals_of(self.basis))
        return head, Sums(space, moments, self.basis.values[:rank], self.buyers), whiten

    def solve(self, settings: Settings) -> Solution:
        key = rank, _ = self.rank_of(settings), settings["gamma"]
        head, sums, whiten = self._sums.get(key, lambda: self._fit_features(*key))
        solution = equation_18(sums, Regression.of(settings))
        inverse = solution.mapping
        mapping = np.vstack([inverse[:rank], whiten @ inverse[rank:-1], inverse[-1:]])
        return replace(solution, mapping=mapping, head=head)


def _pick(rows: np.ndarray, columns: int, first: int, tile: np.ndarray) -> list[np.ndarray]:
    picked = np.zeros((len(rows), columns), np.float32)
    here = (rows >= first) & (rows < first + len(tile))
    picked[here] = tile[rows[here] - first, :columns]
    return [picked]


def _features(
    head: Head, rank: int, whiten: np.ndarray, first: int, tile: np.ndarray, warm: np.ndarray
) -> list[np.ndarray]:
    raw = head.apply(tile[:, :rank])
    features = np.hstack([raw[:, :rank], raw[:, rank:] @ whiten, warm[:, None]])
    features *= warm[:, None]
    return [features[:, :-1], features.T @ features]
