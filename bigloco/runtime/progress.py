"""Progress reports. The library only announces stages; whoever listens decides how to show them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

log = logging.getLogger("bigloco")

Advance = Callable[[int], None]
#: Called with a stage's label and its number of steps, if known.
Listener = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def _ignore(label: str, total: int | None) -> Iterator[Advance]:
    yield lambda steps: None


listener: ContextVar[Listener] = ContextVar("listener", default=_ignore)


def stage(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    return listener.get()(label, total)
