"""Things that a process builds once and all its tasks share."""

import secrets
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Memo:
    """Remembers results up to a number of bytes, first come first kept.

    Sent to a worker, it arrives as that worker's own memo of the same name, so tasks carry no
    data and a lost worker loses nothing that cannot be read again.
    """

    def __init__(self, capacity: float = float("inf")) -> None:
        self.capacity = capacity
        self.name = secrets.token_hex(8)
        self._used = 0
        self._kept: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._guard = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (self.capacity,)

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key in self._kept:
                return cast(T, self._kept[key])
            result = build()
            size = getattr(result, "nbytes", 0)
            with self._guard:
                if self._used + size <= self.capacity:
                    self._used += size
                    self._kept[key] = result
            return result

    def resize(self, capacity: float) -> None:
        with self._guard:
            self.capacity = capacity
            while self._kept and self._used > capacity:
                self._used -= getattr(self._kept.popitem()[1], "nbytes", 0)


class Latest:
    """Remembers one result, and lets go of it before building the next.

    Sent to a worker, it arrives empty.
    """

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Latest, ()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept.clear()
            self._kept[key] = build()
        return cast(T, self._kept[key])
