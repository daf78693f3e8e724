"""The settings that can be tuned, and the values that each may take."""

from dataclasses import dataclass

import numpy as np

from bigloco.training.data import Training

RANKS = (5, 10, 20, 50, 100, 200, 300, 500, 700, 1000)
PENALTIES = tuple(float(f"{lead}e{power}") for power in range(-3, 7) for lead in (1, 3))


@dataclass(frozen=True)
class Axis:
    """A setting that can be tuned, unless it has just one value."""

    values: tuple[float, ...]
    #: Where tuning starts, and the value on data too small to tune on.
    start: float
    #: The value when the user fixes the rank and penalty; None for those two themselves.
    plain: float | None = None
    #: How many steps along it tuning looks.
    reach: int = 1
    #: Whether it changes what the penalty means, and so stays plain once a penalty is given.
    refines: bool = False
    #: By how many standard errors a step must gain.
    caution: float = 0.5


def penalty_axis(data: Training, weighting: str, for_unit_rows: float = 3.0) -> Axis:
    """Starts in proportion to the squared length of a row of X."""
    likes_each = max(data.count("likes") / data.count("users"), 1)
    start = for_unit_rows * (1 if weighting == "balanced" else likes_each)
    return Axis(PENALTIES, min(PENALTIES, key=lambda value: abs(np.log(value / start))))
