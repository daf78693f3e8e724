"""`update`: streaming LoCo.

With V fixed, equation 18 needs only the sums EᵀE and RᵀE over users. So each user who changed is
taken out of the sums as they were, and put back as they are. Once V no longer suits the data, the
model is fitted afresh with the settings that it has.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import msgspec
import numpy as np

from bigloco.jobs.fit import publish
from bigloco.kernels.block import ONES, Block
from bigloco.kernels.scoring import scatter_rows
from bigloco.model.model import Factors, Model, Moments
from bigloco.model.storage import load_model, save_parts
from bigloco.model.stored import StoredModel
from bigloco.options import FitOptions
from bigloco.runtime.executor import Resources, Runtime, open_runtime
from bigloco.runtime.location import PathLike
from bigloco.runtime.progress import log
from bigloco.scoring.scorer import STEP_VALUES, Embedder, dense, scorer_bytes
from bigloco.store.matrix import Matrix
from bigloco.store.snapshot import pinned, read_snapshot
from bigloco.store.store import Store
from bigloco.store.transaction import Transaction, transaction
from bigloco.training.data import Training
from bigloco.training.method import method_named, popularity_of
from bigloco.training.regression import (
    item_damping,
    penalties,
    pool_weights,
    ridge_mapping,
    scatter_tile,
    solve_tile,
    with_bias_share,
)
from bigloco.training.train import train
from bigloco.training.weights import buyer_weights_of

#: V is refreshed once it misses this share of the energy that a fresh one would capture, or once
#: the likes have grown by this share.
MOST_DRIFT, MOST_GROWTH = 0.01, 0.1


def update(
    model: PathLike, store: PathLike, *, refresh: bool = False, **resources: Unpack[Resources]
) -> dict[str, Any]:
    """Bring a model up to date with its store, and return a summary.

    "action" is "none", "incremental" or "refit". Only LoCo is updated incrementally, and only while
    the store has just gained pairs; anything else, or `refresh`, means a refit.
    """
    target = read_snapshot(model, "model").root
    with pinned(store, "store") as snapshot, transaction(target, "model") as writing:
        assert writing.previous
        old, data = StoredModel(writing.previous), Store(snapshot)
        if old.facts.trained_on == data.facts.version and not refresh:
            return {
                "model": target.url,
                **old.facts.described(),
                "action": "none",
                "drift": old.facts.drift,
            }
        with open_runtime(
            reads=[snapshot.folder], writes=target, resumable=True, **resources
        ) as runtime:
            reason, drift = _reason_to_refit(old, data, refresh), {"drift": None}
            if not reason:
                facts = _update_sums(old, data, runtime.local(), writing)
                if facts["drift"] <= MOST_DRIFT and facts["growth"] <= MOST_GROWTH:
                    return {"model": target.url, **facts, "action": "incremental"}
                drift = {name: facts[name] for name in ("drift", "growth")}
                reason = (
                    f"the likes have grown by {facts['growth']:.1%} and drifted by "
                    f"{facts['drift']:.1%}"
                )
            log.info(f"Refitting, because {reason}.")
            training = Training(data, runtime, FitOptions(**old.facts.options), resumable=True)
            fitted = train(method_named(old.facts.method, training), training, old.facts.settings)
            lost_users = old.facts.trained_on.token not in data.facts.lineage
            return (
                publish(fitted, training, writing, target, purge=lost_users)
                | drift
                | {"action": "refit", "reason": reason}
            )


def _reason_to_refit(old: StoredModel, store: Store, refresh: bool) -> str | None:
    if refresh:
        return "that was asked for"
    if old.facts.trained_on.token not in store.facts.lineage:
        return "the store has lost users, changed values, grown by half or been replaced"
    if "moments" not in old.facts.parts or "votes" in old.facts.parts:
        return "only LoCo without friend votes is updated in place"
    return None


@dataclass
class _Sums:
    factors: Factors
    moments: Moments
    weighting: str
    users: int = 0
    likes: int = 0
    #: Over the changed users as they are now: their likes, those of known pages, the energy of
    #: those, and how much of it V captures.
    seen: Any = (0.0, 0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        self._embed = Embedder(self.factors)

    def add(self, likes: Block, purchases: Block, sign: int) -> None:
        warm = np.flatnonzero(purchases.counts)
        for some in np.array_split(warm, 1 + len(warm) * len(self.moments.gram) // STEP_VALUES):
            self._add_warm(likes.take(some), purchases.take(some), sign)

    def _add_warm(self, likes: Block, purchases: Block, sign: int) -> None:
        moments, weighted = self.moments, self.factors.weighting.apply(likes)
        embeddings = self._embed(weighted)
        features = np.c_[embeddings, np.ones(likes.rows)]
        moments.gram[:] += sign * (features.T @ features)
        scale = (
            np.float32(sign)
            * buyer_weights_of(purchases, self.weighting, len(moments.totals))[:, None]
        )
        scatter_rows(purchases, embeddings * scale, moments.cross)
        scatter_rows(purchases, scale, moments.totals[:, None])
        self.users += sign * likes.rows
        self.likes += sign * len(likes.indices)
        if sign > 0:
            energies = (
                np.square(weighted.values).sum(dtype=float),
                np.square(embeddings).sum(dtype=float),
            )
            self.seen = np.add(self.seen, (len(likes.indices), len(weighted.indices), *energies))

    def novelty(self, usual: float) -> float:
        """How much less of the changed users V captures than of those that it was fitted on."""
        likes, known, energy, captured = self.seen
        return (
            float(np.clip(1 - known / likes * captured / (energy or 1) / usual, 0, 1))
            if likes
            else 0.0
        )


def _changes(matrices: list[Matrix], revision: int, start: int, stop: int) -> list[list[Block]]:
    """[likes, purchases] of users who changed after `revision`: as they are, and as they were."""
    read = [matrix.reader(start, stop) for matrix in matrices]
    fresh = [
        field("revision") > revision if "revision" in matrix.fields else np.zeros(indptr[-1], bool)
        for matrix, (indptr, field) in zip(matrices, read, strict=True)
    ]
    changed = np.zeros(stop - start, bool)
    for (indptr, _), mask in zip(read, fresh, strict=True):
        changed[np.searchsorted(indptr, np.flatnonzero(mask), "right") - 1] = True
    if not changed.any():
        return []
    rows, now, before = np.flatnonzero(changed), [], []
    for matrix, (indptr, field), mask in zip(matrices, read, fresh, strict=True):
        now.append(
            Block(indptr, field("indices"), field("data") if matrix.valued else ONES).take(rows)
        )
        before.append(now[-1].keep(~Block(indptr, mask).take(rows).indices))
    return [now, before]


def _update_sums(
    old: StoredModel, store: Store, runtime: Runtime, writing: Transaction
) -> dict[str, Any]:
    """Publish the new sums, unless the data has drifted too far. Returns the new facts."""
    facts, settings, items = old.facts.described(), old.facts.settings, store.facts.items
    runtime = runtime.narrowed(
        scorer_bytes(old) + 8 * items * facts["rank"], 0, "Updating this model"
    )
    model = load_model(old, moments=True)
    assert model.factors and model.moments
    more = items - len(model.order)
    cross = np.pad(dense(model.moments.cross), ((0, more), (0, 0)))
    totals = np.pad(model.moments.totals, (0, more))
    sums = _Sums(model.factors, Moments(model.moments.gram, cross, totals), facts["weighting"])
    del model

    purchases = store.relation("purchases")
    matrices, changed = [store.relation("likes").by_user, purchases.by_user], 0
    tasks = (
        partial(_changes, matrices, facts["trained_on"]["revision"], *span)
        for span in matrices[0].spans()
    )
    for versions in runtime.stream(tasks):
        for (likes, bought), sign in zip(versions, (1, -1), strict=False):
            sums.add(likes, bought, sign)
        changed += versions[0][0].rows if versions else 0

    growth = sums.likes / facts["training_likes"]
    facts = facts | {name: getattr(store.facts, name) for name in ("likes", "items", "purchases")}
    facts |= {
        "users": facts["users"] + sums.users,
        "changed_users": changed,
        "growth": facts.get("growth", 0.0) + growth,
        "drift": facts.get("drift", 0.0) + growth * sums.novelty(facts["captured_energy"]),
        "trained_on": msgspec.to_builtins(store.facts.version),
    }
    if facts["drift"] <= MOST_DRIFT and facts["growth"] <= MOST_GROWTH:
        buyers = purchases.by_column.counts()
        penalty = penalties(np.array(facts["singular_values"]), settings)
        weights = pool_weights(totals, buyers, facts["users"])
        share = settings["intercept"]
        whole = ridge_mapping(
            sums.moments.gram,
            penalty,
            bool(share),
            settings.get("pooling"),
            lambda: scatter_tile(0, cross, totals, weights)[0],
        )
        mapping = with_bias_share(whole, share).astype(np.float32)
        factors, bias = solve_tile(mapping, 0, cross, totals, item_damping(buyers, settings))
        fresh = Model(*popularity_of(store, buyers, facts["users"]), moments=sums.moments)
        save_parts(replace(fresh, bias=bias[:, 0] if share else None), writing, runtime)
        writing.write("factors/items", factors)
        writing.copy(store.stored_ids("items").arrays("items"), runtime)
        writing.carry_over([name for name in old.snapshot.arrays() if name not in writing.arrays])
        writing.commit(facts)
    return facts
