"""`bigloco predict`."""

from collections.abc import Iterator

from bigloco.cli import parameters, scoring, tables
from bigloco.cli.command import define
from bigloco.cli.rows import describe_rows, shares
from bigloco.cli.tables import table
from bigloco.cli.text import Result


def _show(result: Result) -> Iterator[str]:
    return describe_rows(result, "predictions", shares(result["rows_by_source"], "pairs"))


command = define(
    "predict",
    "Score (user, item) pairs with a warm model.",
    _show,
    {
        "Main options": [
            parameters.model,
            table("pairs", "The (user, item) rows to score.", required=True, roles="user, item"),
            scoring.out_file,
        ],
        "Reading tables": [tables.reading],
        "Machine": [parameters.resources],
        "Output": [parameters.raw_ids],
    },
)
