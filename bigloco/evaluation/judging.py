"""Judges one method's lists on one fold, in tasks that return only sums."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Protocol
from weakref import WeakValueDictionary

import numpy as np

from bigloco.evaluation.held_out import Batch, HeldOut
from bigloco.evaluation.statistics import Mean, UserSums
from bigloco.model.model import Model
from bigloco.runtime.executor import Runtime
from bigloco.runtime.location import Location
from bigloco.scoring.metrics import DEPTH, all_metrics
from bigloco.scoring.predictor import Predictor
from bigloco.scoring.scorer import Scorer
from bigloco.scoring.terms import dense
from bigloco.scoring.variety import score_spread, variety_scale
from bigloco.store.arrays import Array, write_array
from bigloco.store.matrix import Matrix

MAP = f"map@{DEPTH}"
#: The length of the lists that coverage counts, and that examples show.
SHOWN = 10
COVERAGE = f"coverage@{SHOWN}"
#: The fewest likes of each group of users, for accuracy against number of likes.
LIKE_GROUPS = {
    "0": 0, "1": 1, "2-4": 2, "5-9": 5, "10-19": 10, "20-49": 20, "50-99": 50, "100+": 100,
}  # fmt: skip

#: Gives users × at most `DEPTH` items, padded with -1, and whether it knew each user.
Rank = Callable[[Batch], tuple[np.ndarray, np.ndarray]]


class Ranker(Protocol):
    """Whatever gives lists. It travels with each task, which opens it."""

    def open(self) -> Rank: ...


_scorers: WeakValueDictionary[str, Scorer] = WeakValueDictionary()
_building = threading.Lock()


@dataclass(frozen=True)
class ModelRanker:
    model: Model
    eligible: np.ndarray | None = None
    variety: float = 0.0
    #: Whether there is room for the pages' factors, which are otherwise read for every batch.
    load_pages: bool = False
    name: str = field(default_factory=lambda: secrets.token_hex(8), init=False)

    def scorer(self) -> Scorer:
        """The tasks that run in one process share a scorer, which goes with the last of them."""
        with _building:
            return _scorers.get(self.name) or _scorers.setdefault(self.name, self._build())

    def _build(self) -> Scorer:
        model, factors = self.model, self.model.factors
        if factors and self.load_pages:
            by_liker = None if factors.by_liker is None else dense(factors.by_liker)
            factors = replace(factors, pages=dense(factors.pages), by_liker=by_liker)
        scale = variety_scale(score_spread(model), self.variety) if self.variety else None
        return Scorer(replace(model, factors=factors), self.eligible, scale)

    def open(self) -> Rank:
        scorer = self.scorer()

        def rank(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
            ranking = scorer.top(batch.inputs, DEPTH, batch.excluded)
            return ranking.items, ranking.known

        return rank


def _summed(first: dict[str, Mean], second: dict[str, Mean]) -> dict[str, Mean]:
    return {name: first.get(name, Mean()) + second.get(name, Mean()) for name in first | second}


@dataclass
class Tally:
    """The sums of one method's results."""

    #: Of the verdict's metric.
    by_user: UserSums
    #: For each item, whether it is in someone's first `SHOWN`; the last stands for no item.
    shown: np.ndarray
    metrics: dict[str, Mean] = field(default_factory=dict)
    #: Of mAP: by number of likes, and for "known" and "unknown" users.
    groups: dict[str, Mean] = field(default_factory=dict)
    #: The start of the list of each user who is an example.
    lists: dict[int, list[int]] = field(default_factory=dict)
    #: If asked for, each batch's first user and its table: user, likes, true items, metrics.
    rows: list[tuple[int, Array]] = field(default_factory=list)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.by_user + other.by_user,
            self.shown | other.shown,
            _summed(self.metrics, other.metrics),
            _summed(self.groups, other.groups),
            self.lists | other.lists,
            self.rows + other.rows,
        )


#: By number of known purchases; outside --split history the only key is None.
Tallies = dict[int | None, Tally]


@dataclass(frozen=True)
class Judge:
    """What is to be measured, the same for every method."""

    users: int
    items: int
    #: The metric on which methods are compared.
    metric: str = MAP
    examples: tuple[int, ...] = ()
    #: A scratch folder for each user's results, if they are wanted.
    rows: Location | None = None
    eligible: np.ndarray | None = None

    def __call__(self, ranker: Ranker, held_out: HeldOut, runtime: Runtime) -> Tallies:
        """Every task carries the ranker, so there are only as many as can run at once."""
        count = min(runtime.slots, len(held_out))
        shares = (range(first, len(held_out), count) for first in range(count))
        parts = runtime.run([partial(self._share, ranker, held_out, some) for some in shares])
        tallies: Tallies = {}
        for known in held_out.known or (None,):
            if mine := [part[known] for part in parts if known in part]:
                tallies[known] = tally = reduce(add, mine)
                shown = tally.shown[:-1][slice(None) if self.eligible is None else self.eligible]
                tally.metrics[COVERAGE] = Mean.of([shown.mean()])
                tally.shown = np.zeros(1, bool)
        return tallies

    def _share(self, ranker: Ranker, held_out: HeldOut, numbers: range) -> Tallies:
        rank = ranker.open()
        tallies: Tallies = {}
        for batch in (one for number in numbers for one in held_out.batches(number)):
            if batch.known not in tallies:
                shown = np.zeros(self.items + 1, bool)
                tallies[batch.known] = Tally(UserSums.zeros(self.users), shown)
            self._add(tallies[batch.known], batch, *rank(batch))
        return tallies

    def _add(self, tally: Tally, batch: Batch, items: np.ndarray, known: np.ndarray) -> None:
        metrics, likes = all_metrics(items, batch.truth), batch.inputs.likes.counts
        group = np.searchsorted(list(LIKE_GROUPS.values()), likes, "right") - 1
        masks = {label: group == number for number, label in enumerate(LIKE_GROUPS)}
        masks |= {"known": known, "unknown": ~known}
        tally.metrics = _summed(tally.metrics, {k: Mean.of(v) for k, v in metrics.items()})
        tally.groups = _summed(
            tally.groups, {k: Mean.of(metrics[MAP][v]) for k, v in masks.items()}
        )
        tally.by_user.add(batch.users, metrics[self.metric])
        tally.shown[items[:, :SHOWN]] = True
        for row in np.flatnonzero(np.isin(batch.users, self.examples)):
            tally.lists[int(batch.users[row])] = items[row, :SHOWN].tolist()
        if self.rows:
            table = np.column_stack([batch.users, likes, batch.truth.counts, *metrics.values()])
            stored = write_array(self.rows / secrets.token_hex(8), table)
            tally.rows.append((int(batch.users[0]), stored))


def rating_errors(ranker: ModelRanker, ratings: Matrix, runtime: Runtime) -> dict[str, Mean]:
    """The MAE and RMSE of a model's predictions for these ratings, if there are any."""
    shares = ratings.shares(runtime.slots)
    errors = sum(runtime.run([partial(_errors, ranker, ratings, *one) for one in shares]), Mean())
    if not errors.count:
        return {}
    return {"mae": errors, "rmse": Mean.of([(errors.squares / errors.count) ** 0.5])}


def _errors(ranker: ModelRanker, ratings: Matrix, start: int, stop: int) -> Mean:
    predict, errors = Predictor(ranker.scorer()), Mean()
    for first, block in ratings.blocks(start, stop):
        predicted = predict(block.row_of_entries() + first, block.indices)[0]
        errors += Mean.of(np.abs(predicted - block.values))
    return errors
