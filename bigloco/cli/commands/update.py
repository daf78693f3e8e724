"""`bigloco update`."""

from collections.abc import Iterator

import click

from bigloco.cli import parameters
from bigloco.cli.command import define
from bigloco.cli.text import Result


def _show(result: Result) -> Iterator[str]:
    if result["action"] == "incremental":
        yield (
            f"Updated for {result['changed_users']:,} changed users. Since the last full fit, "
            f"likes have grown by {result['growth']:.2%} and drifted by {result['drift']:.2%}."
        )
    else:
        yield (
            "The model is up to date."
            if result["action"] == "none"
            else f"Refitted, because {result['reason']}."
            + " It was tuned afresh." * result["retuned"]
        )


command = define(
    "update",
    "Bring a model up to date with its store.",
    _show,
    {
        "Options": [
            parameters.model,
            parameters.store,
            click.option("--refresh", is_flag=True, help="Refit even if the data has not drifted."),
        ],
        "Machine": [parameters.resources],
    },
)
