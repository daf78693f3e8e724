"""Variety: a scale for each item's score that favours the less popular items."""

import numpy as np

from bigloco.errors import InputError


def variety_scale(popularity: np.ndarray, variety: float) -> np.ndarray | None:
    """A `Scorer`'s `item_scale` for a variety from 0 to 1, or None for 0.

    An item's score is multiplied by (the highest popularity / its own) ^ variety. An item with no
    buyer counts as the least popular one that has any.
    """
    check_variety(variety)
    if not variety or not popularity.any():
        return None
    shares = np.maximum(popularity, popularity[popularity > 0].min()).astype(np.float64)
    scale: np.ndarray = (shares.max() / shares) ** variety
    return scale.astype(np.float32)


def check_variety(variety: object) -> None:
    is_number = isinstance(variety, int | float | np.floating) and not isinstance(variety, bool)
    if not (is_number and 0 <= variety <= 1):  # type: ignore[operator]
        raise InputError(f"--variety must be a number from 0 to 1, not {variety!r}.")
