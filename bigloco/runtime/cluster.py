"""A dask.distributed cluster, checked before any work is sent to it."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from distributed import Client, KilledWorker, as_completed
from distributed.client import FutureCancelledError
from threadpoolctl import threadpool_limits

import bigloco
from bigloco.errors import BudgetError, ClusterError
from bigloco.runtime.budget import format_size
from bigloco.runtime.location import Location
from bigloco.runtime.progress import Advance
from bigloco.runtime.shared import forget_worker_memos

T = TypeVar("T")

_CONNECT_SECONDS = 5
_PATIENCE_SECONDS = 5
#: dask pauses a worker that holds 80% of its limit.
_USABLE_SHARE = 0.75


@dataclass(frozen=True)
class Cluster:
    client: Client
    #: The usable memory of the smallest worker, and the threads of the largest.
    memory: int
    threads: int
    slots: int

    def require(self, needed: float, job: str) -> None:
        if needed > self.memory:
            raise BudgetError(
                f"{job} needs workers with a --memory-limit of "
                f"{format_size(needed / _USABLE_SHARE)}, but the smallest has "
                f"{format_size(self.memory / _USABLE_SHARE)}. Raise it, or use fewer threads each."
            )

    def run(self, tasks: Sequence[Callable[[], T]], advance: Advance | None) -> list[T]:
        # Names of our own making: dask would give a repeated call a stale result.
        name = f"bigloco-{secrets.token_hex(8)}"
        graph = {f"{name}-{n}": (partial(_run_task, task),) for n, task in enumerate(tasks)}
        futures = self.client.get(graph, list(graph), sync=False)
        try:
            for future in as_completed(futures, loop=self.client.loop):
                if future.status != "finished":
                    future.result()
                if advance:
                    advance(1)
            return self.client.gather(futures)
        except KilledWorker:
            raise ClusterError(
                "One task killed several workers in a row. See their logs; they may lack memory."
            ) from None
        except FutureCancelledError as error:
            raise ClusterError(
                f"The cluster dropped the job ({error.reason}). Run it again."
            ) from None
        except BaseException:
            self.client.cancel(futures)
            raise


def _run_task(task: Callable[[], T]) -> T:
    _limit_blas()
    return task()


_blas_limits: list[Any] = []


def _limit_blas() -> None:
    """Each of a worker's threads runs a task of its own, so BLAS must not add more."""
    if not _blas_limits:
        _blas_limits.append(threadpool_limits(1))


def _release_worker() -> None:
    forget_worker_memos()
    while _blas_limits:
        _blas_limits.pop().restore_original_limits()


@contextmanager
def connect(
    scheduler: Any, reads: Sequence[Location], scratch: Location, writes: Location | None
) -> Iterator[Cluster]:
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, Client):
            try:
                client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, RuntimeError, TypeError) as error:
                raise ClusterError(
                    f"Cannot reach a dask scheduler at {scheduler}: {error}. Check the address, "
                    "and for tls:// dask's distributed.comm.tls settings."
                ) from None
            stack.enter_context(client)
        try:
            client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        except TimeoutError:
            address = client.scheduler.address
            raise ClusterError(
                f"The scheduler at {address} has no workers. Start some: dask worker {address}"
            ) from None
        _check_versions(client)
        for folder in {scratch, writes.parent if writes else scratch}:
            _check_shared(client, folder)
        for path in reads:
            _check_visible(client, path, path)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] or 1 << 62 for worker in workers]
        threads = [worker["nthreads"] for worker in workers]
        try:
            yield Cluster(client, int(min(limits) * _USABLE_SHARE), max(threads), sum(threads))
        finally:
            with suppress(Exception):
                client.run(_release_worker, on_error="ignore")


def _check_versions(client: Client) -> None:
    # A nested function travels by value, so it runs even where bigloco is absent.
    def installed() -> str:
        try:
            return "bigloco " + __import__("bigloco").__version__
        except ImportError:
            return "no bigloco"

    ours = f"bigloco {bigloco.__version__}"
    for address, theirs in client.run(installed, on_error="ignore").items():
        if theirs != ours:
            raise ClusterError(
                f"The worker at {address} has {theirs}, but this is {ours}. "
                "Install the same version on every worker."
            )


def _check_shared(client: Client, folder: Location) -> None:
    """A folder of the same name is not enough: workers must see a file that we just wrote."""
    probe = folder / f".bigloco-probe-{secrets.token_hex(6)}"
    probe.write(b"")
    try:
        _check_visible(client, probe, folder)
    finally:
        probe.remove()


def _check_visible(client: Client, probe: Location, named: Location) -> None:
    for address, seen in client.run(partial(probe.exists), on_error="return").items():
        if seen is not True and not isinstance(seen, OSError):
            raise ClusterError(
                f"The worker at {address} cannot see {named}. Use a path that every worker "
                "mounts, or object storage that they have credentials for."
            )
