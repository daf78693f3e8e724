"""Runs tasks with dask, on this machine's threads or on a cluster."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any, TypedDict, TypeVar, Unpack

import dask.threaded
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from bigloco.errors import InputError
from bigloco.runtime import budget, progress
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.runtime.scratch import scratch_folder

T = TypeVar("T")


class Resources(TypedDict, total=False):
    """The keyword arguments that every computing function takes."""

    #: Peak resident memory, in bytes or as "4GB".
    memory: int | str | None
    threads: int | None
    #: The address of a dask scheduler, or a `distributed.Client`.
    scheduler: Any
    #: A folder for temporary files; on a cluster, one that all workers share.
    scratch: PathLike | None


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


@dataclass(frozen=True)
class Runtime:
    """The machine or cluster that one job has.

    `memory` and `threads` belong to this process; `task_memory` and `task_threads` to each
    process that runs tasks, which without a cluster is the same one.
    """

    memory: int
    threads: int
    scratch: Location
    cluster: Any = None

    @property
    def task_memory(self) -> int:
        return min(self.memory, self.cluster.memory) if self.cluster else self.memory

    @property
    def task_threads(self) -> int:
        return self.cluster.threads if self.cluster else self.threads

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return self.cluster.slots if self.cluster else self.threads

    def local(self) -> "Runtime":
        return replace(self, cluster=None)

    def narrowed(self, shared: float, per_thread: float, job: str) -> "Runtime":
        """This runtime with no more threads than memory allows; refuses if even one is too many."""
        fixed, each = budget.OVERHEAD + shared, budget.PER_THREAD + per_thread
        if self.cluster:
            self.cluster.require(fixed + self.cluster.threads * each, job)
        budget.require(fixed + (self.task_threads if self.cluster else 1) * each, self.memory, job)
        return replace(self, threads=int(min(self.threads, (self.memory - fixed) // each)))

    def spare(self, shared: float, per_thread: float = 0) -> int:
        """The memory left in a task's process once these are set aside."""
        each = budget.PER_THREAD + per_thread
        return int(self.task_memory - budget.OVERHEAD - shared - self.task_threads * each)

    def new_folder(self) -> Location:
        return self.scratch / secrets.token_hex(6)

    def run(self, tasks: Sequence[Callable[[], T]], label: str | None = None) -> list[T]:
        """Run tasks that are safe to repeat, and return their results in order."""
        with ExitStack() as stack:
            advance = stack.enter_context(progress.stage(label, len(tasks))) if label else None
            if self.cluster:
                return self.cluster.run(tasks, advance)
            stack.enter_context(_blas().limit(limits=max(1, self.threads // max(len(tasks), 1))))
            # The graph outlives this call until Python's collector runs; the tasks' arrays must
            # not.
            pending = dict(enumerate(tasks))
            stack.callback(pending.clear)
            # Leaving the pool waits for running tasks, so none writes to scratch after an error.
            pool = stack.enter_context(ThreadPoolExecutor(self.threads))
            graph = {("task", n): (partial(lambda n: pending[n](), n),) for n in pending}
            callbacks = [(None, None, None, lambda *_: advance and advance(1), None)]
            return list(dask.threaded.get(graph, list(graph), pool=pool, callbacks=callbacks))

    def on_one_machine(self, job: Callable[["Runtime"], T]) -> T:
        """Run a job whose threads share memory: here, or on one of the cluster's workers."""
        if not self.cluster:
            return job(self)
        return self.run([partial(job, replace(self, cluster=None, threads=self.task_threads))])[0]

    def stream(self, tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Yield results in order, computing only a few ahead of the consumer."""
        remaining = iter(tasks)
        waves = iter(lambda: list(islice(remaining, 2 * self.slots)), [])
        for results in one_ahead(self.run(wave) for wave in waves):
            yield from results


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, with the next one being produced while the consumer handles the last."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(items, 1))
        while ready := coming.result():
            coming = pool.submit(list, islice(items, 1))
            yield ready.pop()


@contextmanager
def open_runtime(
    *,
    reads: Sequence[Location] = (),
    writes: Location | None = None,
    resumable: bool = False,
    **resources: Unpack[Resources],
) -> Iterator[Runtime]:
    """Set up a job. Its scratch folder goes beside what it `writes`, unless the user chose one."""
    if unknown := sorted(set(resources) - set(Resources.__annotations__)):
        raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
    threads, scheduler = resources.get("threads"), resources.get("scheduler")
    if threads is not None and threads < 1:
        raise InputError(f"--threads must be at least 1, not {threads}.")
    threads = threads or CPU_COUNT
    parent = None
    if chosen := resources.get("scratch"):
        parent = locate(chosen)
    elif scheduler is not None:
        parent = (writes or reads[0]).parent
    elif writes and not writes.remote:
        parent = writes.parent
    disk = None if parent and parent.remote else str(parent or budget.temporary_folder())
    memory = budget.parse_budget(resources.get("memory"), disk)
    with ExitStack() as stack:
        stack.enter_context(_blas().limit(limits=threads))
        scratch = stack.enter_context(scratch_folder(parent, writes if resumable else None))
        cluster = None
        if scheduler is not None:
            from bigloco.runtime.cluster import connect

            cluster = stack.enter_context(connect(scheduler, reads, scratch, writes))
        yield Runtime(memory, threads, scratch, cluster)
