"""A half-life, by which old purchases and their buyers count for less."""

from dataclasses import dataclass, replace

import numpy as np

from bigloco.errors import InputError
from bigloco.linalg.workspace import Workspace
from bigloco.store.matrix import NO_TIME, Matrix
from bigloco.store.store import Relation
from bigloco.training.axes import Axis
from bigloco.training.data import Training
from bigloco.training.filters import Read

_DAY = 86_400_000
#: No purchase fades by more halvings than this, so that every bought item keeps a score.
_MOST_HALVINGS = 30
#: The present is the time of nearly the latest purchase, which a few wrong dates cannot move.
_PRESENT = 0.999


@dataclass(frozen=True)
class _Fading:
    """An `EntryWeights`."""

    now: int
    half_life: float
    scale: float = 1.0

    def __call__(self, rows: np.ndarray, read: Read) -> np.ndarray:
        halvings = np.clip((self.now - read("time")) / self.half_life, 0, _MOST_HALVINGS)
        weights: np.ndarray = (self.scale * np.exp2(-halvings)).astype(np.float32)
        return weights


@dataclass(frozen=True)
class Recency:
    """Weights, scaled so that they add up to the number of users that they are worth."""

    #: The purchases, each multiplied by its weight.
    purchases: Relation
    #: For each user, the mean weight of their purchases; for each item, the sum of its own.
    users: np.ndarray
    buyers: np.ndarray


def is_timed(data: Training) -> bool:
    return "purchases" in data.store.facts.timed


def purchase_times(matrix: Matrix, pick: np.ufunc) -> np.ndarray:
    """For each user, the `np.minimum` or `np.maximum` of their purchases' times, or `NO_TIME`."""
    picked = np.full(matrix.rows, NO_TIME)
    for start, stop in matrix.spans():
        indptr, read = matrix.reader(start, stop)
        rows, times = (
            np.repeat(np.arange(start, stop, dtype=np.int32), np.diff(indptr)),
            read("time"),
        )
        if matrix.keep:
            kept = matrix.keep(rows, read)
            rows, times = rows[kept], times[kept]
        firsts = np.flatnonzero(np.diff(rows, prepend=-1))
        picked[rows[firsts]] = pick.reduceat(times, firsts)
    return picked


def _period(data: Training) -> tuple[int, int]:
    """Nearly the earliest purchase of any training user, and nearly the latest."""

    def find(pick: np.ufunc, share: float) -> int:
        times = purchase_times(data.purchases.by_user, pick)[data.warm]
        return int(np.quantile(times, share, method="higher", overwrite_input=True))

    return data.memo.get(
        ("period", data.digest),
        lambda: (find(np.minimum, 1 - _PRESENT), find(np.maximum, _PRESENT)),
    )


def half_life_axis(data: Training, tuned: bool) -> Axis:
    """In days, from none, which is 0, down to a small part of the period that the data covers."""
    first, last = _period(data) if is_timed(data) and tuned else (0, 0)
    spans = [float(f"{(last - first) / _DAY / 2**step:.2g}") for step in range(2, 9)]
    return Axis((0.0, *filter(None, spans)), 0.0, plain=0.0, reach=2, refines=True, caution=2.0)


def recency_of(data: Training, space: Workspace, half_life: float) -> Recency:
    """The weights for a half-life in days."""
    if not is_timed(data):
        raise InputError(
            "--half-life needs a time for every purchase. Ingest them with "
            "--items-columns time=COLUMN, or leave it out."
        )
    by_user, fading = data.purchases.by_user, _Fading(_period(data)[1], half_life * _DAY)
    counted = replace(by_user.without_values(), memo=None, reweigh=fading)
    users = space.row_sums(counted, 1, np.ones(counted.columns, np.float32)) * data.warm
    users /= np.maximum(by_user.counts(), 1)
    scale = float(users.sum(dtype=np.float64) / np.square(users, dtype=np.float64).sum())
    sides = (by_user, data.purchases.by_column)
    return Recency(
        Relation(*(replace(side, reweigh=replace(fading, scale=scale)) for side in sides)),
        users * np.float32(scale),
        space.column_sums(counted, 1, data.warm) * np.float32(scale),
    )
