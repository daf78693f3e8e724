"""Options that the commands that use a model share."""

from typing import Any

import click

from bigloco.cli import tables
from bigloco.cli.parameters import Decorator, together
from bigloco.cli.tables import table


def store(text: str) -> Decorator:
    return click.option("--store", metavar="PATH", help=text)


def top(default: int, text: str) -> Decorator:
    return click.option("--top", type=int, default=default, show_default=True, help=text)


def users(default: str) -> Decorator:
    return table("users", f"With --store: cold, all, or a table of users. {default}", roles="user")


out_file = click.option("--out", metavar="FILE", help="A .csv, .tsv, .parquet or .jsonl file.")


user_tables = together(
    tables.profiles,
    table("items", "The users' purchases, as (user, item) rows.", roles="user, item, value, time"),
    table(
        "ratings", "Their ratings, as (user, item, rating) rows.", roles="user, item, rating, time"
    ),
)


items = together(
    click.option("--item", multiple=True, metavar="ID...", help="One or more items."),
    click.argument("more_items", nargs=-1, metavar=""),
    table("item-list", "A table of items, in place of --item.", roles="item"),
)


def keep_user_keywords(arguments: dict[str, Any]) -> None:
    """`--users cold` and `--users all` name no file."""
    if arguments["users"] and arguments["users"][0].data in ("cold", "all"):
        if len(arguments["users"]) > 1:
            raise click.UsageError("Give --users once, as cold, all, or a table.")
        arguments["users"] = arguments["users"][0].data


def join_items(arguments: dict[str, Any]) -> None:
    """`--item a b` is `--item a --item b`."""
    more = arguments.pop("more_items")
    if more and not arguments["item"]:
        raise click.UsageError(f"Got unexpected extra argument ({more[0]}).")
    arguments["item"] = [*arguments["item"], *more] or None
