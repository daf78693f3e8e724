"""Things that a process builds once and all its tasks share."""

import secrets
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_on_worker: dict[str, "Memo"] = {}


class Memo:
    """Remembers results up to a number of bytes, first come first kept.

    Sent to a worker, it arrives as that worker's own memo of the same name, so tasks carry no
    data and a lost worker loses nothing that cannot be read again.
    """

    def __init__(self, capacity: float = float("inf"), name: str | None = None) -> None:
        self.capacity = capacity
        self._name = name or secrets.token_hex(8)
        self._used = 0
        self._kept: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._guard = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _worker_memo, (self.capacity, self._name)

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key in self._kept:
                return self._kept[key]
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


def _worker_memo(capacity: float, name: str) -> Memo:
    memo = _on_worker.setdefault(name, Memo(capacity, name))
    memo.resize(capacity)
    return memo


def forget_worker_memos() -> None:
    _on_worker.clear()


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
        return self._kept[key]
