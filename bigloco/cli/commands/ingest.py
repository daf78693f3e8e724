"""`bigloco ingest`."""

from collections.abc import Iterator

import click

from bigloco.cli import parameters, tables
from bigloco.cli.command import define
from bigloco.cli.tables import describe_inputs, table
from bigloco.cli.text import Result, cell, counted


def describe_store(result: Result) -> Iterator[str]:
    yield (
        counted(result, "users", "pages", "likes", "items", "purchases", "ratings", "features")
        or "It is empty."
    )
    yield (
        f"{result['users_with_both']:,} users have both likes and purchases; "
        f"{result['cold_users']:,} are cold."
    )
    if len(result["sources"]) > 1:
        yield "Sources of pages: " + ", ".join(map(cell, result["sources"]))


def _show(result: Result) -> Iterator[str]:
    yield from describe_inputs(result)
    if dropped := counted(result, "forgotten_users", "pruned_pages", "pruned_likes"):
        yield f"Left out: {dropped}."
    for label in result["repeated_tables"]:
        yield f"Skipped, as the store has had it before: {cell(label)}"
    yield f"Store {cell(result['store'])}"
    yield from describe_store(result)


command = define(
    "ingest",
    "Read tables into a store.\n\nA table is delimited text, Parquet, JSON Lines or a "
    "matrix; a folder or glob of them; or - for standard input.",
    _show,
    {
        "Main options": [
            parameters.store,
            tables.likes,
            tables.profiles,
            table("items", "Purchases, as (user, item) rows.", roles="user, item, value, time"),
            table(
                "ratings",
                "Ratings, as (user, item, rating) rows.",
                roles="user, item, rating, time",
            ),
            click.option("--append", is_flag=True, help="Add to the store."),
        ],
        "Describing items": [tables.item_metadata],
        "Changing a store": [
            click.option("--overwrite", is_flag=True, help="Replace the store."),
            click.option(
                "--batch",
                metavar="NAME",
                help="Name these tables, so that the same rows under a new name count again.",
            ),
            table(
                "remove-pages",
                "Likes to take out, as (user, page) rows.",
                many=True,
                roles="user, page",
            ),
            table(
                "remove-items", "Purchases to take out, as (user, item) rows.", roles="user, item"
            ),
            table("forget", "Users to remove from the store for good.", roles="user"),
            click.option(
                "--min-likes",
                type=click.IntRange(1),
                default=1,
                help="Drop pages with fewer likes.",
            ),
            click.option(
                "--mutual-friends",
                is_flag=True,
                help="Each friendship is listed once, and holds both ways.",
            ),
        ],
        "Reading tables": [tables.reading],
        "Machine": [parameters.resources],
    },
)
