"""`bigloco similar`."""

from collections.abc import Iterator

from bigloco.cli import parameters, scoring, tables
from bigloco.cli.command import define
from bigloco.cli.rows import describe_rows
from bigloco.cli.tables import table
from bigloco.cli.text import Result, amount


def _show(result: Result) -> Iterator[str]:
    yield from describe_rows(result, "similar", [f"for {amount(result['items'], 'item')}"])
    if result["items_without_rows"]:
        yield f"{result['items_without_rows']:,} items have no similar one."


command = define(
    "similar",
    "List the nearest items to some items, or to every item.",
    _show,
    {
        "Main options": [
            parameters.model,
            scoring.items,
            scoring.top(10, "Similar items for each item."),
            scoring.out_file,
        ],
        "Choosing items": [
            table("allow", "List only these as similar.", roles="item"),
            table("deny", "Never list these as similar.", roles="item"),
        ],
        "Reading tables": [tables.reading],
        "Machine": [parameters.resources],
        "Output": [tables.item_names, parameters.raw_ids],
    },
    scoring.join_items,
)
