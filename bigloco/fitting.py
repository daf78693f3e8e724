"""`fit`: tune, fit on all warm users, and publish the model."""

import os
import time
from dataclasses import dataclass, replace
from typing import Any

from bigloco.errors import InputError
from bigloco.methods.method import Method, Settings, method_named, warn_of_unused
from bigloco.methods.training import Training
from bigloco.methods.tuning import Request, tune
from bigloco.model.model import Model
from bigloco.model.storage import save_parts
from bigloco.options import FitOptions
from bigloco.runtime import budget
from bigloco.runtime.executor import open_runtime
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.runtime.progress import log
from bigloco.store.ids import Ids
from bigloco.store.snapshot import pinned
from bigloco.store.store import Store
from bigloco.store.transaction import Transaction, transaction


@dataclass(frozen=True)
class Fitted:
    model: Model
    settings: Settings
    #: The settings, what the method reports, the validation result, the plan and the times.
    facts: dict[str, Any]
    #: The ids of the model's pages, if they are more than the store's.
    pages: Ids | None


def fit(
    store: PathLike,
    model: PathLike | None = None,
    *,
    method: str = "loco",
    dry_run: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Fit a model on a store's warm users, and return what `info` would say of it.

    `options` are those of `FitOptions` and `Resources`. The model goes beside the store unless a
    path is given, and replaces an older one only once it is complete. With `dry_run`, only the
    plan is returned.
    """
    chosen = FitOptions.take_from(options)
    with pinned(store, "store") as snapshot:
        target = locate(model) if model else default_model_path(store)
        if target == snapshot.root or target.url.startswith(snapshot.root.url + "/"):
            raise InputError(
                f"The model cannot go in the store {snapshot.root}. Pass another --model."
            )
        if dry_run:
            with open_runtime(reads=[snapshot.folder], writes=target, **options) as runtime:
                data = Training(Store(snapshot), runtime, chosen)
                return {
                    "model": target.url,
                    "dry_run": True,
                    **_preview(method_named(method, data), data),
                }
        with (
            transaction(target, "model") as writing,
            open_runtime(
                reads=[snapshot.folder], writes=target, resumable=True, **options
            ) as runtime,
        ):
            data = Training(Store(snapshot), runtime, chosen, resumable=True)
            kind = method_named(method, data)
            warn_of_unused([kind], data)
            return publish(train(kind, data), data, writing, target)


def default_model_path(store: PathLike) -> Location:
    """data.zarr gives data.model.zarr, beside the store as it was named even if that is a link."""
    return locate(os.fspath(store).rstrip("/").removesuffix(".zarr") + ".model.zarr")


def _preview(method: type[Method], data: Training) -> dict[str, Any]:
    request = Request.of(method, data)
    rank = request.ceilings(method, data)[0]
    plan = method.make_plan(data, rank, scored=request.tunes).describe()
    return {
        "method": method.name,
        "rank": rank or None,
        "penalty": data.options.penalty,
        "tunes": [*request.listed, *request.free],
        "plan": plan,
    }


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
    model = fitted.model(settings)
    facts = {"method": method.name, "rank": None, "penalty": None, **settings, **model.facts}
    if asked and facts["rank"] < asked and data.options.rank:
        log.warning(
            f"The rank was lowered from {asked} to {facts['rank']}: the data has no more "
            "directions, counting those below 0.0003 of the strongest as none."
        )
    facts |= {"weighting": data.options.weighting} if "weighting" in method.takes else {}
    facts |= {"seed": data.options.seed, "validation": validation, "plan": fitted.plan.describe()}
    facts |= {"tuning_seconds": tuned - started, "fit_seconds": time.perf_counter() - tuned}
    return Fitted(
        model, settings, facts, fitted.friends.pages if "friend_weight" in settings else None
    )


def version_of(store: Store) -> dict[str, Any]:
    return {"revision": store.facts["revision"], "token": store.facts["lineage"][-1]}


def publish(
    fitted: Fitted, data: Training, writing: Transaction, target: Location, *, purge: bool = False
) -> dict[str, Any]:
    store, model, runtime = data.store, fitted.model, data.runtime
    if (reads := model.facts["reads"]) == "users":
        model = replace(model, bought=store.relation("purchases").by_user.without_values())
    parts = save_parts(model, writing, runtime)
    copies = store.stored_ids("items").arrays("items")
    if fitted.pages is not None:
        writing.write_ids("pages", fitted.pages)
    elif model.factors or model.votes:
        copies |= store.stored_ids(reads).arrays(reads)
    else:
        writing.write_ids(reads, Ids())
    writing.copy(copies, runtime)
    about_the_run = ("plan", "tuning_seconds", "fit_seconds", "resumed_after_pass")
    facts = {name: value for name, value in fitted.facts.items() if name not in about_the_run}
    facts |= {
        name: store.facts[name]
        for name in ("pages", "likes", "items", "purchases", "sources", "valued")
    }
    facts |= {
        "users": int(data.warm.sum()),
        "settings": fitted.settings,
        "options": data.options.given(),
        "trained_on": version_of(store),
        "parts": parts,
    }
    writing.commit(facts, purge=purge)
    return {"model": target.url, **facts, **fitted.facts}
