"""`bigloco evaluate`."""

from collections.abc import Iterator
from typing import Any

import click

from bigloco.cli import parameters
from bigloco.cli.command import define
from bigloco.cli.fit_options import fitting
from bigloco.cli.text import Result, aligned, cell
from bigloco.options import METHODS, SPLITS


def _show(result: Result) -> Iterator[str]:
    def shown(value: Any) -> str:
        if not value:
            return "-"
        return f"{value['mean']:.4f}" + ("" if value["ci95"] is None else f" ±{value['ci95']:.4f}")

    methods = result["methods"]
    metrics = dict.fromkeys(name for method in methods.values() for name in method["metrics"])
    rows = [
        [name, *(shown(method["metrics"].get(name)) for method in methods.values())]
        for name in metrics
    ]
    strangers = [
        None if name == "popularity" else method["without_known_pages"]
        for name, method in methods.items()
    ]
    rows.append(
        ["users with no known page", *(group["users"] if group else "-" for group in strangers)]
    )
    rows.append(["  their map@100", *(shown(group and group["map@100"]) for group in strangers)])
    rows += [
        [f"{step} seconds", *(f"{m[f'{step}_seconds']:.2f}" for m in methods.values())]
        for step in ("tuning", "fit")
    ]
    yield f"Split by {result['split']}, {len(result['folds'])} folds; ± is a 95% interval."
    yield from aligned(["", *methods], rows)
    if "report" in result:
        yield f"Report {cell(result['report'])}"


command = define(
    "evaluate",
    "Compare methods on held-out data.",
    _show,
    {
        "Main options": [
            parameters.store,
            click.option(
                "--method",
                type=click.Choice(list(METHODS)),
                multiple=True,
                help="Repeat it for each method. [default: popularity and loco]",
            ),
            click.option("--split", type=click.Choice(SPLITS), default="users", show_default=True),
            click.option("--run-folds", type=click.IntRange(1), help="Stop after this many folds."),
            click.option("--report", metavar="FILE", help="Write an HTML report."),
        ],
        "Splitting": [
            click.option("--folds", type=int, default=10, show_default=True),
            click.option(
                "--before",
                metavar="TIME",
                help="With --split time: one fold, trained before this time.",
            ),
        ],
        "Settings": [fitting],
        "Machine": [parameters.resources],
    },
)
