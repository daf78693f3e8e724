"""`bigloco explain`."""

from collections.abc import Iterator

import click

from bigloco.cli import parameters, tables
from bigloco.cli.command import define
from bigloco.cli.tables import table
from bigloco.cli.text import Result, aligned, cell

_MOST_PAGES = 15


def _show(result: Result) -> Iterator[str]:
    name = f" ({cell(result['item_name'])})" if result.get("item_name") else ""
    yield (
        f"User {cell(result['user'])}, item {cell(result['item'])}{name}: score "
        f"{result['score']:.4g} from {result['source']}"
    )
    pages = sorted(result["pages"], key=lambda page: -abs(page["contribution"]))
    rows = [
        [page["contribution"], page["page"], page["source"], page.get("name", "")]
        for page in pages[:_MOST_PAGES]
    ]
    if rest := pages[_MOST_PAGES:]:
        rows.append(
            [sum(page["contribution"] for page in rest), f"{len(rest):,} other pages", "", ""]
        )
    if result["baseline"]:
        rows.append([result["baseline"], "the same for every user", "", ""])
    width = 3 + any(row[3] for row in rows)
    yield from aligned(
        ["contribution", "page", "source", "name"][:width], (row[:width] for row in rows)
    )
    if not result["additive"]:
        yield "This model is not linear: each figure is what the score loses without that page."
    if result["unknown_pages"]:
        yield f"{len(result['unknown_pages']):,} of the user's pages are unknown to the model."


command = define(
    "explain",
    "Show which pages drove an item's score.",
    _show,
    {
        "Main options": [
            parameters.model,
            tables.likes,
            click.option("--user", required=True, metavar="ID"),
            click.option("--item", metavar="ID", help="[default: the user's top item]"),
        ],
        "Reading tables": [tables.reading],
        "Machine": [parameters.resources],
        "Output": [
            table("page-names", "Names to show, as (id, name) rows.", many=True, roles="id, name"),
            tables.item_names,
        ],
    },
)
