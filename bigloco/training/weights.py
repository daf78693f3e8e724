"""The three weightings, as diagonal scalings of X and R. Only training users shape them."""

from dataclasses import dataclass

import numpy as np

from bigloco.errors import InputError
from bigloco.kernels.block import Block
from bigloco.kernels.products import row_sums
from bigloco.linalg.panel import Panel
from bigloco.linalg.small import inverse_lengths
from bigloco.linalg.workspace import Workspace
from bigloco.model.model import Factors, Weighting
from bigloco.store.matrix import Matrix
from bigloco.training.data import Training
from bigloco.training.source_weights import page_weights

_PAGE_EXPONENT = -0.35
#: In a wide model, a page with more likers than this has a dense row of its own.
_RARE_LIKES = 32


@dataclass(frozen=True)
class Weights:
    """X becomes diag(likers) · X · diag(pages), and R becomes diag(buyers) · R."""

    weighting: Weighting
    likers: np.ndarray
    buyers: np.ndarray
    #: The squared norm of the weighted X.
    energy: float
    likes: int

    @property
    def pages(self) -> np.ndarray:
        return self.weighting.pages


def long_side(data: Training) -> Matrix:
    """X or its transpose, whichever has fewer columns. Fits read only this one."""
    return data.likes.by_column if data.is_wide else data.likes.by_user


def user_sums(data: Training, space: Workspace, power: int, pages: np.ndarray) -> np.ndarray:
    return (space.column_sums if data.is_wide else space.row_sums)(long_side(data), power, pages)


def page_sums(data: Training, space: Workspace, power: int, users: np.ndarray) -> np.ndarray:
    return (space.row_sums if data.is_wide else space.column_sums)(long_side(data), power, users)


def buyer_weights(data: Training, space: Workspace, weighting: str) -> np.ndarray:
    warm = data.warm.astype(np.float32)
    if weighting == "none":
        return warm
    squares = space.row_sums(data.purchases.by_user, 2, np.ones(data.count("items"), np.float32))
    warm *= inverse_lengths(squares)
    return warm


def buyer_weights_of(rows: Block, weighting: str, items: int) -> np.ndarray:
    """The same for a block of purchases in memory."""
    squares = np.empty(rows.rows, np.float32)
    row_sums(rows, 2, np.ones(items, np.float32), squares)
    return (rows.counts > 0).astype(np.float32) if weighting == "none" else inverse_lengths(squares)


def fit_weights(data: Training, space: Workspace, name: str, *, unit_rows: bool = False) -> Weights:
    likers = data.warm.astype(np.float32)
    unit_rows = unit_rows or name == "balanced"
    space.preload(long_side(data))
    if data.warm.all() and not data.likes.by_column.keep:
        counts = data.likes.by_column.counts().astype(np.float32)
    else:
        counts = page_sums(data, space, 0, likers)
    pages = (counts > 0).astype(np.float32)
    if name == "balanced":
        pages *= (1 + counts) ** np.float32(_PAGE_EXPONENT)
    if data.source_weights:
        pages *= page_weights(data.store, data.source_weights)
    if unit_rows or long_side(data).valued or data.source_weights:
        squares = user_sums(data, space, 2, pages**2) * likers
        likers = inverse_lengths(squares) if unit_rows else likers
        energy = np.count_nonzero(likers) if unit_rows else squares.sum(dtype=np.float64)
    else:
        energy = counts.sum(dtype=np.float64)
    if counts.any() and energy < 1e-15:
        raise InputError("The values of the likes are all zero, or too near it. Scale them up.")
    if not energy:
        raise InputError(
            "No user with a purchase has a like, so there is nothing to learn from. "
            "See `bigloco info`, or use --method popularity."
        )
    return Weights(
        Weighting(pages, unit_rows),
        likers,
        buyer_weights(data, space, name),
        float(energy),
        int(counts.sum(dtype=np.float64)),
    )


def dense_pages(data: Training) -> int:
    """How many pages, from the first and most popular on, get rows of their own."""
    if not data.is_wide:
        return data.count("pages")
    first = data.likes.by_column.indptr.read(0, data.count("users") + 1)
    return int((np.diff(first) > _RARE_LIKES).sum())


def factors_from_users(
    data: Training, space: Workspace, weights: Weights, by_liker: Panel
) -> Factors:
    """The page table XᵀT, given diag(likers) · T, without writing out the rows of rare pages."""
    count = dense_pages(data)
    pages = space.multiply(data.likes.by_column, by_liker, weights.pages[:count], count)
    if not data.is_wide:
        return Factors(weights.weighting, pages)
    return Factors(weights.weighting, pages, likers=data.likes.by_column, by_liker=by_liker)
