"""Writing a fitted model, with the ids and facts that let it stand without its store."""

from dataclasses import replace
from typing import Any, cast

import msgspec

from bigloco.jobs.results import FitResult
from bigloco.model.facts import ModelFacts
from bigloco.model.storage import save_parts
from bigloco.runtime.location import Location
from bigloco.store.ids import Ids
from bigloco.store.transaction import Transaction
from bigloco.training.train import Fitted


def publish(
    fitted: Fitted, writing: Transaction, target: Location, *, purge: bool = False
) -> FitResult:
    """With `purge`, older versions go even under a job that is reading them."""
    data, model = fitted.data, fitted.model
    store, ids = data.store, "users" if "user" in model.inputs else "pages"
    if ids == "users":
        model = replace(model, bought=store.relation("purchases").by_user.without_values())
    parts = save_parts(model, writing, data.runtime)
    copies = store.stored_ids("items").arrays("items")
    if fitted.pages is not None:
        writing.write_ids("pages", fitted.pages)
    elif model.terms:
        copies |= store.stored_ids(ids).arrays(ids)
    else:
        writing.write_ids(ids, Ids())
    writing.copy(copies, data.runtime)
    facts = _facts(fitted, parts)
    writing.commit(msgspec.to_builtins(facts), purge=purge)
    run = {
        "model": target.url,
        "timing": data.runtime.timing(),
        "plan": fitted.plan.describe(),
        "tuning_seconds": fitted.tuning_seconds,
        "fit_seconds": fitted.fit_seconds,
        "resumed_after_pass": fitted.resumed_after_pass,
    }
    return cast(FitResult, facts.described() | run)


def _facts(fitted: Fitted, parts: dict[str, Any]) -> ModelFacts:
    data, store = fitted.data, fitted.data.store.facts
    return ModelFacts(
        **msgspec.structs.asdict(fitted.model.report),
        method=fitted.method.name,
        inputs=fitted.model.inputs,
        users=int(data.warm.sum()),
        pages=store.pages,
        likes=store.likes,
        items=store.items,
        purchases=store.purchases,
        sources=store.sources,
        valued=store.valued,
        readings=store.readings,
        trained_on=store.version,
        rank=fitted.settings.get("rank"),
        penalty=fitted.settings.get("penalty"),
        seed=data.options.seed,
        weighting=getattr(data.options.config_for(fitted.method.name), "weighting", None),
        min_rating=data.min_rating,
        settings=fitted.settings,
        options=dict(data.options.given),
        validation=fitted.validation,
        tuned_on=fitted.tuned_on,
        parts=parts,
    )
