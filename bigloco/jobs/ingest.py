"""`ingest`: build a store, add to it, or take pairs and users out of it."""

from typing import Any, TypedDict, Unpack, cast

import msgspec

from bigloco.errors import InputError, StorageError
from bigloco.ingestion.building import Builder, Built
from bigloco.ingestion.forgetting import Leaving
from bigloco.ingestion.intake import Tables
from bigloco.ingestion.summary import check_overlap, facts_of
from bigloco.ingestion.workers import Workers
from bigloco.runtime.executor import Resources, open_runtime
from bigloco.runtime.location import PathLike, locate
from bigloco.runtime.timing import Timing
from bigloco.store.snapshot import read_snapshot
from bigloco.store.store import Store
from bigloco.store.transaction import transaction
from bigloco.tables.outputs import check_place
from bigloco.tables.reader import open_reader


class IngestResult(TypedDict):
    """The store as it now stands, as `StoreFacts` describes it, and what this command did."""

    store: str
    users: int
    pages: int
    items: int
    features: int
    likes: int
    purchases: int
    ratings: int
    item_features: int
    warm_users: int
    cold_users: int
    users_with_both: int
    sources: list[str]
    readings: dict[str, dict[str, Any]]
    valued: list[str]
    timed: list[str]
    signed: list[str] | None
    revision: int
    lineage: list[str]
    ordered_at: int
    batches: dict[str, str]
    #: The stored users that `forget` removed.
    forgotten_users: int
    #: What `min_likes` left out.
    pruned_pages: int
    pruned_likes: int
    #: The tables and files that were skipped, because the store has had them before.
    repeated_tables: list[str]
    #: For each table, its rows and how it was read.
    inputs: list[dict[str, Any]]
    timing: Timing


def ingest(
    store: PathLike,
    pages: Any = None,
    items: Any = None,
    *,
    friends: Any = None,
    profiles: Any = None,
    ratings: Any = None,
    item_features: Any = None,
    item_profiles: Any = None,
    append: bool = False,
    overwrite: bool = False,
    batch: str | None = None,
    remove_pages: Any = None,
    remove_items: Any = None,
    forget: Any = None,
    min_likes: int = 1,
    mutual_friends: bool = False,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> IngestResult:
    """Stream tables into a store, which changes in one step or not at all.

    Each table is a path, a data frame, a matrix or a `Source`, or a list of them. Neither the pairs
    nor the ids need fit in `memory`: only the pairs of any one id must, at 50 to 270 bytes each.

    Args:
        store: The store's path or URL.
        pages: Likes, as (user, page) rows. Each table is a source with ids of its own.
        items: Purchases, as (user, item) rows.
        friends: Links between users, as (user, friend) rows.
        profiles: A row for each user, whose cells become pages. It replaces any earlier row.
        ratings: (user, item, rating) rows. A rating is also a purchase.
        item_features: (item, feature) rows.
        item_profiles: A row for each item, whose cells become features.
        append: Add to the store. A table that it has had before is skipped.
        overwrite: Replace the store.
        batch: A name for these tables. They are then skipped only if they came under this name.
        remove_pages: (user, page) pairs to take out, after any tables are added.
        remove_items: (user, item) pairs to take out, with their ratings.
        forget: Users to remove for good, as a table or a list of ids.
        min_likes: Drop the pages that have fewer likes.
        mutual_friends: Each friendship is listed once, and holds both ways.
        skip_bad_rows: A JSON Lines file for rows that cannot be read, which otherwise stop the job.
        resources: `memory`, `threads`, `scheduler` and `scratch`.
    """
    tables = Tables(
        pages=pages,
        friends=friends,
        profiles=profiles,
        items=items,
        ratings=ratings,
        item_features=item_features,
        item_profiles=item_profiles,
        remove_pages=remove_pages,
        remove_items=remove_items,
        mutual_friends=mutual_friends,
        batch=batch,
    )
    target = locate(store)
    removes = any(table is not None for table in (remove_pages, remove_items, forget))
    _check_options(tables, removes, append or removes, overwrite, min_likes)
    check_place("--skip-bad-rows", skip_bad_rows, store, forget, *tables.given)
    if append or removes:
        read_snapshot(store, "store")
    reads = tables.files() if resources.get("scheduler") is not None else []
    with transaction(target, "store") as writing:
        if writing.previous and not (append or removes or overwrite):
            raise StorageError(
                f"The store {target} exists. Pass --overwrite to replace it, or --append to "
                "add to it."
            )
        old = Store(writing.previous) if writing.previous and not overwrite else None
        facts, built = old.facts if old else None, Built()
        with open_runtime(reads=reads, writes=target, **resources) as runtime:
            with open_reader(skip_bad_rows) as reader:
                workers = Workers.of(runtime)
                reader.reserve = workers.require
                intake = tables.read(reader, workers, facts)
                leaving = Leaving(reader, forget, intake.sources, workers.exchange)
                builder = Builder(workers, old, intake.runs, leaving.lists, min_likes)
                leaving.check(builder.numberings["users"])
                if builder.has_work:
                    had_both = bool(facts and facts.likes and facts.purchases)
                    built = builder.build(writing)
                    facts = facts_of(built, facts, intake)
                    if not (removes or had_both):
                        check_overlap(built, facts)
            if builder.has_work:
                writing.commit(msgspec.to_builtins(facts), purge=forget is not None)
            elif forget is not None:
                # An earlier run may have been killed between publishing and deleting.
                writing.purge()
            done = {
                "forgotten_users": len(builder.numberings["users"].forgotten),
                "pruned_pages": built.pruned_pages,
                "pruned_likes": built.pruned_likes,
                "repeated_tables": intake.repeated,
                "inputs": reader.summaries,
                "timing": runtime.timing(),
            }
    return cast(IngestResult, {"store": target.url, **msgspec.to_builtins(facts), **done})


def _check_options(
    tables: Tables, removes: bool, extends: bool, overwrite: bool, min_likes: int
) -> None:
    if not (tables.given or removes):
        raise InputError(
            "Nothing to ingest. Give --pages, --profiles, --friends, --items or --ratings."
        )
    if tables.mutual_friends and tables.friends is None and tables.remove_pages is None:
        raise InputError("--mutual-friends needs --friends.")
    if extends and overwrite:
        raise InputError(
            "--overwrite starts afresh, so it cannot go with --append, --forget, --remove-pages "
            "or --remove-items."
        )
    # An unset shell variable would give every night the same name.
    if (batch := tables.batch) is not None and not (isinstance(batch, str) and batch.strip()):
        raise InputError(f"--batch needs a name, such as 2024-06-30, not {batch!r}.")
    if not min_likes >= 1:
        raise InputError(f"--min-likes must be at least 1, not {min_likes}.")
