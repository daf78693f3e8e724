"""How a command is put together from its options and its public function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import click

import bigloco
from bigloco.cli import parameters
from bigloco.cli.parameters import Decorator
from bigloco.cli.running import run
from bigloco.cli.tables import make_sources
from bigloco.cli.text import Result

_READING = "Reading tables"


class _Sectioned(click.Command):
    """Shows its options under headings, so that the few that most people need come first."""

    headings: dict[click.Parameter, str]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {self.headings[one]: [] for one in self.params}
        # Few people need to pick a table's columns or rows, so those options come later.
        for option in sorted(self.get_params(ctx), key=_is_about_a_table):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                heading = _READING if _is_about_a_table(option) else self.headings.get(option)
                sections.setdefault(heading or "Output", []).append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _is_about_a_table(option: click.Parameter) -> bool:
    return str(option.name).endswith(("_columns", "_where"))


def define(
    name: str,
    text: str,
    show: Callable[[Result], Iterator[str]],
    sections: Mapping[str, Sequence[Decorator]],
    prepare: Callable[[dict[str, Any]], None] = lambda arguments: None,
) -> click.Command:
    """A command that calls the public function of its name, after `prepare` on the arguments."""

    def call(as_json: bool, quiet: bool, **arguments: Any) -> None:
        make_sources(command, arguments)
        prepare(arguments)
        run(lambda: getattr(bigloco, name)(**arguments), show, as_json, quiet)

    command = _Sectioned(name, callback=call, help=text)
    command.headings = {}
    for heading, options in (*sections.items(), ("Output", [parameters.output])):
        for option in options:
            option(command)
        command.headings = dict.fromkeys(command.params, heading) | command.headings
    return command
