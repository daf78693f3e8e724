"""The `bigloco` command, which loads a subcommand's file when it is named."""

from importlib import import_module

import click

import bigloco

#: In the order of a workflow.
COMMANDS = (
    "demo", "ingest", "fit", "recommend", "explain", "audience", "similar", "evaluate", "update",
    "predict", "export", "info", "verify",
)  # fmt: skip


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"bigloco.cli.commands.{name}").command if name in COMMANDS else None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(bigloco.__version__)
def cli() -> None:
    """Recommend items to users from their likes, friends or profiles, and from what they buy."""
