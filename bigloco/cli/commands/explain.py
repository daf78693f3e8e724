"""`bigloco explain`."""

from collections.abc import Iterator
from typing import Any

import click

from bigloco.cli import parameters, scoring, tables
from bigloco.cli.command import define
from bigloco.cli.tables import table
from bigloco.cli.text import Result, aligned, cell

_SHOWN = 15


def _show(result: Result) -> Iterator[str]:
    name = f" ({cell(result['item_name'])})" if result.get("item_name") else ""
    yield (
        f"User {cell(result['user'])}, item {cell(result['item'])}{name}: score "
        f"{result['score']:.4g} from {result['source']}"
    )
    rows = [
        [one["contribution"], one[kind], one.get("source", "purchases"), one.get("name", "")]
        for kind, listed in (("page", result["pages"]), ("item", result["purchases"]))
        for one in listed
    ]
    rows.sort(key=lambda row: -abs(row[0]))
    if result["others"]:
        rows.append([result["others_contribution"], f"{result['others']:,} others", "", ""])
    if result["baseline"]:
        rows.append([result["baseline"], "the item's own baseline", "", ""])
    width = 3 + any(row[3] for row in rows)
    headings = ["contribution", "page or item" if result["purchases"] else "page", "source", "name"]
    yield from aligned(headings[:width], (row[:width] for row in rows))
    if not result["additive"]:
        yield "This model is not linear: each figure is what the score loses without that page."
    if result["unknown"]:
        yield f"{result['unknown']:,} of the user's pages and items are unknown to the model."


def _prepare(arguments: dict[str, Any]) -> None:
    if arguments["top"] is None and not click.get_current_context().params["as_json"]:
        arguments["top"] = _SHOWN


command = define(
    "explain",
    "Show which pages and purchases drove an item's score.",
    _show,
    {
        "Main options": [
            parameters.model,
            click.option("--user", required=True, metavar="ID", help="Whose score to explain."),
            click.option("--item", metavar="ID", help="[default: the user's top item]"),
            scoring.store("A store that holds the user's likes and purchases."),
            tables.likes,
        ],
        "Other tables of the user": [scoring.user_tables],
        "Reading tables": [tables.reading],
        "Machine": [parameters.resources],
        "Output": [
            click.option(
                "--top",
                type=int,
                help=f"Contributions to list. [default: {_SHOWN}; all with --json]",
            ),
            table("page-names", "Names to show, as (id, name) rows.", many=True, roles="id, name"),
            tables.item_names,
        ],
    },
    _prepare,
)
