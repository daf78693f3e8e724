"""`bigloco export`."""

from collections.abc import Iterator

import click

from bigloco.cli import parameters, scoring, tables
from bigloco.cli.command import define
from bigloco.cli.text import Result, cell, counted


def _show(result: Result) -> Iterator[str]:
    yield (
        f"{counted(result, 'items', 'pages', 'users')}, each with {result['dimensions']} "
        f"dimensions, in {cell(result['out'])}"
    )


command = define(
    "export",
    "Write item, page and user vectors as Parquet.",
    _show,
    {
        "Main options": [
            parameters.model,
            click.option(
                "--out",
                required=True,
                metavar="FOLDER",
                help="An earlier export there is replaced.",
            ),
            scoring.store("Write the vectors of a store's users."),
            tables.likes,
        ],
        "Choosing users": [scoring.user_tables, scoring.users("[default: all]")],
        "Reading tables": [tables.reading],
        "Machine": [parameters.resources],
    },
    scoring.keep_user_keywords,
)
