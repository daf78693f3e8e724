"""How a job's memory and threads are divided between its tasks and the packets that they make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from bigloco.ingestion.exchange import Exchange
from bigloco.runtime import budget
from bigloco.runtime.executor import Runtime

T = TypeVar("T")

#: The share of the free memory that goes to running tasks. Packets get the rest.
_TASK_SHARE = 0.7
#: What Arrow's readers keep of their code and buffers, on top of `budget.OVERHEAD`.
_READERS = 40 * budget.MB
#: Enough to read a piece of a table: for the first thread, and for each of several.
_LEAST_ROOM, _ROOM_PER_THREAD = 70 * budget.MB, 110 * budget.MB
#: What the smallest job needs beside `budget.OVERHEAD`.
LEAST_MEMORY = _READERS + round(_LEAST_ROOM / _TASK_SHARE)
#: Below the first, a task costs more than it saves. Above the second, it outgrows the cache.
FEWEST_ROWS, _USUAL_ROWS = 1 << 17, 1 << 21
#: Every task of one stage reads from every task of the last, so reads grow with their square.
_USUAL_TASKS = 64


@dataclass(frozen=True)
class Workers:
    runtime: Runtime
    exchange: Exchange
    #: The memory that this process holds for other purposes.
    reserved: int = 0

    @staticmethod
    def of(runtime: Runtime, reserved: int = 0) -> "Workers":
        reserved += _READERS
        free = runtime.memory - budget.OVERHEAD - reserved
        threads = min(runtime.threads, max(int(_TASK_SHARE * free // _ROOM_PER_THREAD), 1))
        runtime = replace(runtime, threads=threads)
        capacity = 0 if runtime.cluster else (1 - _TASK_SHARE) * free
        workers = Workers(runtime, Exchange(runtime.new_folder(), capacity), reserved)
        return workers.with_room(_LEAST_ROOM, "Reading tables")

    @property
    def room(self) -> int:
        """The bytes that one task may use."""
        free = self.runtime.task_memory - budget.OVERHEAD - self.reserved
        return int(_TASK_SHARE * free / self.runtime.task_threads)

    def with_room(self, size: float, job: str) -> "Workers":
        """No more threads than leave `size` bytes for each task. Refuses if one is too many."""
        each = max(round(size / _TASK_SHARE) - budget.PER_THREAD, 0)
        return replace(self, runtime=self.runtime.narrowed(self.reserved, each, job))

    def require(self, size: int, job: str) -> None:
        """Refuse a job in this process, such as loading a table whole, that does not fit."""
        needed = budget.OVERHEAD + self.reserved + (size + _LEAST_ROOM) / _TASK_SHARE
        budget.require(needed, self.runtime.memory, job)

    def rows_per_task(self, rows: int, bytes_each: float, usual: int = _USUAL_ROWS) -> int:
        """How many of `rows` one task should take, if it needs `bytes_each` for a row."""
        tasks = max(4 * self.runtime.slots, min(rows // usual, _USUAL_TASKS))
        return max(int(min(self.room / bytes_each, max(rows / tasks, FEWEST_ROWS))), 1)

    def run(self, tasks: Sequence[Callable[[], T]], label: str | None = None) -> list[T]:
        results = self.runtime.run(tasks, label) if tasks else []
        budget.release_freed_memory()
        return results
