"""`update`: the least work that brings a model up to date with its store."""

from dataclasses import replace
from typing import Any, Unpack, cast

import msgspec
import numpy as np

from bigloco.configs.registry import Options
from bigloco.jobs.publishing import publish
from bigloco.jobs.results import UpdateResult
from bigloco.linalg.plan import Needs, make_plan
from bigloco.linalg.workspace import Workspace
from bigloco.methods.cold.loco import equation_18
from bigloco.methods.registry import method_named
from bigloco.methods.whole_life.terms import add_terms, with_terms
from bigloco.model.facts import ModelFacts
from bigloco.model.storage import load_model, save_parts
from bigloco.model.stored import StoredModel
from bigloco.runtime.executor import Resources, open_runtime
from bigloco.runtime.location import PathLike
from bigloco.runtime.progress import log
from bigloco.scoring.scorer import scorer_bytes
from bigloco.scoring.terms import dense
from bigloco.store.snapshot import pinned, read_snapshot
from bigloco.store.store import Store
from bigloco.store.transaction import Transaction, transaction
from bigloco.training.data import Training
from bigloco.training.increment import Increment
from bigloco.training.method import popular_model
from bigloco.training.regression import Regression, Sums
from bigloco.training.train import Fitted, train

#: V is refreshed once it misses this share of the energy that a fresh one would capture, or once
#: the likes have grown by this share.
MOST_DRIFT, MOST_GROWTH = 0.01, 0.1
#: Settings are chosen afresh once the warm users have grown or shrunk by this factor.
OUTGROWN = 1.5
#: The arrays that an update in place works out afresh, if the model has them at all.
_REBUILT = ("history/", "expected_popularity", "bias")


def update(
    model: PathLike, store: PathLike, *, refresh: bool = False, **resources: Unpack[Resources]
) -> UpdateResult:
    """Bring a model up to date with its store, in place.

    LoCo is adjusted without a new SVD while the store has only gained pairs, and few of them.
    Anything else is a refit, which tunes again once the data has outgrown the settings.

    model, store: Their paths.
    refresh: Refit even if the data has not drifted.
    memory, threads, scheduler, scratch: See `Resources`.
    """
    target = read_snapshot(model, "model").root
    with pinned(store, "store") as snapshot, transaction(target, "model") as writing:
        assert writing.previous
        old, current = StoredModel(writing.previous), Store(snapshot)
        result: dict[str, Any] = {"model": target.url, "action": "none", "drift": old.facts.drift}
        if old.facts.trained_on == current.facts.version and not refresh:
            return cast(UpdateResult, old.facts.described() | result)
        reads = [snapshot.folder]
        with open_runtime(reads=reads, writes=target, resumable=True, **resources) as runtime:
            data = Training(current, runtime, Options.split(old.facts.options)[0], resumable=True)
            reason = "that was asked for" if refresh else _reason_to_refit(old.facts, data)
            result["drift"] = None
            if not reason:
                facts = _update_in_place(old, replace(data, runtime=runtime.local()), writing)
                result |= {"drift": facts.drift, "growth": facts.growth}
                if not (reason := _drift_too_far(facts)):
                    return cast(
                        UpdateResult, facts.described() | result | {"action": "incremental"}
                    )
            log.info(f"Refitting, because {reason}.")
            fitted, retuned = _refit(old.facts, data)
            lost_users = old.facts.trained_on.token not in current.facts.lineage
            result |= {"action": "refit", "reason": reason, "retuned": retuned}
            return cast(
                UpdateResult, {**publish(fitted, writing, target, purge=lost_users), **result}
            )


def _reason_to_refit(old: ModelFacts, data: Training) -> str | None:
    store = data.store.facts
    if old.trained_on.token not in store.lineage:
        return "the store has lost pairs, changed values, grown by half or been replaced"
    if "moments" not in old.parts or "votes" in old.parts:
        return "only LoCo without friend votes or a half-life is updated in place"
    if old.sources != store.sources:
        return "the store has a new source of pages"
    if old.min_rating != data.min_rating or (old.tuned_on is None and store.signed):
        return "other purchases now count as wanted"
    return None


def _drift_too_far(facts: ModelFacts) -> str | None:
    if facts.drift <= MOST_DRIFT and facts.growth <= MOST_GROWTH:
        return None
    return f"the likes have grown by {facts.growth:.1%} and drifted by {facts.drift:.1%}"


def _refit(old: ModelFacts, data: Training) -> tuple[Fitted, bool]:
    """A new fit, and whether it was tuned afresh."""
    method = method_named(old.method, data)
    growth = method(data).data.warm.sum() / (old.tuned_on or np.nan)
    if not 1 / OUTGROWN < growth < OUTGROWN or old.sources != data.store.facts.sources:
        fitted = train(method, data)
        return fitted, fitted.validation is not None
    # A rank that the data once overruled is asked for again.
    asked = {k: v for k, v in data.options.given.items() if k == "rank" and isinstance(v, int)}
    fitted = train(method, data, old.settings | asked)
    return replace(fitted, validation=old.validation, tuned_on=old.tuned_on or 0), False


def _update_in_place(old: StoredModel, data: Training, writing: Transaction) -> ModelFacts:
    """Publish the new sums, unless the data has drifted too far. Returns the new facts."""
    facts, store = old.facts, data.store.facts
    assert facts.singular_values and facts.training_likes and facts.captured_energy
    rank = len(facts.singular_values)
    needs = Needs(store.items, rank, held=scorer_bytes(old) + 8 * store.items * rank)
    needs = with_terms(needs, data, facts.settings.get("purchase_rank", 0))
    plan = make_plan(needs, data.runtime, "Updating this model")
    data = replace(data, runtime=replace(data.runtime, threads=plan.threads))
    model, space = load_model(old, moments=True), Workspace(data.runtime, plan)
    assert model.factors and model.moments and facts.weighting
    factors, plain = model.factors, replace(model.factors, added=None, added_rows=None)
    step = Increment(plain, model.moments, facts.weighting, store.items)
    del model
    step.add_changes(data, facts.trained_on.revision)

    growth = step.likes / facts.training_likes
    facts = msgspec.structs.replace(
        facts,
        users=facts.users + step.users,
        likes=store.likes,
        items=store.items,
        purchases=store.purchases,
        readings=store.readings,
        trained_on=store.version,
        changed_users=len(step.changed),
        growth=facts.growth + max(growth, step.users / facts.users),
        drift=facts.drift + growth * step.novelty(facts.captured_energy),
    )
    if not _drift_too_far(facts):
        buyers = data.purchases.by_column.counts().astype(np.float32)
        sums = Sums(space, step.moments, np.array(facts.singular_values), buyers)
        items, bias = equation_18(sums, Regression.of(facts.settings)).item_side()
        fresh = replace(popular_model(data.store, buyers, facts.users), bias=bias)
        fresh = replace(fresh, factors=replace(factors, items=items), moments=step.moments)
        fresh = add_terms(fresh, data, space, facts.settings)
        assert fresh.factors and fresh.factors.items is not None
        parts = save_parts(replace(fresh, factors=None), writing, data.runtime)
        facts = msgspec.structs.replace(facts, parts=facts.parts | parts)
        writing.write("factors/items", dense(fresh.factors.items))
        if factors.added_rows is not None:
            # What was predicted for a friend is free of their purchases only as those then stood.
            stale = np.isin(factors.added_rows, step.changed)
            writing.write("factors/added_rows", np.where(stale, np.int32(-1), factors.added_rows))
        writing.copy(data.store.stored_ids("items").arrays("items"), data.runtime)
        writing.carry_over(
            [
                name
                for name in old.snapshot.arrays()
                if name not in writing.arrays and not name.startswith(_REBUILT)
            ]
        )
        writing.commit(msgspec.to_builtins(facts))
    return facts
