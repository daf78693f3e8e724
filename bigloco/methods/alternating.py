"""Alternating least squares, for equation 3 (`als`) and equation 5 (`cmf`).

Both minimise Σ weight · |A − U · Vᵀ|² + λ/2 · (|U|² + Σ |V|²) over one or two matrices A that
share the factor U. Each V is AᵀU times a small matrix, so only U is ever written out.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigloco.configs.common import Iterated
from bigloco.kernels.products import fill_noise
from bigloco.linalg.panel import Panel
from bigloco.linalg.workspace import Workspace
from bigloco.model.facts import Report
from bigloco.store.matrix import Matrix

_TOLERANCE, MOST_PASSES = 1e-4, 30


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
    report: Report


def _inverse(gram: Any, penalty: float) -> np.ndarray:
    return np.linalg.pinv(gram + penalty / 2 * np.eye(len(gram)), rcond=1e-7, hermitian=True)


def alternate(
    space: Workspace, terms: list[Term], rank: int, penalty: float, options: Iterated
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
        if converged or len(objective) >= (options.max_passes or MOST_PASSES):
            report = Report(passes=len(objective), converged=bool(converged), objective=objective)
            return Solution(scaled, maps, fold_in, report)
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
