"""The options that follow from the methods' configurations."""

import click

from bigloco.cli.parameters import Decorator, together
from bigloco.configs.keywords import help_of
from bigloco.configs.option import flag_of
from bigloco.configs.registry import OPTIONS, methods_taking

MAIN_OPTIONS = ("rank", "penalty")


def method_option(name: str) -> Decorator:
    (option, default), flag, text = OPTIONS[name], flag_of(name), help_of(name)
    if option.kind == "switch":
        names = f"{flag}/--no-{flag[2:]}" if default else flag
        return click.option(names, is_flag=True, default=None, help=text)
    if option.kind == "share":
        return _share_option(name, text)
    if isinstance(option.kind, tuple):
        choice = click.Choice(option.kind)
        return click.option(flag, type=choice, default=default, show_default=True, help=text)
    metavar = {int: "N", float: "X", str: "TEXT"}.get(option.kind, "SPAN")  # type: ignore[arg-type]
    return click.option(
        flag, type=str, metavar=metavar, default=default, show_default=True, help=text
    )


def _share_option(name: str, text: str) -> Decorator:
    """`--name` is 1, `--name X` is X, and `--no-name` is 0."""
    flag = flag_of(name)

    def switch_off(context: click.Context, option: click.Parameter, is_off: bool) -> None:
        context.meta[flag] = is_off

    def share(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
        return "0" if context.meta[flag] else value

    return together(
        click.option(flag, is_flag=False, flag_value="1", metavar="[X]", callback=share, help=text),
        click.option(
            f"--no-{flag[2:]}",
            is_flag=True,
            is_eager=True,
            expose_value=False,
            callback=switch_off,
            help=f"The same as {flag} 0.",
        ),
    )


def setting_sections(without: tuple[str, ...] = ()) -> dict[str, list[Decorator]]:
    """The methods' options under their headings in `--help`."""
    names = [name for name in OPTIONS if name not in without]
    usual = [name for name in names if "loco" in methods_taking(name)]
    return {
        "Settings of the default method, and of others like it": list(map(method_option, usual)),
        "Settings of other methods": [method_option(name) for name in names if name not in usual],
    }
