"""What a job keeps on a worker between tasks, and how that leaves when the job does.

The client holds one empty result on each worker. dask forgets it when the job ends or its client
is killed, and the job's caches go with it.
"""

import gc
from typing import Any

from distributed import WorkerPlugin
from threadpoolctl import threadpool_limits

from bigloco.runtime.budget import release_freed_memory
from bigloco.runtime.shared import Memo

_TICKET = "bigloco-ticket"

#: For each job in this process: the workers that hold its ticket, and its memos by name.
_jobs: dict[str, tuple[set[str], dict[str, Memo]]] = {}
_blas_limits: list[Any] = []


def ticket(job: str, address: str) -> tuple[str, str, str]:
    """The key of a job's empty result on one worker."""
    return _TICKET, job, address


def memos_of(job: str) -> dict[str, Memo]:
    """A task that starts after its job has gone keeps nothing."""
    return _jobs.get(job, (None, {}))[1]


class Tickets(WorkerPlugin):
    name = "bigloco-tickets"
    idempotent = True

    def setup(self, worker: Any) -> None:
        self._address = worker.address

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if not (isinstance(key, tuple) and key[0] == _TICKET and key[2] == self._address):
            return
        if finish not in ("released", "forgotten"):
            _jobs.setdefault(key[1], (set(), {}))[0].add(self._address)
            # Each of a worker's threads runs a task of its own, so BLAS must not add more.
            if not _blas_limits:
                _blas_limits.append(threadpool_limits(1))
        elif key[1] in _jobs:
            _jobs[key[1]][0].discard(self._address)
            if not _jobs[key[1]][0]:
                _release(key[1])


def _release(job: str) -> None:
    del _jobs[job]
    gc.collect()
    release_freed_memory()
    while _blas_limits and not _jobs:
        _blas_limits.pop().restore_original_limits()
