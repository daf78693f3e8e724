"""Tuning and then fitting one method on one training set."""

import time
from dataclasses import dataclass, replace
from typing import Any

from bigloco.configs.option import Config
from bigloco.errors import InputError
from bigloco.linalg.plan import Plan
from bigloco.model.facts import Settings
from bigloco.model.model import Model
from bigloco.runtime import budget
from bigloco.runtime.progress import log
from bigloco.store.ids import Ids
from bigloco.training.data import Training
from bigloco.training.method import Method
from bigloco.training.tuning import tune


@dataclass(frozen=True)
class Fitted:
    method: type[Method[Config]]
    #: The data that it was fitted on.
    data: Training
    model: Model
    #: As they were given or tuned, but for those that the data overruled.
    settings: Settings
    validation: dict[str, Any] | None
    #: The number of warm users when the settings were chosen.
    tuned_on: int
    plan: Plan
    tuning_seconds: float
    fit_seconds: float
    resumed_after_pass: int
    #: The ids of the model's pages, if they are more than the store's.
    pages: Ids | None


def train(
    method: type[Method[Config]],
    data: Training,
    settings: Settings | None = None,
    *,
    scored: bool = False,
) -> Fitted:
    """Tune unless `settings` are given, then fit. The model lasts as long as the runtime."""
    started, validation = time.perf_counter(), None
    unranked = method(data)
    data = unranked.data
    if not data.warm.any():
        raise InputError("No user is left to train on.")
    if settings is None:
        settings, validation, start, carried = unranked.tune_itself() or tune(unranked)
        data = replace(data, start=start, carried=carried) if start or carried else data
        budget.release_freed_memory()
    data, tuned = data.weighted_by(settings), time.perf_counter()
    asked = settings.get("rank", 0)
    fitted = method(
        data,
        data.start.vectors.columns if data.start and data.start.chosen else asked,
        scored=scored,
    )
    if fitted.plan.note and not scored:
        log.info(fitted.plan.note)
    model, settings = fitted.model(settings), fitted.effective(settings)
    if asked and settings["rank"] < asked and "rank" in data.options.given:
        log.warning(
            f"The rank was lowered from {asked} to {settings['rank']}: the data has no more "
            "directions, counting those below 0.0003 of the strongest as none."
        )
    return Fitted(
        method,
        data,
        model,
        settings,
        validation,
        int(data.warm.sum()),
        fitted.plan,
        tuned - started,
        time.perf_counter() - tuned,
        fitted.resumed_after_pass,
        fitted.friends.pages if "friend_weight" in settings else None,
    )
