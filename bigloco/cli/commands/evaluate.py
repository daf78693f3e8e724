"""`bigloco evaluate`."""

from collections.abc import Iterator
from textwrap import wrap
from typing import Any

import click

from bigloco.cli import parameters, tables
from bigloco.cli.command import define
from bigloco.cli.fit_options import setting_sections
from bigloco.cli.text import Result, aligned, cell, printable
from bigloco.configs.registry import METHODS
from bigloco.configs.splits import CONTENT_PROFILE, SPLITS

_OUTPUTS = {"report": "Report", "per_user": "Each user's results", "write_split": "The split"}


def _figure(value: Any) -> str:
    if not value:
        return "-"
    return f"{value['mean']:.4f}" + ("" if value["ci95"] is None else f" ±{value['ci95']:.4f}")


def _lift_rows(result: Result, methods: dict[str, Any]) -> Iterator[list[str]]:
    from bigloco.evaluation.summary import percent

    def shown(lift: Any, *keys: str) -> str:
        if not lift or lift[keys[0]] is None:
            return "-"
        return " to ".join(percent(lift[key]) for key in keys)

    lifts = [method["lift"] for method in methods.values()]
    yield [f"lift in {result['metric']}", *(shown(lift, "mean") for lift in lifts)]
    yield ["  paired 95% interval", *(shown(lift, "low", "high") for lift in lifts)]


def _show(result: Result) -> Iterator[str]:
    baseline = result["baseline"]
    methods = {baseline["name"]: baseline, **result["methods"]}
    headings = list(map(printable, methods))
    for paragraph in (result["verdict"], *(f"Note: {note}" for note in result["notes"])):
        yield from wrap(printable(paragraph), 100, break_on_hyphens=False)
    yield ""
    count = len(result["folds"])
    yield f"Split by {result['split']}, {count} fold{'s' * (count > 1)}; ± is a 95% interval."
    rows: list[list[Any]] = list(_lift_rows(result, methods)) if len(methods) > 1 else []
    for name in dict.fromkeys(name for method in methods.values() for name in method["metrics"]):
        rows.append([name, *(_figure(method["metrics"].get(name)) for method in methods.values())])
    unknown = [one["without_known_pages"] if one["lift"] else None for one in methods.values()]
    rows.append(["unknown users", *(group["users"] if group else "-" for group in unknown)])
    rows.append(["  their map@100", *(_figure(group and group["map@100"]) for group in unknown)])
    for step in ("tuning", "fit"):
        rows.append([f"{step} seconds", *(f"{m[f'{step}_seconds']:.2f}" for m in methods.values())])
    yield from aligned(["", *headings], rows)
    if lengths := baseline.get("by_history"):
        metric = result["metric"]
        yield f"\n{metric} by number of known purchases"
        rows = [
            [
                k,
                at["users"],
                *(_figure(m["by_history"][k]["metrics"][metric]) for m in methods.values()),
            ]
            for k, at in lengths.items()
        ]
        yield from aligned(["known", "users", *headings], rows)
    yield from (f"{words}: {cell(result[key])}" for key, words in _OUTPUTS.items() if key in result)


command = define(
    "evaluate",
    "Compare methods, and other tools' lists, on held-out data.",
    _show,
    {
        "Main options": [
            parameters.store,
            click.option(
                "--method",
                type=click.Choice([*METHODS, CONTENT_PROFILE]),
                metavar="NAME",
                multiple=True,
                help=f"Repeat it for each method: {', '.join(METHODS)}. "
                "[default: popularity and loco]",
            ),
            click.option(
                "--split",
                type=click.Choice(SPLITS),
                default="users",
                show_default=True,
                help="Test on new users, on the latest users, on users with their first few "
                "purchases known, on held-out purchases and ratings, or on new items.",
            ),
            click.option("--run-folds", type=int, metavar="N", help="Stop after this many folds."),
            click.option("--report", metavar="FILE", help="Write an HTML report."),
        ],
        "Splitting": [
            click.option(
                "--folds",
                type=int,
                metavar="N",
                default=10,
                show_default=True,
                help="Cut the data into this many parts. 1 tests a tenth of it.",
            ),
            click.option(
                "--before",
                metavar="TIME",
                help="With --split time: one fold, trained before this time.",
            ),
        ],
        "Judging another tool": [
            click.option(
                "--write-split",
                metavar="FOLDER",
                help="Write each fold's training data and test users, for another tool.",
            ),
            tables.table(
                "lists",
                "That tool's lists, as (user, item, rank) rows. Repeat it for each tool.",
                many=True,
                roles="user, item, rank, score, fold, known",
            ),
        ],
        **setting_sections(),
        "Reading tables": [tables.reading],
        "Machine": [parameters.resources],
        "Output": [
            click.option(
                "--variety",
                type=float,
                metavar="X",
                default=0.0,
                help="Judge the lists that recommend gives with this --variety.",
            ),
            click.option(
                "--per-user",
                metavar="FILE",
                help="Write each user's results to a .csv, .tsv, .parquet or .jsonl file.",
            ),
            click.option(
                "--examples",
                type=int,
                metavar="N",
                default=4,
                show_default=True,
                help="How many test users the report shows, with their likes and lists.",
            ),
            tables.item_names,
            tables.table(
                "page-names", "Names to show, as (id, name) rows.", many=True, roles="id, name"
            ),
            parameters.raw_ids,
        ],
    },
)
