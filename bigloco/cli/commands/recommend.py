"""`bigloco recommend`."""

from collections.abc import Iterator

import click

from bigloco.cli import parameters, scoring, tables
from bigloco.cli.command import define
from bigloco.cli.rows import describe_rows, shares
from bigloco.cli.tables import table
from bigloco.cli.text import Result


def _show(result: Result) -> Iterator[str]:
    yield from describe_rows(result, "recommendations", shares(result["users_by_source"], "users"))
    if result["unknown_pages"]:
        yield f"{result['unknown_pages']:,} likes of unknown pages were dropped."
    if result["unknown_items"]:
        yield f"{result['unknown_items']:,} purchases of unknown items were dropped."
    if result["warm_users_left_out"]:
        yield (
            f"{result['warm_users_left_out']:,} users with purchases were left out; "
            "--users all scores them too."
        )
    if result.get("resumed_parts"):
        yield (
            f"{result['resumed_parts']:,} of {result['parts']:,} parts were done already, and "
            "are not counted above."
        )


command = define(
    "recommend",
    "List the top items for new users, or for a store's users.",
    _show,
    {
        "Main options": [
            parameters.model,
            scoring.store("Score a store's users, leaving out what they bought."),
            scoring.top(10, "Items for each user."),
            click.option(
                "--out",
                metavar="PATH",
                help="A .csv, .tsv, .parquet or .jsonl file, or a folder of Parquet parts.",
            ),
            tables.likes,
        ],
        "Choosing users": [
            scoring.user_tables,
            scoring.users("[default: cold; all with --items or a warm model]"),
            click.option(
                "--warm-model", metavar="PATH", help="A second model, for the users that it knows."
            ),
        ],
        "Choosing items": [
            table("allow", "Recommend only these items.", roles="item"),
            table("deny", "Never recommend these items.", roles="item"),
            table("exclude", "Never recommend these (user, item) pairs.", roles="user, item"),
            table("groups", "Categories, as (item, group) rows.", roles="item, group"),
            click.option(
                "--most-per-group",
                type=int,
                metavar="N",
                help="The most items of a group on a list.",
            ),
            click.option(
                "--variety",
                type=float,
                default=0.0,
                metavar="0..1",
                help="How far to favour the less popular items. [default: 0]",
            ),
        ],
        "Reading tables": [tables.reading],
        "Machine": [parameters.resources],
        "Output": [
            click.option(
                "--overwrite", is_flag=True, help="Replace a folder of parts from another job."
            ),
            tables.item_names,
            parameters.raw_ids,
        ],
    },
    scoring.keep_user_keywords,
)
