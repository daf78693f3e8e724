"""Running one job's tasks on a dask.distributed cluster."""

from __future__ import annotations

import math
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures as threads
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, TypeVar, cast

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, as_completed
from distributed.client import FutureCancelledError, FuturesCancelledError

from bigloco.errors import BudgetError, ClusterError
from bigloco.runtime import parcels
from bigloco.runtime.budget import advised, format_size
from bigloco.runtime.exchange import Delivery, Exchange, Files, Piece
from bigloco.runtime.progress import Advance, log
from bigloco.runtime.workers import ticket

T = TypeVar("T")

#: dask pauses a worker that holds 80% of its limit.
_USABLE_SHARE = 0.75
#: A task may be brought whole exchanges up to this share of a worker's memory.
_DELIVERY_SHARE = 0.25
_WATCH_SECONDS = 1.0


def patience() -> float:
    """For how many seconds a job waits while no worker can run a task."""
    return float(parse_timedelta(dask.config.get("bigloco.worker-timeout", "60s")))


def running_workers(client: Client) -> dict[str, dict[str, Any]]:
    """The workers that are neither paused nor closing, by address."""
    workers = client.scheduler_info(n_workers=-1).get("workers", {})
    return {name: workers[name] for name in sorted(workers) if workers[name]["status"] == "running"}


class Cluster:
    """The workers as they were when the job began. Later ones take a share of its tasks."""

    def __init__(self, client: Client) -> None:
        self.client = client
        workers = running_workers(client).values()
        if not workers:
            raise ClusterError("Every worker died or paused as the job began. See their logs.")
        #: The usable memory of the smallest worker, and the threads of the largest.
        self.memory = int(min(one["memory_limit"] or 1 << 62 for one in workers) * _USABLE_SHARE)
        self.threads: int = max(one["nthreads"] for one in workers)
        self.slots: int = sum(one["nthreads"] for one in workers)
        self._job = secrets.token_hex(8)
        self._tickets: dict[str, Future[int]] = {}
        self._addresses: list[str] = []
        self._asked_at = -math.inf

    def close(self) -> None:
        while self._tickets:
            self._tickets.popitem()[1].release()

    def require(self, needed: float, job: str) -> None:
        if needed > self.memory:
            raise BudgetError(
                f"{job} needs workers with a --memory-limit of "
                f"{format_size(advised(needed) / _USABLE_SHARE)}, but the smallest has "
                f"{format_size(self.memory / _USABLE_SHARE)}. Raise it, or use fewer threads each."
            )

    def share_of(self, size: int) -> int:
        """What one worker holds of exchanged arrays: its own part, and as much that it fetched."""
        return 2 * size * self.threads // self.slots

    def keep(self, value: object) -> Future[Any]:
        """A result that dask can make again, unlike scattered data."""
        return self.client.submit(_Constant(value), key=_new_name("value"))

    def gather(self, futures: list[Future[Any]], advance: Advance | None = None) -> list[Any]:
        """The results, unless a task fails or no worker is left to run one."""
        results: threads.Future[list[Any]] = threads.Future()

        def collect() -> None:
            try:
                for future in as_completed(futures, loop=self.client.loop):
                    if future.status != "finished":
                        future.result()
                    if advance:
                        advance(1)
                results.set_result(self.client.gather(futures))
            except BaseException as error:
                results.set_exception(error)

        threading.Thread(target=collect, daemon=True).start()
        try:
            self._watch(results)
            return results.result()
        except KilledWorker:
            raise ClusterError(
                "One task killed several workers in a row. See their logs; they may lack memory."
            ) from None
        except (FutureCancelledError, FuturesCancelledError, threads.CancelledError) as error:
            reason = getattr(error, "reason", None) or "it was cancelled"
            raise ClusterError(f"The cluster dropped the job ({reason}). Run it again.") from None
        except BaseException:
            with suppress(Exception):
                self.client.cancel(futures)
            raise

    def _watch(self, results: threads.Future[Any]) -> None:
        deadline = None
        while not threads.wait([results], _WATCH_SECONDS).done:
            if self._slot_addresses():
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + patience()
                log.warning(f"Every worker is dead or paused. Waiting {patience():g} s for one.")
            elif time.monotonic() > deadline:
                raise ClusterError(
                    f"Every worker has been dead or paused for {patience():g} s. See their logs: "
                    "a worker pauses when it is short of memory. Then run the command again."
                )

    def _slot_addresses(self) -> list[str]:
        """An address for each thread that can run a task now. Gives each new worker a ticket."""
        if time.monotonic() - self._asked_at < _WATCH_SECONDS:
            return self._addresses
        try:
            workers = running_workers(self.client)
        except OSError as error:
            raise ClusterError(f"The scheduler is gone ({error}). Run the job again.") from None
        self._tickets = {
            address: self._tickets.get(address)
            or self.client.submit(int, key=ticket(self._job, address), workers=address, priority=1)
            for address in workers
        }
        self._addresses = [name for name, one in workers.items() for _ in range(one["nthreads"])]
        self._asked_at = time.monotonic()
        return self._addresses

    def run(self, tasks: Sequence[Callable[[], T]], advance: Advance | None = None) -> list[T]:
        """Run tasks, and add what they wrote to the exchanges that they hold."""
        packed = [parcels.Parcel(task) for task in tasks]
        orders = [
            parcels.order_for(self._job, one.content, self._deliverable(one.exchanges))
            for one in packed
        ]
        exchanges = {exchange.name: exchange for one in packed for exchange in one.exchanges}
        slots = self._slot_addresses()
        # The same share of each step goes to the same worker, which has its rows and its blocks.
        places = [
            slots[number * len(slots) // len(tasks)] if exchanges and slots else None
            for number in range(len(tasks))
        ]
        arguments = [(order, [one.future for one in pieces]) for order, pieces in orders]
        outcomes = self._submit("task", parcels.run_order, arguments, places)
        if not exchanges:
            return [result for result, _ in self.gather(outcomes, advance)]
        anywhere = [None] * len(tasks)
        reports = self.gather(
            self._submit("report", parcels.report, [(one,) for one in outcomes], anywhere), advance
        )
        for outcome, (_, address, written) in zip(outcomes, reports, strict=True):
            parts = [(outcome, number, one.sample) for number, one in enumerate(written)]
            futures = self._submit("piece", parcels.take_piece, parts, [address] * len(parts))
            for one, future in zip(written, futures, strict=True):
                exchanges[one.exchange].add(one.names, Piece(future, one.nbytes))
        return [result for result, _, _ in reports]

    def _submit(
        self,
        kind: str,
        function: Callable[..., Any],
        arguments: Sequence[tuple[Any, ...]],
        places: Sequence[str | None],
    ) -> list[Future[Any]]:
        # Names of our own making: dask would give a repeated call a stale result.
        name = _new_name(kind)
        futures: list[Future[Any]] = []
        for place, run in groupby(range(len(arguments)), places.__getitem__):
            numbers = list(run)
            futures += self.client.map(
                function,
                *zip(*(arguments[number] for number in numbers), strict=True),
                key=[(name, number) for number in numbers],
                workers=place and [place],
                allow_other_workers=bool(place),
            )
        return futures

    def _deliverable(self, exchanges: list[Exchange]) -> list[Exchange]:
        """Those that dask is to bring. A task that wants too many whole ones reads their files."""
        whole = [one for one in exchanges if one.wanted is None]
        size = sum(piece.nbytes for one in whole for piece in one.needed())
        if size <= _DELIVERY_SHARE * self.memory / self.threads:
            return exchanges
        for one in whole:
            if one.saved != one.pieces.keys():
                self.save(one, one.overflow)
                one.saved.update(one.pieces)
        return [one for one in exchanges if one not in whole]

    def save(self, exchange: Exchange, files: Files) -> None:
        """Have the workers write every array of an exchange to files."""
        self.run([partial(_save, exchange.only(some), files) for some in exchange.names_by_piece()])


def _save(exchange: Any, files: Files) -> None:
    files.write(cast(Delivery, exchange).arrays)


def _new_name(kind: str) -> str:
    return f"bigloco-{kind}-{secrets.token_hex(8)}"


class _Constant:
    """Hides a value from dask, which would search it for keys."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __call__(self) -> object:
        return self._value
