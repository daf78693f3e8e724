"""Where a job's time went, and what more threads could make of it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypedDict, TypeVar

T = TypeVar("T")

PROJECTED_THREADS = (16, 64)


class StepTiming(TypedDict):
    """All the sets of tasks that had one label, added up."""

    label: str
    tasks: int
    #: Wall time, the time of all tasks together, and that of the longest task of each set.
    seconds: float
    task_seconds: float
    longest_task_seconds: float


class Timing(TypedDict):
    """A job's wall time, in seconds, from the start of its runtime."""

    seconds: float
    #: How many tasks could run at once.
    threads: int
    #: Wall time outside sets of tasks, and in sets that cannot be cut into more than one task.
    serial_seconds: float
    #: The serial part's share of the time that one thread would take.
    serial_share: float
    #: A projection, not a measurement: the wall time with "16" and "64" threads. It supposes
    #: that tasks keep their speed, though they will share the memory's bandwidth.
    projected_seconds: dict[str, float]
    steps: list[StepTiming]


@dataclass(frozen=True)
class _Step:
    label: str
    start: float
    stop: float
    times: list[float]
    #: Into how many tasks the work would be cut if there were threads for them.
    most_tasks: int

    def seconds_with(self, threads: int) -> float:
        finer = max(min(threads, self.most_tasks) / len(self.times), 1)
        return max(sum(self.times) / threads, max(self.times) / finer)


def timed(task: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return task(), time.perf_counter() - start


@dataclass
class Timeline:
    """The time of every task of one job. Sent to a worker, it arrives empty."""

    _start: float = field(default_factory=time.perf_counter)
    _steps: list[_Step] = field(default_factory=list)

    def __reduce__(self) -> tuple[type["Timeline"], tuple[()]]:
        return Timeline, ()

    @contextmanager
    def step(self, label: str, most_tasks: int) -> Iterator[list[float]]:
        """Yields a list for the times of a set of tasks."""
        start, times = time.perf_counter(), list[float]()
        yield times
        if times:
            most_tasks = max(most_tasks, len(times))
            self._steps.append(_Step(label, start, time.perf_counter(), times, most_tasks))

    def summary(self, threads: int) -> Timing:
        seconds = time.perf_counter() - self._start
        parallel = [step for step in self._steps if step.most_tasks > 1]
        serial = max(seconds - _covered(parallel), 0.0)
        labels: dict[str, list[_Step]] = {}
        for step in self._steps:
            labels.setdefault(step.label.rstrip("0123456789 "), []).append(step)

        def projected(count: int) -> float:
            return serial + sum(step.seconds_with(count) for step in parallel)

        return {
            "seconds": seconds,
            "threads": threads,
            "serial_seconds": serial,
            "serial_share": serial / projected(1),
            "projected_seconds": {str(count): projected(count) for count in PROJECTED_THREADS},
            "steps": [
                {
                    "label": label,
                    "tasks": sum(len(step.times) for step in steps),
                    "seconds": _covered(steps),
                    "task_seconds": sum(sum(step.times) for step in steps),
                    "longest_task_seconds": sum(max(step.times) for step in steps),
                }
                for label, steps in labels.items()
            ],
        }


def _covered(steps: Sequence[_Step]) -> float:
    """The wall time during which any of these ran."""
    total = reached = 0.0
    for step in sorted(steps, key=lambda step: step.start):
        total += max(step.stop - max(step.start, reached), 0)
        reached = max(reached, step.stop)
    return total
