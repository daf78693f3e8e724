"""The options that name tables and say how to read them, and the summary of what was read."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from bigloco.cli.parameters import Decorator, together
from bigloco.cli.text import Result, cell, counted
from bigloco.tables.source import Source

_SETTINGS = ("encoding", "delimiter", "header", "quotes", "decimal", "list_separator")


class TableOption(click.Option):
    """An option whose value becomes a `Source`."""


def table(
    name: str, text: str, *, many: bool = False, required: bool = False, roles: str = ""
) -> Decorator:
    """A table, and the option that names its columns."""
    return together(
        click.option(
            f"--{name}",
            cls=TableOption,
            metavar="[NAME=]FILE" if many else "FILE",
            multiple=True,
            required=required,
            help=text,
        ),
        click.option(
            f"--{name}-columns",
            metavar="ROLE=COLUMN,...",
            multiple=True,
            help=f"Its columns, by name or from 1. Roles: {roles}.",
        ),
    )


likes = together(
    table(
        "pages",
        "Likes, as (user, page) rows. Repeat it for each source.",
        many=True,
        roles="user, page, value, time",
    ),
    table(
        "friends", "Links between users, as (user, friend) rows.", roles="user, friend, value, time"
    ),
)


item_names = table("item-names", "Names to show, as (id, name) rows.", roles="id, name")


reading = together(
    click.option(
        "--encoding", default="utf-8", show_default=True, help="The encoding of text files."
    ),
    click.option("--delimiter", help="What separates columns: a character, ::, tab or space."),
    click.option(
        "--header/--no-header", default=None, help="Whether the first row names the columns."
    ),
    click.option(
        "--quotes/--no-quotes", default=True, help='Whether " encloses a cell, or is plain text.'
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--list-separator", help="What separates several ids in one cell, or none."),
    click.option(
        "--for",
        "overrides",
        metavar="TABLE:OPTION=VALUE",
        multiple=True,
        help="One of those six for one table only, as in page-names:encoding=latin-1.",
    ),
    click.option(
        "--skip-bad-rows", metavar="FILE", help="Save bad rows to this JSON Lines file and go on."
    ),
)


def make_sources(command: click.Command, arguments: dict[str, Any]) -> None:
    """Replace each table's path, and the options for reading it, by a list of sources or None."""
    tables = [str(option.name) for option in command.params if isinstance(option, TableOption)]
    if not tables:
        return
    shared = {name: arguments.pop(name) for name in _SETTINGS}
    own: dict[str, dict[str, Any]] = {name: {} for name in tables}
    for override in arguments.pop("overrides"):
        match = re.fullmatch(r"([\w-]+):([\w-]+)=(.+)", override, re.DOTALL)
        name, setting = (
            (part.replace("-", "_") for part in match.groups()[:2]) if match else ("", "")
        )
        if not match or name not in own or setting not in _SETTINGS:
            raise click.BadParameter(
                f"{override!r} is not like pages:encoding=cp1252 or items:header=no.",
                param_hint="--for",
            )
        own[name][setting] = click.BOOL(match[3]) if setting in ("header", "quotes") else match[3]
    if sum(arguments[name].count("-") for name in tables) > 1:
        raise click.UsageError("Only one table can come from standard input.")
    for name in tables:
        paths = arguments[name]
        columns = arguments.pop(f"{name}_columns")
        flag = "--" + name.replace("_", "-")
        if len(columns) not in (0, len(paths)):
            raise click.UsageError(
                f"Give {flag}-columns once for each {flag}, in the same order; '' leaves one "
                "as it is."
            )
        sources = []
        for path, chosen in zip(paths, columns or [None] * len(paths), strict=True):
            named = re.fullmatch(r"(\w+)=(.+)", path) if name in ("pages", "page_names") else None
            label, data = (
                named.groups()
                if named and not Path(path.partition("/")[0]).exists()
                else (None, path)
            )
            sources.append(Source(data, label, chosen, **shared | own[name]))
        arguments[name] = sources or None


def describe_inputs(result: Result) -> Iterator[str]:
    for read in result["inputs"]:
        yield f"{read['option']} {cell(read['input'])}: " + (
            counted(
                read, "rows", "bad_rows", "repeated_headers", "framing_lines", "rows_without_time"
            )
            or "no rows"
        )
        if "columns" in read:
            header = (
                "header " + ", ".join(map(cell, read["header"])) if read["header"] else "no header"
            )
            yield f"  {header}; " + ", ".join(
                f"{role} = {cell(column)}" for role, column in read["columns"].items()
            )
        yield from (f"  above the table: {cell(line[:80])}" for line in read.get("lines_above", []))
