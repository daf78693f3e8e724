"""`recommend`: the top items for any number of users."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NotRequired, TypedDict, Unpack

import pyarrow as pa

from bigloco.configs.keywords import spelled_out
from bigloco.errors import InputError
from bigloco.runtime import budget, progress
from bigloco.runtime.executor import Resources, Runtime, one_ahead
from bigloco.runtime.location import PathLike
from bigloco.runtime.timing import Timing
from bigloco.scoring.groups import DEPTH
from bigloco.scoring.variety import check_variety
from bigloco.serving.gathering import gather_users
from bigloco.serving.items import JobItems, read_items
from bigloco.serving.job import Job
from bigloco.serving.output import Output, choose_output, tables_only
from bigloco.serving.parts import write_parts
from bigloco.serving.setup import ModelRecord, Setup, check_count, open_setup, record_of
from bigloco.serving.user_tables import UserTables
from bigloco.serving.users import UserSet

#: A task's output, and that of the tasks whose results wait to be written.
_OUTPUT_BYTES = 70 * budget.MB
#: The same for each place of a list, which matters once one list is a whole task.
_BYTES_PER_PLACE = 200


class RecommendResult(TypedDict):
    """What `recommend` did. Parts that an earlier run wrote are not in the counts of rows."""

    out: str | None
    model: ModelRecord
    #: Whether a model was fitted on something other than the store as it now is.
    model_is_outdated: bool
    users: int
    rows: int
    #: How many lists drew on what: "popularity", the method's name, "purchases", or both.
    users_by_source: dict[str, int]
    #: A store's users who were left out because only the cold ones were asked for.
    warm_users_left_out: int
    #: Likes and purchases that were dropped, since the model lacks their page or item.
    unknown_pages: int
    unknown_items: int
    guarded_ids: int
    inputs: list[dict[str, Any]]
    timing: Timing
    #: For a folder.
    parts: NotRequired[int]
    resumed_parts: NotRequired[int]
    #: Without `out`: `user, rank, item, score, source`, and `item_name` if names were given.
    recommendations: NotRequired[pa.Table]


@spelled_out(Resources)
def recommend(
    model: PathLike,
    pages: Any = None,
    *,
    store: PathLike | None = None,
    friends: Any = None,
    profiles: Any = None,
    items: Any = None,
    ratings: Any = None,
    top: int = 10,
    out: PathLike | None = None,
    users: Any = None,
    allow: Any = None,
    deny: Any = None,
    exclude: Any = None,
    groups: Any = None,
    most_per_group: int | None = None,
    variety: float = 0.0,
    warm_model: PathLike | None = None,
    item_names: Any = None,
    raw_ids: bool = False,
    overwrite: bool = False,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> RecommendResult:
    """List the best items for the users in some tables, or in a store.

    The model must fit in `memory`; the users' likes and purchases need not. A table is a path, a
    data frame, a dict of columns, a matrix or a `Source`.

    Args:
        model: The model's path.
        pages: Tables of (user, page), one for each of the model's sources.
        store: A store whose users to score, in place of `pages`, `friends` and `profiles`.
        friends: A table of (user, friend).
        profiles: A table with a row for each user and a column for each attribute.
        items: A table of (user, item) purchases. They inform a list and are never in it.
        ratings: The same as (user, item, rating). A low rating only keeps its item off the list.
        top: The length of each list.
        out: A .csv, .tsv, .parquet or .jsonl file, or a folder for resumable Parquet parts.
            Without it, the rows are returned, and must fit in `memory`.
        users: With `store`: "cold", "all", or a table or list of users. The default is "cold",
            or "all" with a warm model, `items` or `ratings`.
        allow: A table or list of the only items to recommend.
        deny: A table or list of items never to recommend.
        exclude: A table of (user, item) pairs never to recommend.
        groups: A table of (item, group). An item may be in several groups, or in none.
        most_per_group: The most items of one group on a list.
        variety: From 0 to 1: how far to favour the less popular items.
        warm_model: A model that serves the users whom it knows, in place of `model`.
        item_names: A table of (id, name), for a column `item_name`.
        raw_ids: In CSV and TSV, do not guard ids that a spreadsheet would run.
        overwrite: Replace a folder of parts from another job.
        skip_bad_rows: A file to set bad rows aside in, rather than stop at the first.
        resources: `memory`, `threads`, `scheduler` and `scratch`.
    """
    tables = UserTables(pages, friends, profiles, items, ratings, users, exclude)
    tables.check(store)
    check_count("--top", top)
    check_variety(variety)
    if (groups is None) != (most_per_group is None):
        raise InputError("--groups and --most-per-group go together. Give both, or neither.")
    if most_per_group is not None:
        check_count("--most-per-group", most_per_group)
    inputs = [*tables.files, groups, item_names, *tables_only(allow, deny)]
    output = choose_output(out, skip_bad_rows, inputs, raw_ids=raw_ids, may_be_folder=True)
    paths = [warm_model, model] if warm_model else [model]
    with open_setup(paths, store, output.target, skip_bad_rows, resources) as setup:
        if warm_model and not setup.models[0].facts.is_warm:
            raise InputError(
                "--warm-model takes a model of purchases, such as als or lfm, but "
                f"{warm_model} is {setup.models[0].facts.method}."
            )
        if store is not None and users is None:
            everyone = tables.has_purchases or any(one.facts.is_warm for one in setup.models)
            tables = replace(tables, users="all" if everyone else "cold")
        catalogue = read_items(setup, allow=allow, deny=deny, names=item_names, groups=groups)
        chosen = gather_users(setup, tables, catalogue.ids)
        runtime = _within_memory(setup, chosen, catalogue, top, variety > 0, output)
        job = Job.of(runtime, chosen, setup.models, catalogue, top, most_per_group, variety)
        del catalogue
        budget.release_freed_memory()
        by_default = setup.store is not None and users is None
        if not chosen.size:
            hint = " The store has no cold users; try --users all." * by_default
            progress.log.warning(f"There are no users to score.{hint}")
        if output.target and output.is_folder:
            counts = write_parts(job, output.target, runtime, overwrite)
        else:
            counts = _stream(job, runtime, output)
    only_cold = setup.store is not None and not tables.lists_users and tables.users == "cold"
    result: RecommendResult = {
        "out": output.url,
        "model": record_of(setup.model),
        "model_is_outdated": bool(setup.outdated),
        "users": chosen.size,
        "rows": counts["rows"],
        "users_by_source": {name: n for name in job.sources if (n := counts[f"by {name}"])},
        "warm_users_left_out": (len(chosen.ids[0]) - chosen.size) * only_cold,
        "unknown_pages": chosen.dropped_likes + counts["unknown_pages"],
        "unknown_items": counts["unknown_items"],
        "guarded_ids": output.guarded_ids,
        "inputs": setup.reader.summaries,
        "timing": runtime.timing(),
    }
    if output.is_folder:
        result["parts"], result["resumed_parts"] = counts["parts"], counts["resumed_parts"]
    elif output.target is None:
        result["recommendations"] = output.table
    return result


def _within_memory(
    setup: Setup, users: UserSet, items: JobItems, top: int, varied: bool, output: Output
) -> Runtime:
    top = min(top, sum(model.facts.items for model in setup.models))
    rows = users.size * min(top, int(items.eligible.sum()) or top)
    held: float = setup.scoring_bytes(varied) + items.nbytes
    held += output.held_bytes(rows, users.id_bytes + items.longest(top))
    each = _OUTPUT_BYTES + users.batch_bytes + _BYTES_PER_PLACE * top
    each += DEPTH * 10 * budget.MB * (items.groups is not None)
    return setup.allowance.settle(held, each, output.job_name("Scoring"))


def _stream(job: Job, runtime: Runtime, output: Output) -> Counter[str]:
    ranges = job.ranges()
    total: Counter[str] = Counter()
    with output.open(job.schema) as writer, progress.stage("Scoring", len(ranges)) as advance:

        def tables() -> Iterator[pa.Table]:
            for lists, counts in runtime.stream(
                (partial(job.score, *one) for one in ranges), "Scoring"
            ):
                yield from job.tables(lists)
                total.update(counts)
                advance(1)

        for table in one_ahead(tables()):
            writer.write(table)
    return total
