"""Chooses settings on held-out training data, by mAP@100."""

from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from bigloco.configs.option import Config
from bigloco.errors import BudgetError
from bigloco.model.facts import Settings
from bigloco.runtime import budget, progress
from bigloco.runtime.progress import log
from bigloco.training.data import Sample
from bigloco.training.holdout import hold_out
from bigloco.training.method import Method, Tuned
from bigloco.training.request import Request
from bigloco.training.search import Search
from bigloco.training.trials import model_lists, precision_of

#: Up to this many likes and users, the highest rank takes seconds, and is tried at once.
_SMALL_LIKES, _SMALL_USERS = 2_000_000, 15_000
#: A lower rank is taken if it loses less than this share; a higher ceiling needs this much gain.
_NEGLIGIBLE, _WORTHWHILE = 0.001, 0.003
#: If no more than this share of the users is held out, the refit goes on from tuning's SVD.
_FEW_HELD_OUT = 0.05


def ceilings_of(method: Method[Config], request: Request) -> list[int]:
    """The ranks to fit at, in turn; [0] for a method with no rank."""
    if "rank" not in request.start:
        return [0]
    ranks = list(method.ceilings) if "rank" in request.free else [request.start["rank"]]
    ranks = sorted({min(rank, method.highest_rank()) for rank in ranks})
    if method.data.count("likes") < _SMALL_LIKES and method.data.count("users") < _SMALL_USERS:
        return ranks[max(sum(fits(method, rank) for rank in ranks) - 1, 0) :]
    return ranks


def fits(method: Method[Config], rank: int) -> bool:
    """Whether this rank can be tuned within the budget, and its model then loaded within it.

    Threads are given up before rank is, so one thread is enough.
    """
    data, trial = method.data, method.at_rank(rank, scored=True)
    try:
        trial.plan  # noqa: B018
    except BudgetError:
        return False
    table = 4 * rank * min(data.count("users"), data.count("pages") or data.count("users"))
    return replace(data.runtime, threads=1).spare(table + trial.scoring_bytes()) > 0


def tune(method: Method[Config]) -> Tuned:
    """Choose whatever the user left open."""
    request, data = Request.of(method), method.data
    settings, ceilings = dict(request.start), ceilings_of(method, request)
    split = hold_out(data, "likes" in method.inputs) if request.tunes else None
    if not split:
        if request.tunes:
            log.info("There are too few users to tune on, so the settings are the usual ones.")
        if "rank" in request.free:
            settings["rank"] = min(settings["rank"], ceilings[0])
        return method.tune_further(Tuned(settings), None)

    training, sample = split
    report: dict[str, Any] = {"map": -1, "users": len(sample.users), "trials": []}
    while True:
        ceiling = ceilings.pop(0)
        reach = f" up to rank {ceiling}" if ceiling else ""
        log.info(f"Tuning {method.name}{reach} on {len(sample.users):,} held-out users.")
        fitted = type(method)(training, ceiling, scored=True)
        with progress.stage("Trying settings") as advance:
            search = Search(partial(_judge, fitted, sample, advance))
            found, still_gaining = _search_stage(search, request, settings, ceiling)
        if search.mean(found) > report["map"] * (1 + _NEGLIGIBLE):
            settings, report["map"] = found, search.mean(found)
        popular = model_lists(fitted.popular, sample, data.runtime.local())
        report["popularity_map"] = float(precision_of(popular, sample).mean())
        report["trials"] += search.trials("map")
        if still_gaining and ceilings and not fits(method, ceilings[0]):
            log.warning(
                f"Memory limited the model: rank {ceilings[0]} may be more accurate, but does not "
                "fit. Raise --memory to try it."
            )
            report["rank_beyond_memory"], ceilings = ceilings[0], []
        if not (still_gaining and ceilings):
            nearly_all = len(sample.users) <= _FEW_HELD_OUT * data.warm.sum()
            start = fitted.start_for(settings) if nearly_all else None
            return fitted.tune_further(Tuned(settings, report, start), sample)
        del fitted, search
        budget.release_freed_memory()


def _judge(
    fitted: Method[Config], sample: Sample, advance: progress.Advance, settings: Settings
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
