"""The options that follow from the methods' configurations."""

from dataclasses import fields
from typing import Any

import click

from bigloco.cli.parameters import Decorator, together
from bigloco.options import FitOptions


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
