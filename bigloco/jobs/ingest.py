"""`ingest`: build a store, add to it, or take pairs and users out of it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypedDict, Unpack, cast

import msgspec

from bigloco.errors import InputError, StorageError
from bigloco.ingestion.batches import digest_of, repeated_tables
from bigloco.ingestion.building import Builder
from bigloco.ingestion.forgetting import read_leaving
from bigloco.ingestion.runs import Run, read_runs, runs_by_table
from bigloco.ingestion.summary import check_overlap, facts_of
from bigloco.ingestion.workers import Workers
from bigloco.runtime.executor import Resources, open_runtime
from bigloco.runtime.location import PathLike, locate
from bigloco.runtime.progress import log
from bigloco.runtime.timing import Timing
from bigloco.store.snapshot import read_snapshot
from bigloco.store.store import Store
from bigloco.store.transaction import transaction
from bigloco.tables.likes import Inputs, open_features, open_likes, open_purchases
from bigloco.tables.outputs import check_place
from bigloco.tables.reader import Reader, open_reader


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
    #: The tables that were skipped, because the store has had them before.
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
    nor the ids need fit in `memory`: only the pairs of any one id must, at 80 to 300 bytes each.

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
    likes = {"pages": pages, "friends": friends, "profiles": profiles}
    adding = [*likes.values(), items, ratings, item_features, item_profiles]
    removing = [remove_pages, remove_items, forget]
    target, removes = locate(store), any(table is not None for table in removing)
    if not removes and all(table is None for table in adding):
        raise InputError(
            "Nothing to ingest. Give --pages, --profiles, --friends, --items or --ratings."
        )
    _check_options(append or removes, overwrite, batch, min_likes)
    if mutual_friends and friends is None and remove_pages is None:
        raise InputError("--mutual-friends needs --friends.")
    check_place("--skip-bad-rows", skip_bad_rows, store, *adding, *removing)
    if append or removes:
        read_snapshot(store, "store")
    with transaction(target, "store") as writing:
        if writing.previous and not (append or removes or overwrite):
            raise StorageError(
                f"The store {target} exists. Pass --overwrite to replace it, or --append to "
                "add to it."
            )
        old = Store(writing.previous) if writing.previous and not overwrite else None
        facts, batches = (old.facts, dict(old.facts.batches)) if old else (None, {})
        with (
            open_runtime(writes=target, **resources) as runtime,
            open_reader(skip_bad_rows) as reader,
        ):
            workers = Workers.of(runtime)
            reader.reserve = workers.require
            inputs = _open(reader, old, likes, mutual_friends, *adding[3:])
            sources, readings = inputs[0].sources, inputs[-1].readings
            removals = _open_removals(reader, inputs, remove_pages, remove_items, mutual_friends)
            runs = read_runs(workers, inputs, removals)
            _check_tables(runs, [] if old else inputs)
            if old and old.facts.sources:
                _announce_sources(old.facts.sources, sources)
            repeated = repeated_tables(runs, batch, batches)
            for table in repeated:
                log.warning(
                    f"The store has had the rows of {table.label} before, so they are skipped. "
                    "If they are new events, pass --batch with a new name."
                )
            runs = [run for run in runs if run.table not in repeated]
            leaving = read_leaving(reader, forget, sources, workers.exchange)
            builder = Builder(workers, old, runs, leaving, min_likes)
            users, pages_now = builder.numberings["users"], builder.numberings["pages"]
            if (strangers := users.strangers)[0]:
                log.warning(
                    f"{strangers[0]:,} users in --forget are not in the store, such as "
                    f"{strangers[1]}."
                )
            built = None
            if not old or runs or min_likes > 1 or len(users.forgotten) + len(pages_now.forgotten):
                built = builder.build(writing)
                facts = facts_of(built, facts, sources, readings, batches)
                if not removes and not (old and old.facts.likes and old.facts.purchases):
                    check_overlap(built, facts)
        if built:
            writing.commit(msgspec.to_builtins(facts), purge=forget is not None)
        elif forget is not None:
            # An earlier run may have been killed between publishing and deleting.
            writing.purge()
    done = {
        "forgotten_users": len(users.forgotten),
        "pruned_pages": built.pruned_pages if built else 0,
        "pruned_likes": built.pruned_likes if built else 0,
        "repeated_tables": [table.label for table in repeated],
        "inputs": reader.summaries,
    }
    return cast(IngestResult, {"store": target.url, **msgspec.to_builtins(facts), **done})


def _check_options(extends: bool, overwrite: bool, batch: str | None, min_likes: int) -> None:
    if extends and overwrite:
        raise InputError(
            "--overwrite starts afresh, so it cannot go with --append, --forget, --remove-pages "
            "or --remove-items."
        )
    # An unset shell variable would give every night the same name.
    if batch is not None and not (isinstance(batch, str) and batch.strip()):
        raise InputError(f"--batch needs a name, such as 2024-06-30, not {batch!r}.")
    if not min_likes >= 1:
        raise InputError(f"--min-likes must be at least 1, not {min_likes}.")


def _open(
    reader: Reader,
    old: Store | None,
    likes: dict[str, Any],
    mutual_friends: bool,
    items: Any,
    ratings: Any,
    features: Any,
    profiles: Any,
) -> list[Inputs]:
    """The tables of likes, of purchases and of features, read as the store's earlier ones were."""
    liked = open_likes(
        reader,
        **likes,
        sources=old.facts.sources if old else (),
        readings=old.facts.readings if old else None,
        may_add=True,
        mutual_friends=mutual_friends,
    )
    bought = open_purchases(reader, items=items, ratings=ratings, readings=liked.readings)
    described = open_features(
        reader, features=features, profiles=profiles, readings=bought.readings
    )
    return [liked, bought, described]


def _open_removals(
    reader: Reader, inputs: list[Inputs], pages: Any, items: Any, mutual_friends: bool
) -> list[Inputs]:
    sources, readings, found = inputs[0].sources, inputs[-1].readings, []
    if pages is not None:
        if not sources:
            raise InputError("The store has no likes for --remove-pages to take out.")
        likes = partial(open_likes, reader, sources=sources, readings=readings, removing=True)
        found.append(likes(pages=pages, mutual_friends=mutual_friends))
    if items is not None:
        found.append(open_purchases(reader, items=items, readings=readings, removing=True))
    return found


def _check_tables(runs: list[Run], must_have_rows: Sequence[Inputs]) -> None:
    tables = runs_by_table(runs)
    filled = {table.place for table in tables}
    for number, inputs in enumerate(must_have_rows):
        for table, label in enumerate(inputs.labels):
            if (number, table) not in filled:
                raise InputError(f"{label} holds no rows of data, so there is nothing to ingest.")
    seen: dict[tuple[str, int], str] = {}
    for table, some in tables.items():
        same = (table.label, digest_of(some, pairs_only=True))
        if table.is_file and not table.removing:
            kinds = {seen.setdefault(same, table.kind), table.kind}
            if "pages" in kinds and kinds & {"items", "ratings"}:
                raise InputError(
                    f"{table.label} is given both as likes and as purchases, so a model would "
                    "only learn that each item predicts itself. Give it as purchases alone: "
                    "they inform the lists of the users who made them."
                )


def _announce_sources(known: list[str], sources: list[str]) -> None:
    for name in sources[len(known) :]:
        log.warning(
            f"{name!r} is a new source, with ids of its own. To add to an old one instead, "
            f"write --pages {known[0]}=FILE."
        )
