"""`ingest`: build a store, add to it, or remove users from it."""

import secrets
from typing import Any, Unpack

import msgspec
import numpy as np

from bigloco.errors import InputError, StorageError
from bigloco.ingestion.building import Merged, final_order, stored_entries
from bigloco.ingestion.collecting import Collection
from bigloco.ingestion.pairs import inverse, page_sources
from bigloco.runtime import budget
from bigloco.runtime.executor import Resources, open_runtime
from bigloco.runtime.location import PathLike, locate
from bigloco.runtime.progress import log
from bigloco.store.facts import StoreFacts
from bigloco.store.ids import Ids
from bigloco.store.matrix import NO_TIME, Matrix
from bigloco.store.snapshot import read_snapshot
from bigloco.store.store import RELATIONS, Relation, Store
from bigloco.store.transaction import Transaction, transaction
from bigloco.tables import schema
from bigloco.tables.reader import open_reader
from bigloco.tables.source import sources_of

_GROWTH_BEFORE_REORDERING = 1.5


def ingest(
    store: PathLike,
    pages: Any = None,
    items: Any = None,
    *,
    friends: Any = None,
    ratings: Any = None,
    append: bool = False,
    overwrite: bool = False,
    forget: Any = None,
    min_likes: int = 1,
    mutual_friends: bool = False,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> dict[str, Any]:
    """Stream tables into a store, and return its counts and what was read from each table.

    Each table is a path, a data frame, a matrix or a `Source`; `pages` may be a list, with one id
    space for each. Runs on this machine. Only the distinct ids must fit in `memory`, at about
    64 bytes plus twice its length for each.
    """
    target, extends = locate(store), append or forget is not None
    if all(table is None for table in (pages, items, friends, ratings, forget)):
        raise InputError("Nothing to ingest. Give --pages, --friends, --items or --ratings.")
    if extends and overwrite:
        raise InputError("--overwrite starts afresh, so it cannot go with --append or --forget.")
    if mutual_friends and friends is None:
        raise InputError("--mutual-friends needs --friends.")
    if extends:
        read_snapshot(store, "store")
    resources["scheduler"] = None
    with transaction(target, "store") as writing:
        if writing.previous and not (extends or overwrite):
            raise StorageError(
                f"The store {target} exists. Pass --overwrite to replace it, or --append to "
                "add to it."
            )
        old = Store(writing.previous) if extends and writing.previous else None
        with (
            open_runtime(writes=target, **resources) as runtime,
            open_reader(skip_bad_rows) as reader,
        ):
            found = Collection(runtime, reader, old)
            if old:
                found.keep_old_pairs(forget)
            for source, kind, space in page_sources(pages, friends, found.sources, may_add=True):
                found.read_pages(source, kind, space, mutual_friends and kind is schema.FRIENDS)
            for data, kind in ((items, schema.ITEMS), (ratings, schema.RATINGS)):
                for source in sources_of(data):
                    found.read_items(source, kind)
            found.room.check()
            if old and found.is_retry():
                log.warning(
                    "The store's last ingest read these very tables, so their values are "
                    "not added twice."
                )
                if min_likes == 1:
                    return {
                        "store": target.url,
                        **msgspec.to_builtins(old.facts),
                        "inputs": reader.summaries,
                    }
                found = Collection(runtime, reader, old)
                found.keep_old_pairs(None)
                found.fingerprint = old.facts.last_input
            facts, changes = _build(found, writing, min_likes, needs_overlap=forget is None)
        writing.commit(facts, purge=forget is not None)
    return {"store": target.url, **facts, **changes, "inputs": reader.summaries}


def _build(
    found: Collection, writing: Transaction, min_likes: int, needs_overlap: bool
) -> tuple[dict[str, Any], dict[str, int]]:
    """Write every array. Returns the store's facts, and what was left out."""
    for ids in found.ids.values():
        ids.drop_index()
    budget.release_freed_memory()
    ordered_at = found.old.facts.ordered_at if found.old else 0
    users = found.ids["users"]
    staying = np.ones(len(users), bool)
    staying[found.forgotten] = False
    orders = {"users": final_order(users, found.settled["users"], staying)}
    relations: dict[str, Relation] = {}
    changes = {"forgotten_users": len(found.forgotten), "pruned_pages": 0, "pruned_likes": 0}
    for thing, fewest in (("page", max(min_likes, 1)), ("item", 1)):
        ids = found.ids[f"{thing}s"]
        merged = [
            Merged.of(name, pairs, len(users), orders["users"], len(ids))
            for name, pairs in found.pairs.items()
            if RELATIONS[name][1] == thing and pairs.size
        ]
        counts = merged[0].column_counts if merged else np.zeros(len(ids), np.int64)
        # Appended pages go last, which lets models catch up but slowly undoes the order by
        # popularity.
        if thing == "page" and counts.sum() > ordered_at * _GROWTH_BEFORE_REORDERING:
            found.settled["pages"], ordered_at = 0, int(counts.sum())
        order = orders[f"{thing}s"] = final_order(
            ids, found.settled[f"{thing}s"], counts >= fewest, counts
        )
        if fewest > 1:
            if not len(order):
                raise InputError(f"No page has {fewest} likes. Lower --min-likes.")
            changes.update(
                pruned_pages=len(ids) - len(order), pruned_likes=int(counts[counts < fewest].sum())
            )
        for matrix in merged:
            relations[matrix.name] = matrix.write(
                writing, len(orders["users"]), order, inverse(order, len(ids))
            )
        del merged, counts
        budget.release_freed_memory()
    for kind, order in orders.items():
        writing.write_ids(kind, found.ids[kind].take(order))

    facts: dict[str, Any] = {kind: len(order) for kind, order in orders.items()}
    facts |= {
        name: relations[name].by_user.entries if name in relations else 0 for name in RELATIONS
    }
    facts |= _overlap(relations, users, orders["users"], needs_overlap)
    facts |= {
        "sources": found.sources,
        "valued": [name for name, relation in relations.items() if relation.by_user.valued],
        "timed": [name for name, relation in relations.items() if _all_timed(relation.by_user)],
        "revision": found.revision,
        "lineage": _lineage(found, orders, relations),
        "ordered_at": ordered_at,
        "last_input": found.fingerprint,
    }
    return msgspec.to_builtins(StoreFacts(**facts)), changes


def _all_timed(matrix: Matrix) -> bool:
    times = matrix.fields.get("time")
    return times is not None and all(
        times.read(start, min(start + times.chunk_rows, len(times))).min() > NO_TIME
        for start in range(0, len(times), times.chunk_rows)
    )


def _lineage(
    found: Collection, orders: dict[str, np.ndarray], relations: dict[str, Relation]
) -> list[str]:
    """A token for this revision, after those of the earlier ones to which it only adds pairs."""
    old, token = found.old, secrets.token_hex(8)
    if not old or any(
        (orders[kind] < n).sum() != getattr(old.facts, kind) for kind, n in found.settled.items()
    ):
        return [token]
    for name, relation in relations.items():
        if relation.by_user.valued and old.has(name):
            before, after = (
                _value_sum(one.by_user, found.revision) for one in (old.relation(name), relation)
            )
            if not np.isclose(before, after, rtol=1e-12, atol=0):
                return [token]
    return [*old.facts.lineage, token]


def _value_sum(matrix: Matrix, revision: int) -> float:
    """The sum of the values that came before `revision`."""
    total = 0.0
    for batch in stored_entries(matrix):
        values = batch.get("data", np.ones(len(batch["row"])))
        total += values.sum(dtype=np.float64, where=batch.get("revision", 0) < revision)
    return total


def _overlap(
    relations: dict[str, Relation], users: Ids, order: np.ndarray, required: bool
) -> dict[str, int]:
    likers, buyers = (
        relations[name].by_user.counts() > 0 if name in relations else np.zeros(len(order), bool)
        for name in ("likes", "purchases")
    )
    both = int((likers & buyers).sum())
    if required and likers.any() and buyers.any() and not both:
        left, right = (users.names(np.sort(order[mask])[:3]) for mask in (likers, buyers))
        raise InputError(
            f"No user has both likes and purchases, so nothing could be learned. Users with likes: "
            f"{left}. Users with purchases: {right}. Check that both tables use the same ids, and "
            "that the user column is the right one (--pages-columns, --items-columns)."
        )
    return {
        "warm_users": int(buyers.sum()),
        "cold_users": int((~buyers).sum()),
        "users_with_both": both,
    }
