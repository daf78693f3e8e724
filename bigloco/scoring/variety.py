"""Variety: a scale for each item's score, which favours the items that few lists would hold.

A few items top most lists because their scores swing the widest. Dividing each score by a power of
its item's spread lets an item win where it is unusually high for that item. This keeps more
accuracy for the same coverage than dividing by popularity alone does.
"""

import numpy as np

from bigloco.errors import InputError
from bigloco.model.model import Model
from bigloco.scoring.terms import STEP_VALUES, dense

#: The power of the spread at a variety of 1. Beyond it, lists are mostly noise.
_STRONGEST = 0.75


def score_spread(model: Model) -> np.ndarray:
    """For each item, a positive number that grows with how far its score varies among users.

    It is the length of the item's vector times popularity ^ 0.15, or without vectors, the square
    root of popularity. No length counts as less than the median: short vectors are mostly noise.
    """
    shares = model.popularity_term
    popularity: np.ndarray = np.maximum(shares, shares[shares > 0].min(initial=1)).astype(
        np.float64
    )
    if model.factors is None or (vectors := model.factors.items) is None:
        return np.asarray(popularity**0.5)
    count, step = vectors.shape[0], max(STEP_VALUES // max(vectors.shape[1], 1), 1)
    pieces = (dense(vectors, at, min(at + step, count)) for at in range(0, count, step))
    lengths = np.concatenate([np.linalg.norm(piece, axis=1) for piece in pieces])
    floor = np.median(lengths[lengths > 0]) if lengths.any() else 1
    spread: np.ndarray = np.maximum(lengths, floor) * popularity**0.15
    return spread


def variety_scale(spread: np.ndarray, variety: float) -> np.ndarray | None:
    """A `Scorer`'s `item_scale` for a variety from 0 to 1, or None for 0.

    The item of the widest `score_spread` keeps its score, and the others' grow.
    """
    check_variety(variety)
    if not variety:
        return None
    scale: np.ndarray = (spread.max() / spread) ** (_STRONGEST * variety)
    return scale.astype(np.float32)


def check_variety(variety: object) -> None:
    is_number = isinstance(variety, int | float | np.floating) and not isinstance(variety, bool)
    if not (is_number and 0 <= variety <= 1):  # type: ignore[operator]
        raise InputError(f"--variety must be a number from 0 to 1, not {variety!r}.")
