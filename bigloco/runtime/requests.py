"""Threads that wait for storage, so that the delays of many requests overlap."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_NAME = "bigloco-request"


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(32, _NAME)


# A forked child has none of its parent's threads, and would wait for them for ever.
os.register_at_fork(after_in_child=_pool.cache_clear)


def submit(request: Callable[[], R]) -> Future[R]:
    """Start a request that waits for no other."""
    return _pool().submit(request)


def concurrently(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`request` on each item, in order. None is still running when this returns or raises."""
    items = list(items)
    # A request that waited for others in the same pool could wait for ever.
    if len(items) < 2 or threading.current_thread().name.startswith(_NAME):
        return [request(item) for item in items]
    futures = [_pool().submit(request, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])
