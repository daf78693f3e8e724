"""The leading directions of a matrix's Gram matrix, roughly and in a fixed number of passes.

For A = diag(r) · M · diag(c), a few passes form Y = AᵀAQ and make it the next orthonormal Q. The
last one gives Nyström's approximation, AᵀA ≈ Y (QᵀY)⁻¹ Yᵀ. Unlike the SVD of the likes, this need
not converge: a weak direction that is a little off costs nothing, and the time is known beforehand.
"""

from functools import partial

import numpy as np

from bigloco.kernels.products import fill_noise
from bigloco.linalg.panel import Panel
from bigloco.linalg.small import whitener
from bigloco.linalg.workspace import Workspace
from bigloco.store.matrix import Matrix

_PASSES = 3
#: In float32, an eigenvalue below this share of the largest is rounding noise.
_NOISE = 1e-6


def leading_directions(
    space: Workspace,
    matrix: Matrix,
    weights: tuple[np.ndarray, np.ndarray],
    rank: int,
    seed: int,
    out_scale: np.ndarray,
) -> tuple[np.ndarray, Panel]:
    """Up to `rank` eigenvalues of AᵀA, and diag(out_scale / c) times their vectors.

    `weights` is (r², c), and A must not be all zeros.
    """
    length, is_whole = matrix.columns, matrix.columns <= rank
    rows, columns = map(space.share, weights)
    # The panels hold diag(c) · Q and diag(c)⁻¹ · Y, which keeps c out of the sparse product.
    probe = space.panel(length, min(rank, length))
    space.map_tiles(partial(_start, seed, probe.columns, is_whole), length, [columns], [probe])
    image = space.sandwich(matrix, rows, matrix, probe, "Relating items")
    for _ in range(0 if is_whole else _PASSES - 1):
        (gram,) = space.map_tiles(_gram, length, [image, columns])
        step = whitener(gram, _NOISE**2).astype(np.float32)
        probe = space.successor(probe, step.shape[1])
        space.map_tiles(partial(_turn, step, 2), length, [image, columns], [probe])
        del image
        image = space.sandwich(matrix, rows, matrix, probe, "Relating items")
    gram, core = space.map_tiles(_both_grams, length, [image, columns, probe])
    root = whitener((core + core.T) / 2, _NOISE)
    unit = whitener(root.T @ gram @ root, _NOISE)
    values = 1 / np.square(unit).sum(axis=0)
    out = space.successor(probe, len(values))
    step = (root @ unit).astype(np.float32)
    space.map_tiles(partial(_turn, step, 1), length, [image, space.share(out_scale)], [out])
    return values, out


def _start(
    seed: int, columns: int, is_whole: bool, first: int, scale: np.ndarray
) -> list[np.ndarray]:
    tile = np.eye(len(scale), columns, first, np.float32)
    if not is_whole:
        fill_noise(tile, first, seed)
    return [tile * scale[:, None]]


def _gram(first: int, image: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
    tile = image * scale[:, None].astype(np.float64)
    return [tile.T @ tile]


def _both_grams(
    first: int, image: np.ndarray, scale: np.ndarray, probe: np.ndarray
) -> list[np.ndarray]:
    return [*_gram(first, image, scale), probe.T.astype(np.float64) @ image]


def _turn(
    step: np.ndarray, power: int, first: int, image: np.ndarray, scale: np.ndarray
) -> list[np.ndarray]:
    tile = image @ step
    tile *= (scale**power)[:, None]
    return [tile]
