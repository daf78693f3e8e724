"""The sums that ridge regression needs, and the algebra of its refinements.

The features E end in a column of ones. A `mapping` is a small matrix that turns an item's row of
RᵀE into its factors and its bias.
"""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from bigloco.linalg.panel import Panel
from bigloco.linalg.small import descending_eigh, one_thread, whitener
from bigloco.linalg.workspace import Workspace
from bigloco.model.facts import Settings
from bigloco.model.model import Head, Moments
from bigloco.runtime.shared import Latest

#: The direction whose penalty a taper leaves as it is.
_PIVOT = 50
#: Popular items count for more in what is pooled, but less than in proportion.
_POOL_EXPONENT = -0.25
#: Above this size, the faster inverse repays the import of scipy.
_WORTH_CHOLESKY = 600


@dataclass(frozen=True)
class Regression:
    """The settings of equation 18. At 0, each refinement leaves it as the paper has it."""

    rank: int
    penalty: float
    intercept: float = 0.0
    taper: float = 0.0
    damping: float = 0.0
    pooling: float = 0.0
    #: How many mixtures of V's columns are kept; 0 for the columns themselves.
    dimensions: int = 0
    #: The penalty on any features that follow those of the SVD.
    kernel_penalty: float = 0.0

    @staticmethod
    def of(settings: Settings) -> "Regression":
        return Regression(
            **{f.name: settings[f.name] for f in fields(Regression) if f.name in settings}
        )


@dataclass(frozen=True, eq=False)
class Sums:
    """All that the regression knows of the training users."""

    space: Workspace
    moments: Moments
    #: The singular value of each leading feature.
    values: np.ndarray
    #: How many users bought each item.
    buyers: np.ndarray

    @cached_property
    def inverses(self) -> Latest:
        """Settings that differ only in damping, or in how much of the bias they keep, share one."""
        return Latest()

    @property
    def gram(self) -> np.ndarray:
        return self.moments.gram

    def mixing(self, rank: int) -> np.ndarray:
        """What turns the first columns of V into the features: a factor for each, or a matrix."""
        return np.ones(rank, np.float32)

    def lifted(self, mapping: np.ndarray) -> np.ndarray:
        """A mapping of these features' sums, as one of the moments."""
        return mapping

    def kept_moments(self) -> Moments:
        """The moments of these features."""
        return self.moments

    def excess(self) -> np.ndarray:
        """For each feature, how much more it predicts than noise would, in units of that noise."""
        gram, scatter, mean = self.gram, self.scatter, self.gram[-1] / self.users
        spread = np.diagonal(gram) - mean * gram[-1]
        predicted = np.diagonal(scatter) - 2 * mean * scatter[-1] + mean**2 * scatter[-1, -1]
        excess: np.ndarray = predicted[:-1] / np.maximum(spread[:-1], 1e-30) - 1
        return excess

    def narrowed(self, rank: int, dimensions: int) -> "Sums":
        """The sums for those mixtures of the first `rank` features that predict purchases best.

        This is reduced-rank regression. The mixtures are orthonormal, and uncorrelated in X.
        """
        gram = self.gram[:rank, :rank]

        def strongest_first() -> np.ndarray:
            white = whitener(gram, 1e-9)
            return np.asarray(
                white @ descending_eigh(white.T @ self.scatter[:rank, :rank] @ white)[1]
            )

        def narrow() -> Sums:
            with one_thread():
                span = np.linalg.qr(self._directions.get(rank, strongest_first)[:, :dimensions])[0]
            squares, turn = descending_eigh(span.T @ gram @ span)
            lift = np.zeros((len(self.gram), len(squares) + 1))
            lift[:rank, :-1], lift[-1, -1] = span @ turn, 1
            return _Narrowed(
                self.space, self.moments, np.sqrt(squares), self.buyers, self, lift, rank
            )

        return self._narrowest.get((rank, dimensions), narrow)

    @cached_property
    def _directions(self) -> Latest:
        return Latest()

    @cached_property
    def _narrowest(self) -> Latest:
        return Latest()

    @property
    def users(self) -> float:
        return float(self.moments.gram[-1, -1])

    @cached_property
    def scatter(self) -> np.ndarray:
        """Σ (an item's row of RᵀE)², scaled so that it would be about EᵀE if likes told nothing."""
        totals, shares = self.moments.totals, self.buyers / self.users
        weights = (1.0 + self.buyers) ** _POOL_EXPONENT
        variances = (totals / self.users) ** 2 * (1 - shares) / np.maximum(shares, 1 / self.users)
        noise = np.sqrt(max(variances @ weights**2, 0))
        weights = weights / noise if noise > 0 else 0 * weights
        return self.map_items(_scatter_tile, weights)[0]

    def map_items(self, function: Any, vector: np.ndarray, *outputs: Panel) -> list[np.ndarray]:
        """Apply a function to each tile of RᵀE and of a number for each item."""
        cross, share = self.moments.cross, self.space.share
        inputs = [cross if isinstance(cross, Panel) else share(cross), share(self.moments.totals)]
        return self.space.map_tiles(function, len(vector), [*inputs, share(vector)], outputs)


@dataclass(frozen=True, eq=False)
class _Narrowed(Sums):
    """Features that are [E, 1] · lift. Their moments are worked out only if they are to be kept."""

    whole: Sums
    lift: np.ndarray
    rank: int

    @cached_property
    def gram(self) -> np.ndarray:
        return np.asarray(self.lift.T @ self.whole.gram @ self.lift)

    @cached_property
    def scatter(self) -> np.ndarray:
        return np.asarray(self.lift.T @ self.whole.scatter @ self.lift)

    def mixing(self, rank: int) -> np.ndarray:
        return self.lift[: self.rank, :-1]

    def lifted(self, mapping: np.ndarray) -> np.ndarray:
        return np.asarray(np.c_[mapping[:, :-1] @ self.mixing(0).T, mapping[:, -1]])

    def kept_moments(self) -> Moments:
        cross, totals = self.moments.cross, self.moments.totals
        assert isinstance(cross, Panel)
        return Moments(self.gram, self.space.transform(cross, len(totals), self.mixing(0)), totals)


@dataclass(frozen=True)
class Solution:
    """Scores are [head(xV · mixing), 1] · mapping · [RᵀE]ᵀ · diag(damping) + fixed_bias."""

    sums: Sums
    mapping: np.ndarray
    damping: np.ndarray
    #: A factor for each column of V that is used, or a matrix with a row for each.
    mixing: np.ndarray
    head: Head = field(default_factory=Head)
    fixed_bias: np.ndarray | None = None

    def undamped(self) -> "Solution":
        return replace(self, damping=np.ones_like(self.damping))

    def item_side(self) -> tuple[Panel, np.ndarray | None]:
        """Each item's factors, which are Zᵀ, and its bias if there is any."""
        space, count = self.sums.space, len(self.damping)
        factors, fitted = space.panel(count, len(self.mapping) - 1), space.panel(count, 1)
        solve = partial(_solve_tile, self.mapping.astype(np.float32))
        self.sums.map_items(solve, self.damping, factors, fitted)
        if not self.mapping[-1].any():
            return factors, self.fixed_bias
        return factors, fitted.read()[:, 0] + (0 if self.fixed_bias is None else self.fixed_bias)


def tapered(values: np.ndarray, penalty: float, taper: float) -> np.ndarray:
    """A penalty for each singular value. A taper fades out what a rank would cut off."""
    penalties: np.ndarray = penalty * (values[min(_PIVOT, len(values)) - 1] / values) ** (2 * taper)
    return penalties


def pooled_inverse(
    sums: Sums, penalties: np.ndarray, intercept: bool, pooling: float
) -> np.ndarray:
    """A⁻¹ for A = EᵀE + diag(penalties), on the first len(penalties) features and the constant.

    Without an intercept, the constant is left out.

    With pooling it is A⁻¹ − (A + scatter / pooling)⁻¹. That keeps the directions in which likes
    predict many items and shrinks those no stronger than noise, much as Breiman and Friedman's
    "curds and whey" does.
    """
    gram, size, users = sums.gram, len(penalties), sums.users
    block, column = gram[:size, :size] + np.diag(penalties), gram[:size, -1]
    out = _bordered_inverse(block, column, users if intercept else 0)
    if pooling:
        pooled, centred = sums.scatter / max(pooling, 1e-6), bool(out[-1, -1])
        mean = column / users * centred
        edge = np.outer(mean, pooled[:size, -1] - mean * pooled[-1, -1] / 2)
        block += pooled[:size, :size] - edge - edge.T
        out -= _bordered_inverse(block, column, users * centred)
        out[-1, -1] += centred / users
    return out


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
                return np.asarray(np.triu(upper, 1).T + upper)
    with one_thread():
        return np.linalg.inv(matrix)


def _scatter_tile(
    first: int, cross: np.ndarray, totals: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    rows = np.c_[cross, totals]
    rows *= weights[:, None]
    return [rows.T @ rows]


def _solve_tile(
    mapping: np.ndarray, first: int, cross: np.ndarray, totals: np.ndarray, damping: np.ndarray
) -> list[np.ndarray]:
    solved = cross[:, : mapping.shape[1] - 1] @ mapping[:, :-1].T
    solved += totals[:, None] * mapping[:, -1]
    solved *= damping[:, None]
    return [solved[:, :-1], solved[:, -1:]]
