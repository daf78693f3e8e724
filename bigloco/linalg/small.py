"""Algebra on vectors and small matrices, safe against zeros and rounding."""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    """For LAPACK, whose threads meet so often that one busy core slows them all fifty times."""
    limit: AbstractContextManager[object] = _blas().limit(limits=1)
    return limit


def safe_inverse(weights: np.ndarray) -> np.ndarray:
    """1 / weights, with 0 where that would overflow."""
    inverse = np.zeros_like(weights)
    np.divide(1, weights, out=inverse, where=np.abs(weights) > 1e-37)
    return inverse


def inverse_lengths(squares: np.ndarray) -> np.ndarray:
    """1 / √squares, with 0 for a length too small for float32 to square its inverse."""
    inverse = np.zeros_like(squares)
    np.divide(1, squares, out=inverse, where=squares > 1e-30)
    np.sqrt(inverse, out=inverse)
    return inverse


def descending_eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Signs are fixed by a smooth rule, so that rounding does not flip a vector."""
    with one_thread():
        values, vectors = np.linalg.eigh(matrix)
    vectors *= np.where(np.cos(np.arange(len(vectors))) @ vectors < 0, -1, 1)
    return values[::-1], vectors[:, ::-1]


def whitener(gram: np.ndarray, floor: float) -> np.ndarray:
    """W with Wᵀ · gram · W = I, less the directions below `floor` times the largest."""
    values, vectors = descending_eigh(gram)
    real = values > max(values[:1].sum() * floor, 0)
    whitening: np.ndarray = vectors[:, real] / np.sqrt(values[real])
    return whitening


def side_by_side(upper: np.ndarray, corner: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """The Gram matrix of [A, B], from AᵀA, AᵀB and BᵀB."""
    return np.block([[upper, corner], [corner.T, lower]])
