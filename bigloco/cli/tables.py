"""The options that name tables and say how to read them, and the summary of what was read."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from bigloco.cli.parameters import Decorator, together
from bigloco.cli.text import Result, cell, counted
from bigloco.tables.source import Source

_SETTINGS = (
    "encoding",
    "delimiter",
    "header",
    "quotes",
    "decimal",
    "list_separator",
    "time_format",
    "float_ids",
    "backslash_escapes",
)
_SWITCHES = ("header", "quotes", "float_ids", "backslash_escapes")
#: Any other table is filtered with --for.
_FILTERED = ("pages", "items", "ratings", "remove-pages", "remove-items")


class TableOption(click.Option):
    """An option whose value becomes a `Source`."""


def table(
    name: str, text: str, *, many: bool = False, required: bool = False, roles: str = ""
) -> Decorator:
    """A table, with the options that name its columns and, if it has several, pick its rows."""
    where = click.option(
        f"--{name}-where",
        metavar="CONDITION,...",
        multiple=True,
        help="Its rows to read, as in event=purchase|order or price>0.",
    )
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
        *[where] * (name in _FILTERED),
    )


likes = together(
    table(
        "pages",
        "Likes, as (user, page) rows. Repeat it for each source.",
        many=True,
        roles="user, page, value, time, answer",
    ),
    table(
        "friends", "Links between users, as (user, friend) rows.", roles="user, friend, value, time"
    ),
)


_ATTRIBUTES = ". A name alone keeps just such columns; zip:text or email:skip sets one's kind"

profiles = table(
    "profiles",
    "A row of answers for each user. Each cell becomes the page column=value.",
    many=True,
    roles="user" + _ATTRIBUTES,
)


item_metadata = together(
    table(
        "item-features",
        "What describes items, as (item, feature) rows.",
        roles="item, feature, value, answer",
    ),
    table(
        "item-profiles",
        "A row for each item. Each cell becomes the feature column=value.",
        roles="item" + _ATTRIBUTES,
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
    click.option("--time-format", metavar="FORMAT", help="How times are written: %d/%m/%y %H:%M."),
    click.option(
        "--float-ids/--no-float-ids", default=None, help="Whether the text 17850.0 is the id 17850."
    ),
    click.option(
        "--backslash-escapes/--no-backslash-escapes",
        default=None,
        help='Whether a quote inside quotes is written \\", as Spark does.',
    ),
    click.option(
        "--for",
        "overrides",
        metavar="TABLE:OPTION=VALUE",
        multiple=True,
        help="Apply a reading option to one table alone, as in page-names:encoding=latin-1.",
    ),
    click.option(
        "--skip-bad-rows", metavar="FILE", help="Save bad rows to this JSON Lines file and go on."
    ),
)


def make_sources(command: click.Command, arguments: dict[str, Any]) -> None:
    """Replace each table's path, and the options for reading it, by a list of sources or None."""
    tables = {str(one.name): one for one in command.params if isinstance(one, TableOption)}
    if not tables:
        return
    shared = {name: arguments.pop(name) for name in _SETTINGS}
    own: dict[str, dict[str, Any]] = {name: {} for name in tables}
    for override in arguments.pop("overrides"):
        match = re.fullmatch(r"([\w-]+):([\w-]+)=(.+)", override, re.DOTALL)
        name, setting = (
            (part.replace("-", "_") for part in match.groups()[:2]) if match else ("", "")
        )
        if not match or name not in own or setting not in (*_SETTINGS, "where"):
            raise click.BadParameter(
                f"{override!r} is not like pages:encoding=cp1252 or items:header=no.",
                param_hint="--for",
            )
        own[name][setting] = click.BOOL(match[3]) if setting in _SWITCHES else match[3]
    if sum(arguments[name].count("-") for name in tables) > 1:
        raise click.UsageError("Only one table can come from standard input.")
    for name, option in tables.items():
        paths = arguments[name]
        columns, filters = (_for_each(arguments, name, what) for what in ("columns", "where"))
        sources = []
        for path, chosen, where in zip(paths, columns, filters, strict=True):
            named = "NAME" in str(option.metavar) and re.fullmatch(r"(\w[\w.-]*)=(.+)", path)
            label, data = (
                named.groups()
                if named and not Path(path.partition("/")[0]).exists()
                else (None, path)
            )
            settings: dict[str, Any] = {"where": where, **shared, **own[name]}
            sources.append(Source(data, label, chosen, **settings))
        arguments[name] = sources or None


def _for_each(arguments: dict[str, Any], name: str, what: str) -> list[str | None]:
    """Take out an option such as --pages-columns, which has one value for each --pages."""
    values, tables = arguments.pop(f"{name}_{what}", ()), len(arguments[name])
    if len(values) not in (0, tables):
        flag = "--" + name.replace("_", "-")
        raise click.UsageError(
            f"Give {flag}-{what} once for each {flag}, in the same order; '' leaves one as it is."
        )
    return [value or None for value in values] or [None] * tables


def describe_inputs(result: Result) -> Iterator[str]:
    for read in result["inputs"]:
        counts = ("filtered_rows", "bad_rows", "repeated_headers", "framing_lines")
        yield f"{read['option']} {cell(read['input'])}: " + (
            counted(read, "rows", *counts, "rows_without_time") or "no rows"
        )
        if "columns" in read:
            header = (
                "header " + ", ".join(map(cell, read["header"])) if read["header"] else "no header"
            )
            yield f"  {header}; " + ", ".join(
                f"{role} = {cell(column)}" for role, column in read["columns"].items()
            )
        if "where" in read:
            yield f"  rows with {cell(read['where'])}"
        for title, key in (("used", "attributes"), ("left out", "left_out")):
            if notes := read.get(key):
                yield f"  {title}: " + ", ".join(f"{cell(n)} ({why})" for n, why in notes.items())
        if missing := read.get("missing_columns"):
            yield "  not in this table: " + ", ".join(map(cell, missing))
        yield from (f"  above the table: {cell(line[:80])}" for line in read.get("lines_above", []))
