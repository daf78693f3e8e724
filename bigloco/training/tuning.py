"""Chooses settings on held-out training data, by mAP@100."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigloco.configs.option import Config
from bigloco.errors import BudgetError
from bigloco.runtime import budget, progress
from bigloco.runtime.progress import log
from bigloco.training.data import Sample, Training
from bigloco.training.holdout import hold_out, is_small
from bigloco.training.method import Method, Tuned
from bigloco.training.request import Request
from bigloco.training.source_weights import choose_weights
from bigloco.training.stage import Stage
from bigloco.training.trials import precision_of

#: A higher ceiling's settings are taken only if they gain this share.
_NEGLIGIBLE = 0.001
#: If no more than this share of the users is held out, the refit goes on from tuning's SVD.
_FEW_HELD_OUT = 0.06
#: Sources are weighed at the first of these ranks, and settings are not sought before the second
#: unless the climb ends: higher ranks make trials slow, and hardly move the best settings.
_WEIGHING_RANK, _SEEKING_RANK = 100, 300


def ceilings_of(method: Method[Config], request: Request) -> list[int]:
    """The ranks to fit at, in turn; [0] for a method with no rank."""
    if "rank" not in request.start:
        return [0]
    ranks = list(method.ceilings) if "rank" in request.free else [request.start["rank"]]
    ranks = sorted({min(rank, method.highest_rank()) for rank in ranks})
    if is_small(method.data):  # The highest rank takes seconds, so it is tried at once.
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
    log.info(f"Tuning {method.name} with {len(sample.users):,} users held out.")
    if request.weighs_sources:
        settings["source_weights"] = _weigh_sources(method, training, sample, request, ceilings[0])
    report: dict[str, Any] = {"map": -1, "trials": []}
    fitted = type(method)(training.weighted_by(settings), ceilings.pop(0), scored=True)
    with progress.stage("Trying settings") as advance:
        stage = Stage(fitted, sample, request, report["trials"], advance)
        settings = stage.choose_half_life(settings)
        while True:
            promising = stage.fitted.promises_more() if ceilings else False
            has_room = not ceilings or fits(method, ceilings[0])
            is_first = report["map"] < 0
            if not (promising and has_room) or (is_first and stage.fitted.rank >= _SEEKING_RANK):
                found, gaining = stage.seek(settings, is_first or promising is None, not promising)
                if stage.fitted.is_extension or stage.mean(found) > report["map"] * (
                    1 + _NEGLIGIBLE
                ):
                    settings, report["map"] = found, stage.mean(found)
                promising = gaining if promising is None else promising
            if promising and not has_room:
                log.warning(
                    f"Memory limited the model: rank {ceilings[0]} may be more accurate, but does "
                    "not fit. Raise --memory to try it."
                )
                report["rank_beyond_memory"] = ceilings[0]
            if not (promising and has_room):
                break
            log.info(f"Going on to rank {ceilings[0]}.")
            fitted = stage.fitted.extended(ceilings.pop(0))
            stage = replace(stage, fitted=fitted)
            budget.release_freed_memory()
        settings = stage.finish(settings)
    report |= stage.result(settings)
    nearly_all = len(sample.users) <= _FEW_HELD_OUT * data.warm.sum()
    start = fitted.start_for(settings) if nearly_all else None
    return fitted.tune_further(Tuned(settings, report, start), sample)


def _weigh_sources(
    method: Method[Config], training: Training, sample: Sample, request: Request, ceiling: int
) -> str:
    log.info("Weighing the sources of pages.")
    settings = request.start | {"rank": (rank := min(ceiling, _WEIGHING_RANK))}

    def judge(weights: str) -> np.ndarray:
        fitted = type(method)(training.weighted_by({"source_weights": weights}), rank, scored=True)
        return precision_of(fitted.lists(sample, request.without_terms(settings)), sample)

    return choose_weights(training.store.facts.sources, judge)
