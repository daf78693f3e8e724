"""Runs tasks with dask, on this machine's threads or on a cluster."""

import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

import dask.local
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from bigloco.errors import InputError
from bigloco.runtime import budget, progress
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.runtime.owners import new_mark
from bigloco.runtime.scratch import SCRATCH_PREFIX, scratch_folder
from bigloco.runtime.timing import Timeline, Timing, timed

if TYPE_CHECKING:
    from distributed import Client

    from bigloco.runtime.cluster import Cluster

T = TypeVar("T")


class Resources(TypedDict, total=False):
    """The keyword arguments that every computing function takes."""

    #: Peak resident memory, in bytes or as "4GB".
    memory: int | str | None
    threads: int | None
    #: The address of a dask scheduler, or a `distributed.Client`.
    scheduler: "str | Client | None"
    #: A folder for temporary files; on a cluster, one that all workers share.
    scratch: PathLike | None


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


class _Threads:
    """A job's threads, which all its sets of tasks share. Sent to a worker, it arrives new."""

    def __init__(self) -> None:
        self._size, self._pool = 0, ThreadPoolExecutor(1)
        self._inside = threading.local()

    def __reduce__(self) -> tuple[type["_Threads"], tuple[()]]:
        return _Threads, ()

    @property
    def inside_a_task(self) -> bool:
        return getattr(self._inside, "task", False)

    def run(
        self, tasks: Sequence[Callable[[], T]], threads: int, advance: progress.Advance | None
    ) -> list[T]:
        if threads != self._size:  # Each thread that has ever worked keeps some memory.
            mark = partial(setattr, self._inside, "task", True)
            self._size, self._pool = threads, ThreadPoolExecutor(threads, "bigloco-task", mark)
        # The graph outlives this call until Python's collector runs; the tasks' arrays must not.
        pool, pending = self._pool, dict(enumerate(tasks))
        started: list[Future[Any]] = []

        def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
            started.append(future := pool.submit(function, *arguments))
            return future

        graph = {("task", n): (partial(lambda n: pending[n](), n),) for n in pending}
        callbacks = [(None, None, None, lambda *_: advance and advance(1), None)]
        try:
            return list(
                dask.local.get_async(submit, threads, graph, list(graph), callbacks=callbacks)
            )
        finally:
            # No task may write to scratch after an error.
            wait([future for future in started if not future.cancel()])
            started.clear()
            pending.clear()


@dataclass(frozen=True)
class Runtime:
    """The machine or cluster that one job has.

    `memory` and `threads` belong to this process; `task_memory` and `task_threads` to each
    process that runs tasks, which without a cluster is the same one.
    """

    memory: int
    threads: int
    scratch: Location
    cluster: "Cluster | None" = None
    _threads: _Threads = field(default_factory=_Threads, repr=False, compare=False)
    _timeline: Timeline = field(default_factory=Timeline, repr=False, compare=False)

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

    def run(
        self,
        tasks: Sequence[Callable[[], T]],
        label: str | None = None,
        *,
        most_tasks: int = 0,
        shown: bool = True,
    ) -> list[T]:
        """Run tasks that are safe to repeat, and return their results in order.

        `label` names them in `timing` and, if `shown`, in a progress bar. If there is one task for
        each slot, `most_tasks` tells `timing` how many there could be with more slots.
        """
        if self._threads.inside_a_task:  # Waiting for the other threads could wait for ever.
            return [task() for task in tasks]
        with ExitStack() as stack:
            stage = progress.stage(label, len(tasks)) if label and shown else nullcontext()
            advance = stack.enter_context(stage)
            times = stack.enter_context(self._timeline.step(label or "Other", most_tasks))
            clocked = [partial(timed, task) for task in tasks]
            if self.cluster:
                done = self.cluster.run(clocked, advance)
            else:
                if self.threads > 1:
                    stack.enter_context(
                        _blas().limit(limits=max(1, self.threads // max(len(tasks), 1)))
                    )
                done = self._threads.run(clocked, self.threads, advance)
            times += [seconds for _, seconds in done]
            return [result for result, _ in done]

    def timing(self) -> Timing:
        """Where the job's time has gone so far."""
        return self._timeline.summary(self.slots)

    def on_one_machine(self, job: Callable[["Runtime"], T]) -> T:
        """Run a job whose threads share memory: here, or on one of the cluster's workers."""
        if not self.cluster:
            return job(self)
        return self.run([partial(job, replace(self, cluster=None, threads=self.task_threads))])[0]

    def stream(self, tasks: Iterable[Callable[[], T]], label: str = "Streaming") -> Iterator[T]:
        """Yield results in order, computing only a few ahead of the consumer."""
        remaining = iter(tasks)
        waves = iter(lambda: list(islice(remaining, 2 * self.slots)), [])
        # The caller shows the progress of the whole, and a wave would be longer with more slots.
        run = partial(self.run, label=label, most_tasks=1 << 30, shown=False)
        for results in one_ahead(map(run, waves)):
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
    refuses_cluster: str | None = None,
    **resources: Unpack[Resources],
) -> Iterator[Runtime]:
    """Set up a job. Its scratch folder goes beside what it `writes`, unless the user chose one.

    A command that runs on one machine only gives its name as `refuses_cluster`.
    """
    if unknown := sorted(set(resources) - set(Resources.__annotations__)):
        raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
    threads, scheduler = resources.get("threads"), resources.get("scheduler")
    if threads is not None and threads < 1:
        raise InputError(f"--threads must be at least 1, not {threads}.")
    if refuses_cluster and scheduler is not None:
        raise InputError(f"{refuses_cluster} runs on this machine alone. Leave out --scheduler.")
    threads = threads or CPU_COUNT
    parent = None
    if chosen := resources.get("scratch"):
        parent = locate(chosen)
        if writes and not writes.remote and writes.parent.is_folder():
            _try_writing(writes.parent)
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
            from bigloco.runtime.connecting import connect

            cluster = stack.enter_context(connect(scheduler, reads, scratch, writes))
        yield Runtime(memory, threads, scratch, cluster)


def _try_writing(folder: Location) -> None:
    """Refuse a disk that cannot rename now, and not when the work is done."""
    with suppress(OSError):
        (probe := folder / (SCRATCH_PREFIX + new_mark())).write(b"")
        probe.remove()
