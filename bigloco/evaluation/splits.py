"""Ways of dividing a store into what a method may see and what it is judged on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.runtime.progress import log
from bigloco.store.matrix import NO_TIME, Matrix
from bigloco.store.store import Relation
from bigloco.training.data import Bucket, Rule, Sample, Training

_LIKES_PER_SAMPLE, _USERS_PER_SAMPLE = 500_000, 10_000


@dataclass(frozen=True)
class Fold:
    training: Training
    #: The test users, in ascending order, and the purchases that they are judged on.
    users: np.ndarray
    truth: Relation
    #: Whether the test users are wholly held out, rather than some of their purchases.
    cold: bool = True
    ratings: Relation | None = None
    before: str | None = None

    def samples(self) -> Iterator[Sample]:
        likes_each = max(self.training.count("likes") / self.training.count("users"), 1)
        step = int(np.clip(_LIKES_PER_SAMPLE / likes_each, 1, _USERS_PER_SAMPLE))
        for start in range(0, len(self.users), step):
            yield self.training.sample(self.users[start : start + step], self.truth, cold=self.cold)


def by_users(data: Training, folds: int) -> Iterator[Fold]:
    """Each warm user is tested once. A single fold holds out a tenth of them."""
    users = np.random.default_rng([data.options.seed, 5]).permutation(np.flatnonzero(data.warm))
    if len(users) < max(folds, 2):
        raise InputError(
            f"{len(users)} users have a purchase, too few for {max(folds, 2)} folds. Lower --folds."
        )
    for test in np.array_split(users, folds if folds > 1 else 10)[:folds]:
        yield Fold(data.without_users(test), np.sort(test), data.store.relation("purchases"))


def by_pairs(data: Training, folds: int) -> Iterator[Fold]:
    """Each purchase or rating is tested once."""
    for number in range(folds):
        bucket = Bucket(data.options.seed, folds if folds > 1 else 10, number)
        truth = data.only("purchases", bucket)
        users = np.flatnonzero(truth.by_user.counts())
        if not len(users):
            raise InputError(f"There are too few purchases for {folds} folds. Lower --folds.")
        ratings = data.only("ratings", bucket) if data.store.has("ratings") else None
        yield Fold(data.without_pairs(bucket), users, truth, cold=False, ratings=ratings)


def by_time(data: Training, folds: int, before: Any) -> Iterator[Fold]:
    """Train on what happened before a time, and test on users who first bought after it.

    Without `before`, the later half of the users is cut into one period for each fold.
    """
    if "purchases" not in data.store.facts.timed:
        raise InputError(
            "--split time needs a time for every purchase. Ingest them with "
            "--items-columns time=COLUMN, as ISO text or epoch numbers."
        )
    if {"likes", "purchases"}.intersection(data.store.facts.valued):
        log.warning("Values are sums over all time, so this split ignores those that have times.")
    purchases = data.store.relation("purchases")
    firsts = _first_times(purchases.by_user)
    known = firsts[data.warm]
    if before is None:
        cuts = np.unique(np.quantile(known, np.linspace(0.5, 1, folds + 1)[:-1], method="higher"))
    else:
        cuts = np.array([_parse_time(before)])
    cuts = cuts[(cuts > known.min()) & (cuts <= known.max())].tolist()
    if not cuts:
        raise InputError(
            f"First purchases run from {_iso(known.min())} to {_iso(known.max())}, so there are "
            "no users on one side of the split. Pass --before with a time between them."
        )
    for cut, end in zip(cuts, [*cuts[1:], known.max() + 1], strict=True):
        users = np.flatnonzero(data.warm & (firsts >= cut) & (firsts < end))
        yield Fold(replace(data, rule=Rule(before=cut)), users, purchases, before=_iso(cut))


def _first_times(matrix: Matrix) -> np.ndarray:
    firsts = np.full(matrix.rows, NO_TIME)
    for start, stop in matrix.spans():
        indptr, read = matrix.reader(start, stop)
        filled = np.flatnonzero(np.diff(indptr))
        firsts[start + filled] = np.minimum.reduceat(read("time"), indptr[filled])
    return firsts


def _parse_time(value: Any) -> int:
    from bigloco.tables.times import form_of, read_times

    column = Text.of([str(value)]).to_arrow()
    form = form_of(column)
    # One number is too little to show a spreadsheet's day numbers.
    time = int(read_times(column, None if form == "day numbers" else form)[0])
    if time == NO_TIME:
        raise InputError(
            f"--before {value!r} is not a time. Write it as 2024-06-30 or in epoch seconds."
        )
    return time


def _iso(milliseconds: Any) -> str:
    return f"{np.datetime64(int(milliseconds), 'ms').astype('datetime64[s]')}Z"
