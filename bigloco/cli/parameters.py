"""Options that several commands share, each defined once."""

import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from bigloco.options import FitOptions
from bigloco.tables.source import Source

Decorator = Callable[[Any], Any]
_SETTINGS = ("encoding", "delimiter", "header", "quotes", "decimal", "list_separator")


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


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


store = click.option("--store", required=True, metavar="PATH", help="The store, such as data.zarr.")
model = click.option(
    "--model", required=True, metavar="PATH", help="The model, such as data.model.zarr."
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
raw_ids = click.option(
    "--raw-ids", is_flag=True, help="In CSV and TSV, do not guard ids that a spreadsheet would run."
)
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


def _fit_option(name: str, default: Any, kind: Any, help: str, many: bool, **_: Any) -> Decorator:
    flag = "--" + name.replace("_", "-")
    if kind is bool:
        return click.option(
            flag if default is False else f"{flag}/--no-{flag[2:]}",
            is_flag=True,
            default=None,
            help=help,
        )
    if isinstance(kind, tuple):
        return click.option(
            flag, type=click.Choice(kind), default=default, show_default=True, help=help
        )
    return click.option(
        flag,
        type=str if many else kind,
        metavar="N" if kind is int else "X",
        default=default,
        show_default=True,
        help=help,
    )


fitting = together(
    *(_fit_option(one.name, one.default, **one.metadata) for one in fields(FitOptions))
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
