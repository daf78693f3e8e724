"""Alternating least squares, for equation 3 (`als`) and equation 5 (`cmf`).

Both minimise Σ weight · |A − U · Vᵀ|² + λ/2 · (|U|² + Σ |V|²) over one or two matrices A that
share the factor U. Each V is AᵀU times a small matrix, so only U is ever written out.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigloco.kernels.products import fill_noise
from bigloco.linalg.panel import Panel
from bigloco.linalg.plan import Needs
from bigloco.linalg.workspace import Workspace
from bigloco.methods.warm.base import Warm, factor_needs, long_history
from bigloco.options import FitOptions
from bigloco.store.matrix import Matrix
from bigloco.training.data import Training
from bigloco.training.method import PENALTIES, RANKS, Axis, Method, Settings
from bigloco.training.weights import factors_from_users

_TOLERANCE, _MOST_PASSES = 1e-4, 30


@dataclass(frozen=True)
class Term:
    """Aᵀ = diag(row_weights) · matrix · diag(column_weights), and its weight in the objective."""

    matrix: Matrix
    row_weights: np.ndarray
    column_weights: np.ndarray
    weight: float = 1.0


@dataclass(frozen=True)
class Solution:
    #: For each term, diag(column_weights) · U, and the M for which V = AᵀU · M.
    scaled: list[Panel]
    maps: list[np.ndarray]
    #: (Σ weight · VᵀV + λ/2)⁻¹, with which equation 12 gives U from the matrices' rows.
    fold_in: np.ndarray
    facts: dict[str, Any]


def _inverse(gram: Any, penalty: float) -> np.ndarray:
    return np.linalg.pinv(gram + penalty / 2 * np.eye(len(gram)), rcond=1e-7, hermitian=True)


def alternate(
    space: Workspace, terms: list[Term], rank: int, penalty: float, options: FitOptions
) -> Solution:
    length = terms[0].matrix.columns
    row_scales = [space.share(term.row_weights**2) for term in terms]
    scales = [space.share(term.column_weights) for term in terms]
    energy = sum(
        term.weight
        * np.dot(
            space.row_sums(term.matrix, 2, term.column_weights**2),
            term.row_weights.astype(np.float64) ** 2,
        )
        for term in terms
    )
    scaled = [space.panel(length, rank) for _ in terms]
    (gram,) = space.map_tiles(partial(_start, rank, options.seed), length, scales, scaled)
    objective: list[float] = []
    while True:
        label = f"ALS pass {len(objective) + 1}"
        images = [
            space.sandwich(t.matrix, r, t.matrix, u, label)
            for t, r, u in zip(terms, row_scales, scaled, strict=True)
        ]
        reaches = space.map_tiles(_reach, length, [*scaled, *images])
        maps = [term.weight * _inverse(term.weight * gram, penalty) for term in terms]
        spreads = [m @ reach @ m for m, reach in zip(maps, reaches, strict=True)]
        fold_in = _inverse(
            sum(t.weight * spread for t, spread in zip(terms, spreads, strict=True)), penalty
        )
        value = energy + penalty / 2 * np.trace(gram)
        for term, m, reach, spread in zip(terms, maps, reaches, spreads, strict=True):
            value += term.weight * np.sum(gram * spread - 2 * m * reach) + penalty / 2 * np.trace(
                spread
            )
        objective.append(float(value))
        # A random start explains next to nothing, so progress is measured against what is
        # explained.
        gain = objective[-2] - value if len(objective) > 2 else np.inf
        converged = gain <= (options.tolerance or _TOLERANCE) * abs(energy - value)
        if converged or len(objective) >= (options.max_passes or _MOST_PASSES):
            facts = {
                "rank": rank,
                "passes": len(objective),
                "converged": bool(converged),
                "objective": objective,
            }
            return Solution(scaled, maps, fold_in, facts)
        steps = [term.weight * m @ fold_in for term, m in zip(terms, maps, strict=True)]
        scaled = [space.successor(panel, rank) for panel in scaled]
        (gram,) = space.map_tiles(
            partial(_step, [s.astype(np.float32) for s in steps]),
            length,
            [*images, *scales],
            scaled,
        )
        del images


def _spread_out(shared: np.ndarray, scales: Any) -> list[np.ndarray]:
    exact = shared.astype(np.float64)
    return [*(shared * scale[:, None] for scale in scales), exact.T @ exact]


def _start(rank: int, seed: int, first: int, *scales: np.ndarray) -> list[np.ndarray]:
    shared = np.empty((len(scales[0]), rank), np.float32)
    fill_noise(shared, first, seed)
    return _spread_out(shared * np.float32(0.1) * (scales[0] != 0)[:, None], scales)


def _reach(first: int, *tiles: np.ndarray) -> list[np.ndarray]:
    """UᵀAAᵀU for each term."""
    half = len(tiles) // 2
    return [
        scaled.T.astype(np.float64) @ image
        for scaled, image in zip(tiles[:half], tiles[half:], strict=True)
    ]


def _step(steps: list[np.ndarray], first: int, *tiles: np.ndarray) -> list[np.ndarray]:
    images, scales = tiles[: len(steps)], tiles[len(steps) :]
    shared = sum(
        (image * scale[:, None]) @ step
        for image, scale, step in zip(images, scales, steps, strict=True)
    )
    return _spread_out(np.asarray(shared), scales)


class Als(Warm):
    name = "als"
    takes = ("tolerance", "max_passes")
    ceilings = (100,)

    @classmethod
    def axes(cls, data: Training) -> dict[str, Axis]:
        return {"penalty": Axis(PENALTIES, 10.0), "rank": Axis((2, *RANKS), 20)}

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        needs = factor_needs(data, rank, data.options.max_passes or _MOST_PASSES)
        return replace(
            needs, note="Users' factors are a panel, which goes to scratch if it does not fit."
        )

    def parts(self, settings: Settings) -> dict[str, Any]:
        space, matrix = self.space, long_history(self.data)
        term = Term(matrix, np.ones(matrix.rows, np.float32), np.ones(matrix.columns, np.float32))
        found = alternate(
            space, [term], min(settings["rank"], self.rank), settings["penalty"], self.data.options
        )
        long = space.multiply(
            matrix, space.transform(found.scaled[0], matrix.columns, found.maps[0])
        )
        return {"factors": self.sides(found.scaled[0], long), "facts": found.facts}


class Cmf(Method):
    """A cold user's factors come from equation 12 with no purchases."""

    name = "cmf"
    takes = ("weighting", "tolerance", "max_passes", "friend_votes")
    ceilings = (200,)

    @classmethod
    def axes(cls, data: Training) -> dict[str, Axis]:
        return {
            "page_weight": Axis(
                (0.01, 0.1, 1.0, 10.0, 100.0),
                10.0 if data.options.weighting == "balanced" else 1.0,
                plain=1.0,
            ),
            "penalty": Axis(PENALTIES[::2], 1.0),
            "rank": Axis((5, 10, 20, 50, 100, 200), 100),
        }

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        users = data.count("users")
        return Needs(
            panel_rows=6 * users + data.count("items") + min(data.count("pages"), users),
            columns=rank,
            task_rows=2 * users,
            data=data.likes.by_column.nbytes + data.purchases.by_column.nbytes,
            held=100 * rank**2,
            passes=data.options.max_passes or _MOST_PASSES,
            note="Each task holds a slab of every user's factors in memory.",
        )

    def parts(self, settings: Settings) -> dict[str, Any]:
        data, space, weights, mu = self.data, self.space, self.weights, settings["page_weight"]
        terms = [
            Term(
                data.purchases.by_column, np.ones(data.count("items"), np.float32), weights.buyers
            ),
            Term(data.likes.by_column, weights.pages, weights.likers, mu),
        ]
        found = alternate(
            space, terms, min(settings["rank"], self.rank), settings["penalty"], data.options
        )
        users = data.count("users")
        items = space.multiply(
            terms[0].matrix, space.transform(found.scaled[0], users, found.maps[0])
        )
        by_liker = space.transform(found.scaled[1], users, mu * found.maps[1] @ found.fold_in)
        return {
            "factors": replace(factors_from_users(data, space, weights, by_liker), items=items),
            "facts": found.facts,
        }
