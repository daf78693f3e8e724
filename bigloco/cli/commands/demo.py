"""`bigloco demo`."""

from collections.abc import Iterator
from itertools import zip_longest

import click

from bigloco.cli import parameters
from bigloco.cli.command import define
from bigloco.cli.text import Result, aligned, counted


def _show(result: Result) -> Iterator[str]:
    yield "A synthetic bookshop: every reader, page and book here is made up."
    yield f"ingest     {counted(result, 'users', 'pages', 'likes', 'items', 'purchases')}"
    tried = result["validation"]
    yield (
        f"fit        rank {result['rank']}, penalty {result['penalty']:g}; mAP@100 "
        f"{tried['map']:.3f}, against {tried['popularity_map']:.3f} for popularity"
    )
    yield "recommend  for readers who have bought nothing yet:"
    for user in result["new_users"]:
        yield ""
        yield from aligned(
            [f"{user['user']} likes", "and is recommended"],
            zip_longest(user["likes"], user["recommendations"], fillvalue=""),
        )


command = define(
    "demo",
    "Run the main job on a small, synthetic bookshop.",
    _show,
    {
        "Options": [
            click.option(
                "--out", metavar="FOLDER", help="Keep the files, the store and the model here."
            )
        ],
        "Machine": [parameters.resources],
    },
)
