"""Nonlinear LoCo: equation 18 on the features [xV, φ(xV)].

φ is the Nyström map of the kernel exp(γ(cos − 1)) on a sample of users, the landmarks, so the
cost is linear in the number of users.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bigloco.linalg.plan import Needs
from bigloco.linalg.svd import whitener
from bigloco.methods.cold.loco import Loco
from bigloco.methods.cold.projected import Projected
from bigloco.model.model import Head, Moments
from bigloco.training.basis import basis_needs
from bigloco.training.data import Training
from bigloco.training.method import PENALTIES, Axis, Settings

#: The kernel compares users along this many of the leading directions.
_KERNEL_RANK = 100


def _landmark_count(data: Training) -> int:
    """Fewer where users or items are many, since each landmark is a column for all of them."""
    usual = int(np.clip(2e8 / (data.count("users") + 4 * data.count("items")), 256, 2000))
    return min(data.options.landmarks or usual, data.count("users"))


class KernelLoco(Projected):
    name = "loco-kernel"
    takes = (*Projected.takes, "landmarks")

    @classmethod
    def axes(cls, data: Training) -> dict[str, Axis]:
        axes = Loco.axes(data)
        return {
            "kernel_penalty": Axis(PENALTIES, 3.0, plain=3.0),
            **axes,
            "taper": replace(axes["taper"], values=(1.0,), start=1.0),
            "gamma": Axis((2.5,), 2.5, plain=2.5),
            "rank": Axis((), axes["rank"].start),
        }

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        needs, users = basis_needs(data, rank), data.count("users")
        columns = needs.columns + _landmark_count(data)
        rows = (
            (needs.panel_rows + users) * needs.columns // columns + users + 2 * data.count("items")
        )
        held = (56 + 16 * data.runtime.task_threads) * columns**2
        return replace(
            needs,
            panel_rows=rows,
            columns=columns,
            task_rows=max(needs.task_rows, users),
            held=held,
        )

    @classmethod
    def scoring_bytes(cls, data: Training, rank: int) -> int:
        return super().scoring_bytes(data, rank + _landmark_count(data))

    def _fit_features(self, rank: int, gamma: float) -> tuple[Head, Moments, np.ndarray]:
        data, space, embeddings = self.data, self.space, self.basis.embeddings()
        chosen = np.random.default_rng([data.options.seed, 2]).permutation(
            np.flatnonzero(data.warm)
        )
        chosen = np.sort(chosen[: _landmark_count(data)])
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
        return head, Moments(gram, self.basis.cross(features), self.basis.totals()), whiten

    def _features(self, settings: Settings) -> tuple[Head, Moments, np.ndarray]:
        key = (self.rank_of(settings), settings["gamma"])
        return self._regression.get(key, lambda: self._fit_features(*key))

    def regression(self, settings: Settings) -> tuple[Head, Moments]:
        return self._features(settings)[:2]

    def penalties(self, settings: Settings) -> np.ndarray:
        landmarks = self._features(settings)[2].shape[1]
        nonlinear = np.full(landmarks, max(settings["kernel_penalty"], 1e-6))
        return np.append(super().penalties(settings), nonlinear)

    def mapping(self, settings: Settings) -> np.ndarray:
        inverse, rank = super().mapping(settings), self.rank_of(settings)
        whiten = self._features(settings)[2]
        return np.vstack([inverse[:rank], whiten @ inverse[rank:-1], inverse[-1:]])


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
