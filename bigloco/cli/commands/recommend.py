"""`bigloco recommend`."""

from collections.abc import Iterator
from typing import Any

import click

from bigloco.cli import parameters, tables
from bigloco.cli.command import define
from bigloco.cli.rows import describe_rows
from bigloco.cli.tables import table
from bigloco.cli.text import Result


def _show(result: Result) -> Iterator[str]:
    yield from describe_rows(result, "recommendations", result["users_by_source"], "users")
    if result["unknown_pages"]:
        yield f"{result['unknown_pages']:,} likes of unknown pages were dropped."
    if result.get("resumed_parts"):
        yield (
            f"{result['resumed_parts']:,} of {result['parts']:,} parts were done already, and "
            "are not counted above."
        )


def _prepare(arguments: dict[str, Any]) -> None:
    if arguments["users"] and arguments["users"][0].data in ("cold", "all"):
        arguments["users"] = arguments["users"][0].data


command = define(
    "recommend",
    "List the top items for new users, or for a store's users.",
    _show,
    {
        "Main options": [
            parameters.model,
            tables.likes,
            click.option(
                "--store",
                metavar="PATH",
                help="Score a store's users, leaving out what they bought.",
            ),
            click.option(
                "--top", type=int, default=10, show_default=True, help="Items for each user."
            ),
            click.option(
                "--out",
                metavar="PATH",
                help="A .csv, .tsv, .parquet or .jsonl file, or a folder of Parquet parts.",
            ),
        ],
        "Choosing users and items": [
            table(
                "users",
                "With --store: cold, all, or a table of users. "
                "[default: cold; all with a warm model]",
                roles="user",
            ),
            click.option(
                "--warm-model", metavar="PATH", help="A model for the users who have purchases."
            ),
            table("allow", "Recommend only these items.", roles="item"),
            table("deny", "Never recommend these items.", roles="item"),
            table("exclude", "Never recommend these (user, item) pairs.", roles="user, item"),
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
    _prepare,
)
