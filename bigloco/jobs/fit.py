"""`fit`: tune, fit on all warm users, and publish the model."""

import os
from dataclasses import replace
from typing import Any

import msgspec

from bigloco.errors import InputError
from bigloco.model.facts import ModelFacts
from bigloco.model.storage import save_parts
from bigloco.options import FitOptions
from bigloco.runtime.executor import open_runtime
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.store.ids import Ids
from bigloco.store.snapshot import pinned
from bigloco.store.store import Store
from bigloco.store.transaction import Transaction, transaction
from bigloco.training.data import Training
from bigloco.training.method import Method, method_named, warn_of_unused
from bigloco.training.train import Fitted, train
from bigloco.training.tuning import Request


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


def publish(
    fitted: Fitted, data: Training, writing: Transaction, target: Location, *, purge: bool = False
) -> dict[str, Any]:
    store, model, runtime = data.store, fitted.model, data.runtime
    ids = "users" if "user" in model.inputs else "pages"
    if ids == "users":
        model = replace(model, bought=store.relation("purchases").by_user.without_values())
    parts = save_parts(model, writing, runtime)
    copies = store.stored_ids("items").arrays("items")
    if fitted.pages is not None:
        writing.write_ids("pages", fitted.pages)
    elif model.terms:
        copies |= store.stored_ids(ids).arrays(ids)
    else:
        writing.write_ids(ids, Ids())
    writing.copy(copies, runtime)
    facts = ModelFacts(
        **msgspec.structs.asdict(model.report),
        method=fitted.method.name,
        inputs=model.inputs,
        users=int(data.warm.sum()),
        pages=store.facts.pages,
        likes=store.facts.likes,
        items=store.facts.items,
        purchases=store.facts.purchases,
        sources=store.facts.sources,
        valued=store.facts.valued,
        readings=store.facts.readings,
        trained_on=store.facts.version,
        rank=fitted.settings.get("rank"),
        penalty=fitted.settings.get("penalty"),
        seed=data.options.seed,
        weighting=data.options.weighting if "weighting" in fitted.method.takes else None,
        settings=fitted.settings,
        options=data.options.given(),
        validation=fitted.validation,
        parts=parts,
    )
    writing.commit(msgspec.to_builtins(facts), purge=purge)
    return {
        "model": target.url,
        **facts.described(),
        "plan": fitted.plan.describe(),
        "tuning_seconds": fitted.tuning_seconds,
        "fit_seconds": fitted.fit_seconds,
        "resumed_after_pass": fitted.resumed_after_pass,
    }
