"""Equation 18 and its refinements, as algebra on the sums EᵀE and RᵀE.

The features E end in a column of ones. A `mapping` is a small matrix that turns an item's row of
RᵀE into its factors and its bias.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

#: Gives the sum of `scatter_tile` over all items, if that turns out to be needed.
Scatter = Callable[[], np.ndarray]

#: The direction whose penalty a taper leaves as it is.
_PIVOT = 50
#: Popular items count for more in what is pooled, but less than in proportion.
_POOL_EXPONENT = -0.25
#: Above this size, the faster inverse repays the import of scipy.
_WORTH_CHOLESKY = 1200


def penalties(values: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
    """One for each singular value. A taper fades out what a rank would cut off."""
    pivot = values[min(_PIVOT, len(values)) - 1]
    return settings["penalty"] * (pivot / values) ** (2 * settings.get("taper", 0))


def item_damping(buyers: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
    """Least squares favours popular items a little more than a ranking should."""
    return ((1 + buyers) ** -settings.get("damping", 0.0)).astype(np.float32)


def pool_weights(totals: np.ndarray, buyers: np.ndarray, users: float) -> np.ndarray:
    """Scales the rows of RᵀE so that, if likes told nothing, their scatter would be about EᵀE."""
    weights, shares = (1.0 + buyers) ** _POOL_EXPONENT, buyers / users
    variances = (totals / users) ** 2 * (1 - shares) / np.maximum(shares, 1 / users)
    noise = np.sqrt(variances @ weights**2)
    return (weights / noise if noise > 0 else 0 * weights).astype(np.float32)


def scatter_tile(
    first: int, cross: np.ndarray, totals: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """Σ (weight × an item's row of RᵀE), as outer products."""
    rows = np.c_[cross, totals]
    rows *= weights[:, None]
    return [rows.T @ rows]


def ridge_mapping(
    gram: np.ndarray, penalty: np.ndarray, intercept: bool, pooling: float | None, scatter: Scatter
) -> np.ndarray:
    """A⁻¹ for A = EᵀE + diag(penalty), on the first len(penalty) features and the constant.

    Without an intercept, the constant is left out.

    With pooling it is A⁻¹ − (A + scatter / pooling)⁻¹. That keeps the directions in which likes
    predict many items and shrinks those no stronger than noise, much as Breiman and Friedman's
    "curds and whey" does.
    """
    size, users = len(penalty), gram[-1, -1]
    block, sums = gram[:size, :size] + np.diag(penalty), gram[:size, -1]
    out = _bordered_inverse(block, sums, users if intercept else 0)
    if pooling:
        pooled, centred = scatter() / max(pooling, 1e-6), bool(out[-1, -1])
        mean = sums / users * centred
        edge = np.outer(mean, pooled[:size, -1] - mean * pooled[-1, -1] / 2)
        out -= _bordered_inverse(
            block + pooled[:size, :size] - edge - edge.T, sums, users * centred
        )
        out[-1, -1] += centred / users
    return out


def with_bias_share(mapping: np.ndarray, share: float) -> np.ndarray:
    """A copy of the mapping that keeps this share of the fitted bias."""
    return np.vstack([mapping[:-1], mapping[-1] * share])


def _bordered_inverse(block: np.ndarray, sums: np.ndarray, users: float) -> np.ndarray:
    """Of [[block, sums], [sums, users]], or of `block` alone if the constant adds nothing to it."""
    size, out = len(block), np.zeros((len(block) + 1,) * 2)
    out[:size, :size] = _symmetric_inverse(block)
    border = np.append(-out[:size, :size] @ sums, 1)
    if (schur := users + border[:size] @ sums) > 1e-6 * users:
        out += np.outer(border, border / schur)
    return out


def _symmetric_inverse(matrix: np.ndarray) -> np.ndarray:
    if np.count_nonzero(matrix) == len(matrix):
        return np.diag(1 / np.diagonal(matrix))
    if len(matrix) > _WORTH_CHOLESKY:
        from scipy.linalg import lapack

        # scipy brings a BLAS of its own, which must keep to the limit that numpy's has.
        with threadpool_limits(min((one["num_threads"] for one in threadpool_info()), default=1)):
            factor, indefinite = lapack.dpotrf(matrix.T)
            if not indefinite:
                upper = lapack.dpotri(factor, overwrite_c=True)[0]
                return np.triu(upper, 1).T + upper
    return np.linalg.inv(matrix)


def solve_tile(
    mapping: np.ndarray, first: int, cross: np.ndarray, totals: np.ndarray, damping: np.ndarray
) -> list[np.ndarray]:
    """Items' factors and biases: mapping · [cross, totals]ᵀ · diag(damping)."""
    solved = cross[:, : mapping.shape[1] - 1] @ mapping[:, :-1].T
    solved += totals[:, None] * mapping[:, -1]
    solved *= damping[:, None]
    return [solved[:, :-1], solved[:, -1:]]
