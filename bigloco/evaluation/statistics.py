"""Means and paired comparisons with 95% intervals, from sums that tasks can add up."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from bigloco.evaluation.results import Interval, Lift

#: Beyond this many users, several share a slot. An interval across slots is still a sound one.
_MOST_SLOTS = 1 << 16


def _student(count: int) -> float:
    return float(stdtrit(count - 1, 0.975))


@dataclass(frozen=True)
class Mean:
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @staticmethod
    def of(values: np.ndarray | list[float]) -> "Mean":
        wide = np.asarray(values, np.float64)
        return Mean(len(wide), float(wide.sum()), float(np.square(wide).sum()))

    def __add__(self, other: "Mean") -> "Mean":
        return Mean(
            self.count + other.count, self.total + other.total, self.squares + other.squares
        )

    @property
    def value(self) -> float:
        return self.total / self.count

    def interval(self) -> Interval:
        """The mean and, given two values or more, the half-width of Student's 95% interval."""
        if self.count < 2:
            return {"mean": self.value, "ci95": None}
        variance = max(self.squares - self.total * self.value, 0) / (self.count - 1)
        return {"mean": self.value, "ci95": _student(self.count) * (variance / self.count) ** 0.5}


@dataclass(frozen=True)
class UserSums:
    """A metric summed for each user, and how often each was tested.

    One user's tests, in several folds or at several lengths of history, are not independent, so
    they must count as one when methods are compared.
    """

    totals: np.ndarray
    tests: np.ndarray

    @staticmethod
    def zeros(users: int) -> "UserSums":
        slots = min(users, _MOST_SLOTS)
        return UserSums(np.zeros(slots), np.zeros(slots, np.int32))

    def add(self, users: np.ndarray, values: np.ndarray) -> None:
        slots = users % len(self.totals)
        np.add.at(self.totals, slots, values)
        np.add.at(self.tests, slots, np.int32(1))

    def __add__(self, other: "UserSums") -> "UserSums":
        return UserSums(self.totals + other.totals, self.tests + other.tests)

    @property
    def mean(self) -> float:
        return float(self.totals.sum() / self.tests.sum())


def lift(ours: UserSums, theirs: UserSums, over: str, metric: str, users: int) -> Lift:
    """A paired t interval for the difference of the means, and Fieller's for their ratio.

    The two agree: one leaves out 0 exactly when the other does.
    """
    assert np.array_equal(ours.tests, theirs.tests), "A paired test needs the same users."
    a, b, tested = ours.mean, theirs.mean, ours.tests > 0
    found: Lift = {
        "over": over,
        "metric": metric,
        "users": users,
        "score": a,
        "other_score": b,
        "difference": {"mean": a - b, "ci95": None},
        "mean": a / b - 1 if b else None,
        "low": None,
        "high": None,
        "outcome": "unclear",
    }
    if (count := int(tested.sum())) < 2:
        return found
    scale = _student(count) * (count / (count - 1)) ** 0.5 / ours.tests.sum()
    # Scaled so that a sum of squares of these is the square of a half-width.
    u, v = (scale * (one.totals - one.mean * one.tests)[tested] for one in (ours, theirs))
    found["difference"]["ci95"] = half = float(np.linalg.norm(u - v))
    if abs(a - b) > half + 1e-12:
        found["outcome"] = "better" if a > b else "worse"
    # The ratios r for which (a - r b)² is within |u - r v|².
    square, middle, constant = b * b - v @ v, a * b - u @ v, a * a - u @ u
    if square > 0:
        reach = max(middle * middle - square * constant, 0) ** 0.5
        found["low"] = max(float((middle - reach) / square), 0.0) - 1
        found["high"] = float((middle + reach) / square) - 1
    return found
