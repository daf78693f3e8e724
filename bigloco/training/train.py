"""Tuning and then fitting one method on one training set."""

import time
from dataclasses import dataclass, replace
from typing import Any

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
    method: type[Method]
    model: Model
    #: As they were given or tuned, but for those that the data overruled.
    settings: Settings
    validation: dict[str, Any] | None
    plan: Plan
    tuning_seconds: float
    fit_seconds: float
    resumed_after_pass: int | None
    #: The ids of the model's pages, if they are more than the store's.
    pages: Ids | None


def train(
    method: type[Method], data: Training, settings: Settings | None = None, *, scored: bool = False
) -> Fitted:
    """Tune unless `settings` are given, then fit. The model lasts as long as the runtime."""
    started, validation = time.perf_counter(), None
    if not data.warm.any():
        raise InputError("No user is left to train on.")
    if settings is None:
        settings, validation, start = method.tune_itself(data) or tune(method, data)
        data = replace(data, start=start) if start else data
        budget.release_freed_memory()
    tuned = time.perf_counter()
    asked = settings.get("rank", 0)
    fitted = method(data, min(asked, method.highest_rank(data)), scored=scored)
    if fitted.plan.note and not scored:
        log.info(fitted.plan.note)
    model, told = fitted.model_and_facts(settings)
    settings = {name: told.get(name, value) for name, value in settings.items()}
    if asked and settings["rank"] < asked and data.options.rank:
        log.warning(
            f"The rank was lowered from {asked} to {settings['rank']}: the data has no more "
            "directions, counting those below 0.0003 of the strongest as none."
        )
    return Fitted(
        method,
        model,
        settings,
        validation,
        fitted.plan,
        tuned - started,
        time.perf_counter() - tuned,
        told.get("resumed_after_pass"),
        fitted.friends.pages if "friend_weight" in settings else None,
    )
