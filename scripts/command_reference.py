#!/usr/bin/env python
"""Prints docs/commands.md, from the command line's own help."""

import click

from bigloco.cli.app import COMMANDS, cli


def reference() -> str:
    parts = ["# Commands", "`scripts/command_reference.py` generates this page from `--help`."]
    top = click.Context(cli, info_name="bigloco", terminal_width=100, max_content_width=100)
    for name in COMMANDS:
        command = cli.get_command(top, name)
        text = command.get_help(click.Context(command, top, name))
        parts += [f"## {name}", f"```text\n{text}\n```"]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(reference())
