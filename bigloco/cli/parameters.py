"""Options that several commands share, each defined once."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: click.Command) -> click.Command:
        for decorator in decorators:
            decorator(command)
        return command

    return apply


store = click.option("--store", required=True, metavar="PATH", help="The store, such as data.zarr.")


model = click.option(
    "--model", required=True, metavar="PATH", help="The model, such as data.model.zarr."
)


raw_ids = click.option(
    "--raw-ids", is_flag=True, help="In CSV and TSV, do not guard ids that a spreadsheet would run."
)


resources = together(
    click.option(
        "--memory",
        metavar="SIZE",
        help="Peak resident memory, such as 4GB. [default: 80% of what is free]",
    ),
    click.option("--threads", type=int, help="[default: all cores]"),
    click.option(
        "--scheduler", metavar="ADDRESS", help="A dask scheduler, such as tcp://host:8786."
    ),
    click.option(
        "--scratch", metavar="FOLDER", help="Where temporary files go. [default: beside the output]"
    ),
)


output = together(
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    click.option("--quiet", is_flag=True, help="Log warnings only."),
)
