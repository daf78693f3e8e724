"""Runs a command's function: its log, its progress bars, its output and its errors."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from bigloco.cli.text import json_pieces, printable
from bigloco.errors import BiglocoError, PlatformError
from bigloco.runtime import progress

_QUIET_SECONDS = 10


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


@contextmanager
def _plain_stage(label: str, total: int | None) -> Iterator[progress.Advance]:
    """A log line now and then, and only for a stage that is slow."""
    done, last = 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, last
        done += steps
        if time.monotonic() - last > _QUIET_SECONDS:
            last = time.monotonic()
            progress.log.info(f"{label}: {done:,}" + (f" of {total:,}" if total else ""))

    yield advance


@contextmanager
def _bars() -> Iterator[progress.Listener]:
    from rich import progress as bars
    from rich.console import Console

    columns = [
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    ]
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:

        @contextmanager
        def stage(label: str, total: int | None) -> Iterator[progress.Advance]:
            task = display.add_task(printable(label), total=total)
            try:
                yield lambda steps: display.advance(task, steps)
            finally:
                display.remove_task(task)

        yield stage


def run(
    work: Callable[[], dict[str, Any]],
    show: Callable[[dict[str, Any]], Iterator[str]],
    as_json: bool,
    quiet: bool,
) -> None:
    handler = _Lines()
    with ExitStack() as stack:
        progress.log.addHandler(handler)
        stack.callback(progress.log.removeHandler, handler)
        stack.callback(progress.log.setLevel, progress.log.level)
        progress.log.setLevel(logging.WARNING if quiet else logging.INFO)
        listener = (
            stack.enter_context(_bars()) if sys.stderr.isatty() and not quiet else _plain_stage
        )
        stack.callback(progress.listener.reset, progress.listener.set(listener))
        try:
            if sys.platform == "win32":
                raise PlatformError
            result = work()
        except BiglocoError as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else str(error)
            place = f": {error.filename}" if error.filename else ""
            raise click.ClickException(
                f"{cause}{place}. Mend that and run the command again; nothing was replaced."
            ) from None
        except MemoryError:
            raise click.ClickException(
                "Out of memory. Pass a --memory that this machine can give."
            ) from None
    # Piece by piece, so that a long result is never held as text.
    if as_json:
        sys.stdout.writelines(json_pieces(result))
    else:
        encoding = sys.stdout.encoding or "utf-8"
        for line in show(result):
            sys.stdout.write(line.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    sys.stdout.flush()
