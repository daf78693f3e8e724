"""The commands, in the order of a workflow. Each passes its options to the function of its name."""

from typing import Any

import click

import bigloco
from bigloco.cli import display
from bigloco.cli import parameters as shared
from bigloco.cli.parameters import Decorator, table
from bigloco.cli.running import run
from bigloco.options import METHODS, SPLITS


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(bigloco.__version__)
def cli() -> None:
    """Recommend items to users who have bought nothing yet, from their likes, friends or tags."""


def _command(name: str, text: str, *options: Decorator) -> None:
    def call(as_json: bool, quiet: bool, **arguments: Any) -> None:
        shared.make_sources(cli.commands[name], arguments)
        if (
            name == "recommend"
            and arguments["users"]
            and arguments["users"][0].data in ("cold", "all")
        ):
            arguments["users"] = arguments["users"][0].data
        run(lambda: getattr(bigloco, name)(**arguments), getattr(display, name), as_json, quiet)

    cli.command(name, help=text)(shared.together(*options, shared.output)(call))


_command(
    "demo",
    "Run the main job on a small, synthetic bookshop.",
    click.option("--out", metavar="FOLDER", help="Keep the files, the store and the model here."),
    shared.resources,
)
_command(
    "ingest",
    "Read tables into a store.\n\nA table is delimited text, Parquet, JSON Lines or a "
    "matrix; a folder or glob of them; or - for standard input.",
    shared.store,
    shared.likes,
    table("items", "Purchases, as (user, item) rows.", roles="user, item, value, time"),
    table("ratings", "Ratings, as (user, item, rating) rows.", roles="user, item, rating, time"),
    click.option("--append", is_flag=True, help="Add to the store."),
    click.option("--overwrite", is_flag=True, help="Replace the store."),
    table("forget", "Users to remove from the store for good.", roles="user"),
    click.option(
        "--min-likes", type=click.IntRange(1), default=1, help="Drop pages with fewer likes."
    ),
    click.option(
        "--mutual-friends",
        is_flag=True,
        help="Each friendship is listed once, and holds both ways.",
    ),
    shared.reading,
    shared.resources,
)
_command(
    "fit",
    "Fit a model, tuning whatever is not given.",
    shared.store,
    click.option("--model", metavar="PATH", help="[default: data.model.zarr, beside data.zarr]"),
    click.option("--method", type=click.Choice(list(METHODS)), default="loco", show_default=True),
    click.option(
        "--dry-run", is_flag=True, help="Print the plan: memory, scratch space and passes."
    ),
    shared.fitting,
    shared.resources,
)
_command(
    "recommend",
    "List the top items for new users, or for a store's users.",
    shared.model,
    shared.likes,
    click.option(
        "--store", metavar="PATH", help="Score a store's users, leaving out what they bought."
    ),
    table(
        "users",
        "With --store: cold, all, or a table of users. [default: cold; all with a warm model]",
        roles="user",
    ),
    click.option("--warm-model", metavar="PATH", help="A model for the users who have purchases."),
    click.option("--top", type=int, default=10, show_default=True, help="Items for each user."),
    click.option(
        "--out",
        metavar="PATH",
        help="A .csv, .tsv, .parquet or .jsonl file, or a folder of resumable Parquet parts.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace a folder of parts from another job."),
    table("allow", "Recommend only these items.", roles="item"),
    table("deny", "Never recommend these items.", roles="item"),
    table("exclude", "Never recommend these (user, item) pairs.", roles="user, item"),
    shared.item_names,
    shared.raw_ids,
    shared.reading,
    shared.resources,
)
_command(
    "explain",
    "Show which pages drove an item's score.",
    shared.model,
    shared.likes,
    click.option("--user", required=True, metavar="ID"),
    click.option("--item", metavar="ID", help="[default: the user's top item]"),
    table("page-names", "Names to show, as (id, name) rows.", many=True, roles="id, name"),
    shared.item_names,
    shared.reading,
    shared.resources,
)
_command(
    "evaluate",
    "Compare methods on held-out data.",
    shared.store,
    click.option(
        "--method",
        type=click.Choice(list(METHODS)),
        multiple=True,
        help="Repeat it for each method. [default: popularity and loco]",
    ),
    click.option("--folds", type=int, default=10, show_default=True),
    click.option("--run-folds", type=click.IntRange(1), help="Stop after this many folds."),
    click.option("--split", type=click.Choice(SPLITS), default="users", show_default=True),
    click.option(
        "--before", metavar="TIME", help="With --split time: one fold, trained before this time."
    ),
    click.option("--report", metavar="FILE", help="Write an HTML report."),
    shared.fitting,
    shared.resources,
)
_command(
    "update",
    "Bring a model up to date with its store.",
    shared.model,
    shared.store,
    click.option("--refresh", is_flag=True, help="Refit even if the data has not drifted."),
    shared.resources,
)
_command(
    "predict",
    "Score (user, item) pairs with a warm model.",
    shared.model,
    table("pairs", "The (user, item) rows to score.", required=True, roles="user, item"),
    click.option("--out", metavar="FILE", help="A .csv, .tsv, .parquet or .jsonl file."),
    shared.raw_ids,
    shared.reading,
    shared.resources,
)
_command(
    "export",
    "Write item, page and user vectors as Parquet.",
    shared.model,
    click.option("--out", required=True, metavar="FOLDER"),
    shared.likes,
    shared.reading,
    shared.resources,
)
_command("info", "Describe a store or model.", click.argument("path"))
_command(
    "verify",
    "Read and check every chunk of a store or model.",
    click.argument("path"),
    shared.resources,
)
