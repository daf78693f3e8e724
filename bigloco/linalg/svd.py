"""Blocked randomized SVD (Halko, Martinsson and Tropp, 2011), with shifts (Feng et al., 2024).

For A = diag(r) · M · diag(c), each pass forms Y = AᵀAQ in one read of M, and then makes
Y − shift · Q orthonormal through its small Gram matrix. Both panels are as long as A is wide, so
callers pass whichever of a matrix and its transpose has fewer columns.

To keep weights out of the inner loop, the panels hold diag(c) · Q and diag(c)⁻¹ · Y.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigloco.kernels.products import fill_noise
from bigloco.linalg.checkpoint import Checkpoint
from bigloco.linalg.panel import Panel, Rows
from bigloco.linalg.workspace import Workspace
from bigloco.runtime.progress import log
from bigloco.store.matrix import Matrix

MOST_PASSES = 30
#: In float32, an eigenvalue of AᵀA below this share of the largest is rounding noise.
_NOISE = 1e-7
#: Up to this many operations, a step is so quick that precision costs nothing.
_CHEAP = 1e9
_USUAL_TOLERANCE, _FINE_TOLERANCE = 1e-2, 1e-6
#: By default, only the fine tolerance ends a run before this many passes, since early gains
#: mislead, or while its passes have cost next to nothing.
_FEWEST_PASSES = 5
#: Each pass's shift, as a share of the smallest length that the pass before gave to a unit vector;
#: the last share repeats. After pass 1, that length is the level of the bulk of the spectrum.
_SHIFTS = (0.0, 1.0, 0.7, 0.5)


@dataclass(frozen=True)
class Start:
    """Singular values and right vectors of nearly the same matrix, to go on from."""

    values: np.ndarray
    vectors: Panel


@dataclass(frozen=True)
class Iteration:
    """When to stop: once a pass adds less than `tolerance` to the sum of squared values."""

    seed: int
    tolerance: float | None
    most_passes: int
    #: Names the data and weights, for checkpoints; None keeps none.
    key: str | None = None
    start: Start | None = None


@dataclass(frozen=True)
class Decomposition:
    """The leading singular values, and the last pass, from which the vectors follow.

    With Q = diag(c)⁻¹ · probe and Y = diag(c) · image: A's right vectors are Q · rotation, or, if
    `left` was asked for, its left vectors are V = A · Q · rotation and AᵀV is Y · rotation.
    """

    values: np.ndarray
    probe: Panel
    image: Rows
    rotation: np.ndarray
    report: dict[str, Any]
    resumed_after_pass: int


def probe_columns(rank: int, length: int) -> int:
    """The rank plus oversampling, in whole slabs. A short matrix is taken whole."""
    wanted = -(-(rank + max(16, rank // 16)) // 32) * 32
    return length if length <= max(wanted, 128) else wanted


def safe_inverse(weights: np.ndarray) -> np.ndarray:
    """1 / weights, with 0 where that would overflow."""
    return np.divide(1, weights, out=np.zeros_like(weights), where=np.abs(weights) > 1e-37)


def inverse_lengths(squares: np.ndarray) -> np.ndarray:
    """1 / √squares, with 0 for a length too small for float32 to square its inverse."""
    return safe_inverse(np.sqrt(squares) * (squares > 1e-30))


def randomized_svd(
    space: Workspace,
    matrix: Matrix,
    weights: tuple[np.ndarray, np.ndarray],
    rank: int,
    iteration: Iteration,
    *,
    left: bool,
) -> Decomposition:
    """Up to `rank` singular values of `matrix`, scaled by its (row, column) `weights`."""
    length = matrix.columns
    columns = probe_columns(rank, length)
    row_scale, column_scale = space.share(weights[0] ** 2), space.share(weights[1])
    tolerance = iteration.tolerance or _USUAL_TOLERANCE
    free_passes = 2 * _CHEAP // (columns * (matrix.entries + length * columns + 10 * columns**2))
    fewest = 0 if iteration.tolerance else max(_FEWEST_PASSES, free_passes)
    # A small problem is solved closely, and a start would only narrow it.
    start = None if free_passes > _FEWEST_PASSES or columns == length else iteration.start
    columns, head_start = (start.vectors.columns, _FEWEST_PASSES) if start else (columns, 0)
    key = f"{iteration.key}-{rank}-{head_start}"
    checkpoint = Checkpoint(space, key) if iteration.key else None

    space.preload(matrix)
    if checkpoint and (saved := checkpoint.load()):
        probe, state = saved
        log.info(f"Resuming after pass {state['passes']}.")
    else:
        probe, state = space.panel(length, columns), {"passes": 0, "energy": 0.0, "floor": 0.0}
        if start:
            state["energy"] = float(np.square(start.values[:rank]).sum())
            space.map_tiles(scale_rows, length, [start.vectors, column_scale], [probe])
        else:
            sizes = space.share(weights[1] * _emphasis(space, matrix, weights, columns))
            space.map_tiles(partial(_noise, iteration.seed, columns), length, [sizes], [probe])
    resumed = state["passes"]

    while True:
        number = state["passes"] + 1
        age = number + head_start
        image = space.sandwich(matrix, row_scale, matrix, probe, f"SVD pass {number}")
        inputs = [probe, image, column_scale]
        # Until the columns are nearly orthogonal, their Gram matrix needs float64.
        kind = np.float64 if age <= 2 or length * columns**2 < _CHEAP else np.float32
        shift = np.float32(state["floor"] * _SHIFTS[min(age - 1, len(_SHIFTS) - 1)])
        (gram,) = space.map_tiles(partial(_shifted_gram, shift, kind), length, inputs)
        squares, directions = _descending_eigh(gram)
        lengths = np.sqrt(np.maximum(squares, max(squares[0] * _NOISE**2, 1e-60)))
        energy = float((lengths[:rank] + shift).sum()) if age > 1 else 0.0
        change = abs(energy - state["energy"]) / energy if energy else 1.0
        log.info(f"SVD pass {number}" + (f": energy changed by {change:.2g}" if age > 2 else ""))
        enough = tolerance if age >= fewest else _FINE_TOLERANCE
        if change <= enough or number >= iteration.most_passes:
            break
        probe = space.successor(probe, columns)
        step = partial(_next_probe, shift, (directions / lengths).astype(np.float32))
        space.map_tiles(step, length, inputs, [probe])
        del inputs, image
        floor = float(lengths[-1] + shift) if columns < length else 0.0
        state = {"passes": number, "energy": energy, "floor": floor}
        if checkpoint:
            checkpoint.save(probe, state)

    overlap, projected = space.map_tiles(partial(_final_grams, kind), length, inputs)
    projected = (projected + projected.T) / 2
    image_gram = gram + 2.0 * shift * projected - float(shift) ** 2 * overlap
    squares, rotation = _extract(overlap, projected, image_gram if left else None)
    converged = change <= tolerance
    if not converged:
        log.warning(
            f"The SVD stopped at --max-passes {number}, with its energy still changing by "
            f"{change:.2g}."
        )
    report = {
        "passes": number,
        "converged": converged,
        "last_change": change,
        "tolerance": tolerance,
    }
    return Decomposition(np.sqrt(squares[:rank]), probe, image, rotation[:, :rank], report, resumed)


def _emphasis(
    space: Workspace, matrix: Matrix, weights: tuple[np.ndarray, np.ndarray], columns: int
) -> np.ndarray:
    """Scales noise to columns of about unit length, larger where AᵀA's diagonal is: a free pass."""
    diagonal = space.column_sums(matrix, 2, weights[0] ** 2) * weights[1] ** 2
    enough = np.partition(diagonal, -columns)[-columns]
    sizes = (np.minimum(diagonal, enough) / enough) ** 2 if enough else np.sign(diagonal)
    return sizes * np.sqrt(3 / max(np.square(sizes).sum(), 1))


def _descending_eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Signs are fixed by a smooth rule, so that rounding does not flip a vector."""
    values, vectors = np.linalg.eigh(matrix)
    vectors *= np.where(np.cos(np.arange(len(vectors))) @ vectors < 0, -1, 1)
    return values[::-1], vectors[:, ::-1]


def whitener(gram: np.ndarray, floor: float) -> np.ndarray:
    """W with Wᵀ · gram · W = I, less the directions below `floor` times the largest."""
    values, vectors = _descending_eigh(gram)
    real = values > max(values[:1].sum() * floor, 0)
    return vectors[:, real] / np.sqrt(values[real])


def _extract(
    overlap: np.ndarray, projected: np.ndarray, image_gram: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Rayleigh-Ritz, from QᵀQ, QᵀY and, for the left vectors, YᵀY."""
    drift = overlap - np.eye(len(overlap))
    # For a nearly orthonormal Q, the first terms of the series spare an eigenproblem.
    basis = (
        np.eye(len(overlap)) - drift / 2 if np.abs(drift).max() < 1e-4 else whitener(overlap, 1e-4)
    )
    squares, vectors = _descending_eigh(basis.T @ projected @ basis)
    real = squares > max(squares[:1].sum() * _NOISE, 0)
    squares, rotation = squares[real], basis @ vectors[:, real]
    if image_gram is None:
        return squares, rotation
    rotation /= np.sqrt(squares)
    squares, vectors = _descending_eigh(rotation.T @ image_gram @ rotation)
    return np.maximum(squares, 0), rotation @ vectors


def scale_rows(first: int, tile: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
    tile *= scale[:, None]
    return [tile]


def _noise(seed: int, columns: int, first: int, scale: np.ndarray) -> list[np.ndarray]:
    tile = np.empty((len(scale), columns), np.float32)
    fill_noise(tile, first, seed)
    return scale_rows(first, tile, scale)


def _shifted(
    shift: np.float32, probe: np.ndarray, image: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Y − shift · Q, written over `image`."""
    image *= scale[:, None]
    if shift:
        probe *= (shift * safe_inverse(scale))[:, None]
        image -= probe
    return image


def _shifted_gram(
    shift: np.float32, kind: type, first: int, *tiles: np.ndarray
) -> list[np.ndarray]:
    moved: np.ndarray = _shifted(shift, *tiles).astype(kind, copy=False)
    return [moved.T @ moved]


def _next_probe(
    shift: np.float32, step: np.ndarray, first: int, *tiles: np.ndarray
) -> list[np.ndarray]:
    out = _shifted(shift, *tiles) @ step
    out *= tiles[2][:, None]
    return [out]


def _final_grams(
    kind: type, first: int, probe: np.ndarray, image: np.ndarray, scale: np.ndarray
) -> list[np.ndarray]:
    plain: np.ndarray = (probe * safe_inverse(scale)[:, None]).astype(kind, copy=False)
    return [plain.T @ plain, probe.astype(kind, copy=False).T @ image.astype(kind, copy=False)]
