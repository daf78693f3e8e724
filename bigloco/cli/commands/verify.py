"""`bigloco verify`."""

from collections.abc import Iterator

import click

from bigloco.cli import parameters
from bigloco.cli.command import define
from bigloco.cli.text import Result, cell


def _show(result: Result) -> Iterator[str]:
    yield f"All {result['chunks']:,} chunks of {cell(result['path'])} are intact."


command = define(
    "verify",
    "Read and check every chunk of a store or model.",
    _show,
    {
        "Options": [click.argument("path")],
        "Machine": [parameters.resources],
    },
)
