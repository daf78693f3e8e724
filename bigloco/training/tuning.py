"""Chooses settings on held-out training data, by mAP@100."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product, takewhile
from typing import Any

import numpy as np

from bigloco.errors import BudgetError
from bigloco.model.model import Model
from bigloco.runtime import budget, progress
from bigloco.runtime.progress import log
from bigloco.scoring.metrics import DEPTH, average_precision, hits
from bigloco.scoring.scorer import Scorer
from bigloco.training.data import Bucket, Sample, Training
from bigloco.training.friends import FRIEND_WEIGHTS, friends_source
from bigloco.training.method import Axis, Method, Settings, Tuned

#: Gives a score for each held-out user; higher is better.
Judge = Callable[[Settings], np.ndarray]

_FEWEST_USERS = 10
_REFINEMENTS = ("taper", "damping", "pooling")
#: Up to this many likes and users, the highest rank takes seconds, and is tried at once.
_SMALL_LIKES, _SMALL_USERS = 2_000_000, 15_000
#: A lower rank is taken if it loses less than this share; a higher ceiling needs this much gain.
_NEGLIGIBLE, _WORTHWHILE = 0.001, 0.003
#: A step that gains less than this share is not worth the trials around it.
_LEAST_STEP = 0.0002
#: If no more than this share of the users is held out, the refit goes on from tuning's SVD.
_FEW_HELD_OUT = 0.05


@dataclass
class Search:
    """Hill climbing that remembers its trials."""

    judge: Judge
    scores: dict[tuple[Any, ...], np.ndarray] = field(default_factory=dict)

    def score(self, settings: Settings) -> np.ndarray:
        key = tuple(settings.items())
        if key not in self.scores:
            self.scores[key] = self.judge(settings)
        return self.scores[key]

    def mean(self, settings: Settings) -> float:
        return float(self.score(settings).mean())

    def gain(self, new: Settings, old: Settings) -> float:
        """The mean gain less half its standard error, so that noise seldom moves us."""
        differences = self.score(new) - self.score(old)
        return float(differences.mean() - 0.5 * differences.std() / np.sqrt(len(differences)))

    def climb(self, settings: Settings, axes: dict[str, Axis]) -> Settings:
        moved = True
        while moved:
            moved = False
            for name, axis in axes.items():
                at = int(np.abs(np.array(axis.values) - settings[name]).argmin())
                values = axis.values[max(at - axis.reach, 0) : at + axis.reach + 1]
                near = [{**settings, name: value} for value in values]
                gains = [self.gain(one, settings) for one in near]
                if max(gains) > _LEAST_STEP * abs(self.mean(settings)):
                    settings, moved = near[int(np.argmax(gains))], True
        return settings

    def trials(self, metric: str) -> list[dict[str, Any]]:
        return [
            {**dict(key), metric: abs(float(scores.mean()))} for key, scores in self.scores.items()
        ]


@dataclass(frozen=True)
class Request:
    """The user's options, sorted into what is fixed, what is listed, and what is left to us."""

    start: Settings
    listed: dict[str, tuple[float, ...]]
    free: dict[str, Axis]

    @staticmethod
    def of(method: type[Method], data: Training) -> "Request":
        axes = method.axes(data)
        given = {name: getattr(data.options, name, None) for name in axes}
        automatic = any(given[name] is None for name, axis in axes.items() if axis.plain is None)
        start: Settings = {}
        listed, free = {}, {}
        for name, axis in axes.items():
            value = given[name]
            # A penalty that the user chose means what equation 18 says, with nothing added.
            if value is None and (
                not automatic or (name in _REFINEMENTS and given["penalty"] is not None)
            ):
                value = axis.plain
            if value is None and len(axis.values) == 1:
                value = axis.start
            if value is None:
                start[name], free[name] = axis.start, axis
            elif isinstance(value, tuple):
                start[name], listed[name] = value[-1], value
            else:
                start[name] = value
        if data.options.friend_votes and "friend_votes" in method.takes:
            friends_source(data.store)
            start["friend_weight"] = data.options.friend_weight
            if start["friend_weight"] is None:
                start["friend_weight"] = FRIEND_WEIGHTS[3]
                free["friend_weight"] = Axis(FRIEND_WEIGHTS, FRIEND_WEIGHTS[3], reach=4)
        return Request(start, listed, free)

    @property
    def tunes(self) -> bool:
        return bool(self.listed or self.free)

    def grid(self, settings: Settings) -> list[Settings]:
        """These settings with every combination of the listed values."""
        combinations = product(*self.listed.values())
        return [settings | dict(zip(self.listed, values, strict=True)) for values in combinations]

    def ceilings(self, method: type[Method], data: Training) -> list[int]:
        """The ranks to fit at, in turn; [0] for a method with no rank."""
        if "rank" not in self.start:
            return [0]
        ranks = list(method.ceilings) if "rank" in self.free else [self.start["rank"]]
        ranks = sorted({min(rank, method.highest_rank(data)) for rank in ranks})
        if data.count("likes") < _SMALL_LIKES and data.count("users") < _SMALL_USERS:
            ranks = [rank for rank in ranks if fits(method, data, rank)][-1:] or ranks[:1]
        return ranks


def fits(method: type[Method], data: Training, rank: int) -> bool:
    """Whether this rank can be tuned within the budget, and its model then loaded within it."""
    try:
        method.make_plan(data, rank, scored=True)
    except BudgetError:
        return False
    table = 4 * rank * min(data.count("users"), data.count("pages") or data.count("users"))
    return data.runtime.spare(table + method.scoring_bytes(data, rank)) > 0


def hold_out(method: type[Method], data: Training) -> tuple[Training, Sample] | None:
    """A bounded sample: a fifth of the users, or for a warm method a tenth of the purchases."""
    rng = np.random.default_rng([data.options.seed, 1])
    most = int(np.clip(5e7 / data.count("items"), 1000, 5000))
    if cold := "likes" in method.inputs:
        truth, rest = data.purchases, data
        candidates = np.flatnonzero(
            data.warm & (replace(data.likes.by_user, memo=None).counts() > 0)
        )
        size = min(len(candidates) // 5, most)
    else:
        bucket = Bucket(data.options.seed + 1, 10, 0)
        truth, rest = data.only("purchases", bucket), data.without_pairs(bucket)
        candidates = np.flatnonzero(rest.warm & (truth.by_user.counts() > 0))
        size = min(len(candidates), most)
    if size < _FEWEST_USERS:
        return None
    users = np.sort(rng.choice(candidates, size, replace=False))
    return (data.without_users(users) if cold else rest), rest.sample(users, truth, cold=cold)


def precision_of(items: np.ndarray, sample: Sample) -> np.ndarray:
    return average_precision(hits(items, sample.truth), sample.truth.counts)


def tune(method: type[Method], data: Training) -> Tuned:
    """Choose whatever the user left open."""
    request = Request.of(method, data)
    settings, ceilings = dict(request.start), request.ceilings(method, data)
    split = hold_out(method, data) if request.tunes else None
    if not split:
        if request.tunes:
            log.info("There are too few users to tune on, so the settings are the usual ones.")
        if "rank" in request.free:
            settings["rank"] = min(settings["rank"], ceilings[0])
        return Tuned(settings)

    training, sample = split
    report: dict[str, Any] = {"map": -1, "users": len(sample.users), "trials": []}
    while True:
        ceiling = ceilings.pop(0)
        reach = f" up to rank {ceiling}" if ceiling else ""
        log.info(f"Tuning {method.name}{reach} on {len(sample.users):,} held-out users.")
        fitted = method(training, ceiling, scored=True)
        with progress.stage("Trying settings") as advance:
            search = Search(partial(_judge, fitted, sample, advance))
            found, still_gaining = _search_stage(search, request, settings, ceiling)
        if search.mean(found) > report["map"] * (1 + _NEGLIGIBLE):
            settings, report["map"] = found, search.mean(found)
        popular = Scorer(Model(*fitted.popularity)).top(sample.inputs, DEPTH, sample.seen).items
        report["popularity_map"] = float(precision_of(popular, sample).mean())
        report["trials"] += search.trials("map")
        if still_gaining and ceilings and not fits(method, data, ceilings[0]):
            log.info(f"Rank {ceilings[0]} does not fit the memory budget, so it is not tried.")
            ceilings = []
        if not (still_gaining and ceilings):
            nearly_all = len(sample.users) <= _FEW_HELD_OUT * data.warm.sum()
            return Tuned(settings, report, fitted.start_for(settings) if nearly_all else None)
        del fitted, search
        budget.release_freed_memory()


def _judge(
    fitted: Method, sample: Sample, advance: progress.Advance, settings: Settings
) -> np.ndarray:
    advance(1)
    return precision_of(fitted.lists(sample, settings), sample)


def _search_stage(
    search: Search, request: Request, start: Settings, ceiling: int
) -> tuple[Settings, bool]:
    """The best settings up to one rank, and whether that rank still gains on half of it."""
    # Votes rule out the quick way of scoring, so their weight is tuned last, and alone.
    free = {name: axis for name, axis in request.free.items() if name != "friend_weight"}
    settings = {name: value for name, value in start.items() if name != "friend_weight"}
    if "rank" in free:
        ranks = (*(rank for rank in free["rank"].values if rank < ceiling), ceiling)
        settings["rank"] = min(free["rank"].start, ceiling)
        free["rank"] = replace(free["rank"], values=ranks)
    if free or request.listed:
        settings = search.climb(max(request.grid(settings), key=search.mean), free)

    still_gaining = False
    if "rank" in free:

        def score_at(rank: float) -> float:
            return search.mean({**settings, "rank": rank})

        halves = [rank for rank in ranks if rank <= ceiling / 2]
        if settings["rank"] > ceiling / 2 and halves:
            still_gaining = score_at(settings["rank"]) > score_at(halves[-1]) * (1 + _WORTHWHILE)
        enough = search.mean(settings) * (1 - _NEGLIGIBLE)
        lower = [rank for rank in reversed(ranks) if rank <= settings["rank"]]
        *_, settings["rank"] = takewhile(lambda rank: score_at(rank) >= enough, lower)
    votes = {name: axis for name, axis in request.free.items() if name not in free}
    return search.climb(start | settings, votes), still_gaining
