"""`bigloco audience`."""

from collections.abc import Iterator
from typing import Any

from bigloco.cli import parameters, scoring, tables
from bigloco.cli.command import define
from bigloco.cli.rows import describe_rows
from bigloco.cli.tables import table
from bigloco.cli.text import Result, amount


def _show(result: Result) -> Iterator[str]:
    note = f"the best of {amount(result['users'], 'user')} for {amount(result['items'], 'item')}"
    return describe_rows(result, "audiences", [note])


def _prepare(arguments: dict[str, Any]) -> None:
    scoring.keep_user_keywords(arguments)
    scoring.join_items(arguments)


command = define(
    "audience",
    "List the best users for some items, leaving out their buyers.",
    _show,
    {
        "Main options": [
            parameters.model,
            parameters.store,
            scoring.items,
            scoring.top(1000, "Users for each item."),
            scoring.out_file,
        ],
        "Choosing users": [
            scoring.users("[default: all]"),
            table("exclude", "Leave out these (user, item) pairs.", roles="user, item"),
        ],
        "Reading tables": [tables.reading],
        "Machine": [parameters.resources],
        "Output": [tables.item_names, parameters.raw_ids],
    },
    _prepare,
)
