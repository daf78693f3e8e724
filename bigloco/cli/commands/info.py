"""`bigloco info`."""

from collections.abc import Iterator

import click

from bigloco.cli.command import define
from bigloco.cli.commands.fit import describe_model
from bigloco.cli.commands.ingest import describe_store
from bigloco.cli.text import Result, cell, counted, size


def _show(result: Result) -> Iterator[str]:
    yield (
        f"{result['kind'].title()} {cell(result['path'])}, format version "
        f"{result['format_version']}, {size(result['bytes'])}"
    )
    if result["kind"] == "store":
        yield from describe_store(result)
    else:
        yield from describe_model(result)
        yield counted(result, "pages", "likes", "items", "purchases")


command = define(
    "info",
    "Describe a store or model.",
    _show,
    {"Options": [click.argument("path")]},
)
